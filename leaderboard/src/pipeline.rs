//! From view records to revisions.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tidewheel_dataflow::source::{Admitted, Chunk, Partition, Reject, Source};
use tidewheel_dataflow::{Era, Inlet, Pipeline, Span, Stream, Text};
use tidewheel_operators::{
    Accuracy, Combine, Deduplicate, Entries, Estimate, OncePerSlot, Rank, Ranked, RankingErrors, Revisions,
    TopK,
};

use crate::archive::Archived;
use crate::view::View;
use crate::{Algorithm, Cell, Counters, Scope, ScopeAdmission, Settings, ViewRecord};

/// A session counts once per video in each slot of this length.
pub(crate) const RELOAD_SLOT: Span = Span::seconds(30);

/// One published state of a board of videos.
pub type Revision = tidewheel_operators::Revision<Scope, Text>;

/// The streams of a leaderboard, each to be written to a sink or discarded.
pub struct Leaderboard {
    /// The boards' revisions.
    pub revisions: Stream<Revision>,
    /// Invalid, future and late records.
    pub rejects: Stream<Reject>,
    /// What became of the records, not counting reconciliation.
    pub counters: Counters,
}

/// Adds the exact leaderboard of `source` to `pipeline`. [`Views`] has more choices.
pub fn leaderboard<S: ViewSource>(pipeline: &Pipeline, source: S, settings: &Settings) -> Leaderboard {
    Views::read(pipeline, source, settings, false).count(Algorithm::Exact, None).0
}

/// A source of view records.
pub trait ViewSource: Source<Partition: Partition<Chunk: Chunk<Record = ViewRecord>>> {}

impl<S: Source<Partition: Partition<Chunk: Chunk<Record = ViewRecord>>>> ViewSource for S {}

/// Where a live leaderboard takes what reconciliation finds.
#[derive(Clone, Default)]
pub struct Repairs {
    /// Changes to the counts of closed panes.
    pub counts: Inlet<Cell>,
    /// Revisions of final boards, which get the tick that they go in at.
    pub revisions: Inlet<Revision>,
}

/// Records that have been read, and are yet to be counted.
pub struct Views<'a> {
    /// All valid ones, if they are to be archived. Something must take them.
    pub archived: Option<Stream<Box<Archived>>>,
    admitted: Admitted<View>,
    corrections: Arc<AtomicU64>,
    settings: &'a Settings,
    scopes: Option<Arc<ScopeAdmission>>,
}

impl<'a> Views<'a> {
    /// Reads a source. If they are to be archived, its schema must be [archiving](crate::ViewSchema::archiving).
    pub fn read<S: ViewSource>(
        pipeline: &Pipeline,
        source: S,
        settings: &'a Settings,
        is_archived: bool,
    ) -> Self {
        let corrections = Arc::<AtomicU64>::default();
        let seen = Arc::clone(&corrections);
        let (admitted, archived) = pipeline
            .read(source)
            .event_time(|record: &ViewRecord| record.time, settings.watermarks)
            .event_id(|record: &ViewRecord| record.view.id)
            .select(move |record: ViewRecord| {
                if record.view.is_correction() {
                    seen.fetch_add(1, Ordering::Relaxed);
                }
                if record.is_short() { None } else { Some(record.view) }
            })
            .route(is_archived.then_some(|record: &mut ViewRecord| record.archived.take()));
        Self { archived, admitted, corrections, settings, scopes: None }
    }

    /// Gives boards only to the scopes that `scopes` admits.
    pub fn with_scope_admission(self, scopes: Option<Arc<ScopeAdmission>>) -> Self {
        Self { scopes, ..self }
    }

    /// Adds the records of another source, under a name. Its rejects are only counted, and
    /// its late records only archived.
    pub fn join(&mut self, name: &str, other: Self) {
        let Admitted { on_time, rejects, .. } = other.admitted;
        rejects.discard();
        self.admitted.on_time = self.admitted.on_time.clone().union(on_time.named(name));
        self.archived = self.archived.take().zip(other.archived).map(|(own, other)| own.union(other));
    }

    /// Gives the leaderboard, and the changes to each cell's count that its last word rests on. Those need no reader.
    pub fn count(self, algorithm: Algorithm, repairs: Option<&Repairs>) -> (Leaderboard, Stream<Cell>) {
        let Self {
            admitted: Admitted { on_time, rejects, late, progress },
            corrections,
            settings,
            scopes,
            ..
        } = self;
        let is_estimate = algorithm != Algorithm::Exact;
        let errors = (is_estimate && settings.reconcile).then(RankingErrors::default);
        let counters = Counters { source: progress, corrections, errors, ..Counters::default() };
        let hindsight = settings.reconcile.then(|| {
            let counts = count(on_time.clone().union(late).in_hindsight(), &Counters::default(), None, None);
            let boards = rank(counts.clone(), settings, Algorithm::Exact);
            (counts, if is_estimate { boards.map(marked_exact) } else { boards })
        });
        let ((last_counts, reconciled), counts) =
            (hindsight.unzip(), count(on_time, &counters, repairs, scopes));
        let boards = rank(counts.clone(), settings, algorithm);
        let mut revisions = boards.measured_revisions(reconciled, settings.emit, counters.errors.as_ref());
        if let Some(repairs) = repairs {
            revisions = revisions.with_inlet(&repairs.revisions, |revision, tick| revision.as_of = tick);
        }
        (Leaderboard { revisions, rejects, counters }, last_counts.unwrap_or(counts))
    }
}

fn marked_exact(ranked: Ranked<Scope, Text>) -> Ranked<Scope, Text> {
    Ranked { entries: Entries::new(ranked.entries.to_vec(), Some(Accuracy::EXACT)), ..ranked }
}

/// What the views that stand add to each cell.
pub(crate) fn cells(standing: Stream<View>) -> Stream<Cell> {
    standing
        .filter(View::is_eligible)
        .once_per_slot(RELOAD_SLOT, View::viewing)
        .combine(View::into_weighted_cell)
}

fn count(
    views: Stream<View>,
    counters: &Counters,
    repairs: Option<&Repairs>,
    scopes: Option<Arc<ScopeAdmission>>,
) -> Stream<Cell> {
    let scopes = scopes.map(|scopes| (scopes, views.clone()));
    let mut counts = cells(views.deduplicate_by(|view| view.id, |view| view.precedence, &counters.copies));
    if let Some(repairs) = repairs {
        counts = counts.with_inlet(&repairs.counts, |_, _| ());
    }
    if let Some((scopes, views)) = scopes {
        counts = scopes.filter_counts(counts, views);
    }
    counts.tally(&counters.views)
}

fn rank(counts: Stream<Cell>, settings: &Settings, algorithm: Algorithm) -> Stream<Ranked<Scope, Text>> {
    let series = settings.series.iter().map(|series| series.windows.clone()).collect();
    let (top, by) = (TopK { k: settings.top, series, provisional: counts.era() == Era::Live }, settings.by);
    match algorithm {
        Algorithm::Exact => counts.top_k(top, move |scope| by.boards(scope)),
        Algorithm::Sketch(precision) => counts.estimate_top_k(top, precision, move |scope| by.boards(scope)),
    }
}
