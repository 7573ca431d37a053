//! Numbers the changes to each board, and corrects boards in hindsight.

use std::marker::PhantomData;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::state::KeyedState;
use tidewheel_dataflow::{Era, KeyGroup, Operator, Output, Result, Row, Span, Stream, Tick, Updates};

use crate::{Accuracy, Board, Entries, Key, Ranked, RankingErrors};

/// After the Nth rollback, revisions are numbered from above N times this, and so above all earlier ones.
const NUMBERS_PER_ROLLBACK: u64 = 1_000_000_000;

/// How settled a revision is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Completeness {
    /// The window still takes records.
    Provisional,
    /// The window has closed.
    Final,
    /// A count of the whole input, late records included, changed the board.
    Reconciled,
}

impl Completeness {
    /// As it is serialized.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Provisional => "provisional",
            Self::Final => "final",
            Self::Reconciled => "reconciled",
        }
    }
}

/// Which of a board's revisions to emit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emit {
    /// Every one.
    All,
    /// Only the last, numbered as if all had been emitted.
    Last,
}

/// One published state of a board. It never changes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Revision<G, K: Ord> {
    /// The window and group.
    pub board: Board<G>,
    /// Counts from 1 for each board. After a rollback to a savepoint, it jumps to the next billion.
    pub number: u64,
    /// How settled it is.
    pub completeness: Completeness,
    /// The tick that published it, but at most the tick after the latest record.
    pub as_of: Tick,
    /// The keys, best first.
    pub entries: Entries<K>,
}

/// Adds [`revisions`](Revisions::revisions) to streams of rankings.
pub trait Revisions<G, K: Ord>: Sized {
    /// Turns each change of a board into a numbered revision. A board that never had an entry has none.
    ///
    /// If `hindsight` gives the same boards counted [in hindsight](Stream::in_hindsight), each that
    /// differs from its last revision gets one more.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// use tidewheel::operators::{Emit, Revisions};
    ///
    /// let top = TopK { k: 1, series: vec![Windows::tumbling(Span::hours(1))], provisional: true };
    /// let revisions = results([(0, ('a', ())), (5, ('a', ()))], |letters| letters.top_k(top, |()| [()]).revisions(None, Emit::All));
    /// assert_eq!(revisions.iter().map(|revision| revision.entries[0].count).collect::<Vec<_>>(), [1, 2, 2]);
    /// ```
    fn revisions(self, hindsight: Option<Self>, emit: Emit) -> Stream<Revision<G, K>> {
        self.measured_revisions(hindsight, emit, None)
    }

    /// As [`Revisions::revisions`], and adds to `errors` how far each final board was from the one in hindsight.
    fn measured_revisions(
        self,
        hindsight: Option<Self>,
        emit: Emit,
        errors: Option<&RankingErrors>,
    ) -> Stream<Revision<G, K>>;
}

impl<G: Key, K: Key> Revisions<G, K> for Stream<Ranked<G, K>> {
    fn measured_revisions(
        self,
        hindsight: Option<Self>,
        emit: Emit,
        errors: Option<&RankingErrors>,
    ) -> Stream<Revision<G, K>> {
        let (timing, latest) = (self.timing(), self.latest_time());
        let last_tick = move || timing.tick_after(latest());
        let (reconciles, errors) = (hindsight.is_some(), errors.cloned());
        let operator = Numbering { emit, reconciles, errors, last_tick, keys: PhantomData };
        self.operator("revisions", |live| {
            live.depends_on("the choice of revisions", format_args!("{emit:?}"));
            live.depends_on("reconciliation", operator.reconciles);
            operator.errors.iter().flat_map(RankingErrors::tallies).for_each(|tally| live.keeps_tally(tally));
            let changes = hindsight
                .into_iter()
                .fold(live, Stream::union)
                .exchange(|ranked| Some(KeyGroup::of(&ranked.board)));
            changes.apply("numbers", operator).with_updates(Updates::Appends).undated()
        })
    }
}

struct Numbering<G, K, LastTick> {
    emit: Emit,
    reconciles: bool,
    errors: Option<RankingErrors>,
    last_tick: LastTick,
    keys: PhantomData<(G, K)>,
}

/// The last revision of each board that may yet get another.
type Latest<G, K> = KeyedState<Board<G>, Option<Revision<G, K>>>;

impl<G: Key, K: Key, LastTick: Fn() -> Tick> Numbering<G, K, LastTick> {
    fn reconcile(
        &self,
        board: Board<G>,
        entries: Entries<K>,
        last: Option<Revision<G, K>>,
        output: &mut Output<Revision<G, K>>,
    ) {
        let published = last.as_ref().map(|last| last.entries.clone()).unwrap_or_default();
        self.errors.iter().for_each(|errors| errors.compare(&published, &entries));
        if *published != *entries {
            let (number, as_of) = (next_number(last.as_ref(), output), (self.last_tick)());
            publish(
                Revision { board, number, completeness: Completeness::Reconciled, as_of, entries },
                output,
            );
        } else if let Some(last) = last.filter(|_| self.emit == Emit::Last) {
            publish(last, output);
        }
    }
}

/// The number of a board's next revision, in a job that has been rolled back so many times.
pub fn revision_after(last: u64, rollbacks: u32) -> u64 {
    last.max(u64::from(rollbacks) * NUMBERS_PER_ROLLBACK) + 1
}

fn next_number<G, K: Ord>(last: Option<&Revision<G, K>>, output: &Output<Revision<G, K>>) -> u64 {
    revision_after(last.map_or(0, |last| last.number), output.rollbacks())
}

fn publish<G, K: Ord>(revision: Revision<G, K>, output: &mut Output<Revision<G, K>>) {
    let time = revision.board.window.end - Span::MILLISECOND;
    output.push(Row::computed(revision, time, 1));
}

impl<G: Key, K: Key, LastTick: Fn() -> Tick + Send + Sync + 'static> Operator for Numbering<G, K, LastTick> {
    type In = Ranked<G, K>;
    type Out = Revision<G, K>;
    type State = Latest<G, K>;

    fn apply(
        &self,
        latest: &mut Self::State,
        rows: Vec<Row<Self::In>>,
        output: &mut Output<Self::Out>,
    ) -> Result<()> {
        let as_of = output.tick().min((self.last_tick)());
        // A board changes at most once a tick, and the new ranking says all that its retraction does.
        for Ranked { board, is_final, entries } in
            rows.into_iter().filter(|row| row.diff > 0).map(|row| row.value)
        {
            let is_hindsight = output.era() == Era::Hindsight;
            if is_hindsight && !is_final {
                continue;
            }
            let place = latest.place(board.clone(), latest.hash(&board));
            let last = latest.at(place).1.take();
            if is_hindsight || last.is_none() && entries.is_empty() {
                latest.remove(place);
                self.reconcile(board, entries, last, output);
                continue;
            }
            let completeness = if is_final { Completeness::Final } else { Completeness::Provisional };
            let revision =
                Revision { board, number: next_number(last.as_ref(), output), completeness, as_of, entries };
            let is_last = is_final && !self.reconciles;
            if is_last {
                latest.remove(place)
            } else {
                *latest.at(place).1 = Some(revision.clone())
            }
            if is_last || self.emit == Emit::All {
                publish(revision, output);
            }
        }
        Ok(())
    }

    /// The boards that are left do not exist in hindsight, so they are empty.
    fn finish(&self, latest: Self::State, output: &mut Output<Self::Out>) {
        for last in latest.into_values().flatten() {
            let none = Entries::new(Vec::new(), last.entries.accuracy().and(Some(Accuracy::EXACT)));
            self.reconcile(last.board.clone(), none, Some(last), output);
        }
    }
}
