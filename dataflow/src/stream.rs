//! Streams, and what the author of an operator needs of them.

use std::sync::Arc;

use crate::plan::{Plan, SettingScope};
use crate::row::Segment;
use crate::runtime::{PortId, Route, Transform};
use crate::shape::{Dating, Shape};
use crate::source::Progress;
use crate::{Data, Era, EventTime, KeyGroup, Result, Row, Span, Tally, Timing, Updates};

/// Records of type `T`, spread over all workers. Clone it to use it twice.
///
/// A stream is *revised* if it may take back records that it has emitted, as windows do for late
/// records. Operators pass such retractions on by themselves; only sinks need to know.
#[must_use = "a stream must be written to a sink, or discarded"]
pub struct Stream<T> {
    pub(crate) plan: Plan,
    pub(crate) port: PortId,
    pub(crate) shape: Shape,
    pub(crate) sources: Vec<Progress>,
    /// What it was exchanged by, if that was the last step.
    pub(crate) route: Option<Route<T>>,
    /// Whether the last step is an operator that restates its output.
    pub(crate) is_restated: bool,
}

impl<T> Clone for Stream<T> {
    fn clone(&self) -> Self {
        Self { route: self.route.clone(), is_restated: self.is_restated, ..self.at(self.port) }
    }
}

impl<T> Stream<T> {
    /// A stream like this one, at another port.
    pub(crate) fn at<U>(&self, port: PortId) -> Stream<U> {
        Stream {
            plan: self.plan.clone(),
            port,
            shape: self.shape,
            sources: self.sources.clone(),
            route: None,
            is_restated: false,
        }
    }

    /// Adds an operator that reads this stream. `build` gets its input and output ports.
    pub(crate) fn followed_by<U>(self, name: &str, build: impl FnOnce(&Plan, PortId, PortId)) -> Stream<U> {
        self.operator(name, |stream| {
            let output = stream.at(stream.plan.new_port(Some("results")));
            stream.plan.connect(stream.port, output.port);
            build(&stream.plan, stream.plan.read(stream.port), output.port);
            output
        })
    }

    /// This stream, with what is known of `other` added, for an operator that reads both.
    pub(crate) fn together_with<U>(mut self, other: &Stream<U>) -> Self {
        assert!(self.plan.is(&other.plan), "streams of two different pipelines cannot be combined");
        self.shape = self.shape.join(other.shape);
        self.sources.extend(other.sources.iter().cloned());
        self
    }

    /// Names the operator that made this stream, for errors and for the graph.
    ///
    /// An operator is named after its method until then. Those that keep state need different names.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let how_many_had_each_count = results([(0, 'a'), (0, 'b')], |letters| {
    ///     letters.key_by(|letter| *letter).count().named("per letter").key_by(|count| count.value).count()
    /// });
    /// assert_eq!(how_many_had_each_count, [Keyed { key: 1, value: 2 }]);
    /// ```
    pub fn named(self, name: &str) -> Self {
        self.plan.rename(self.port, name);
        self
    }

    /// Makes the steps that `build` adds appear as one operator called `name`.
    pub fn operator<R>(self, name: &str, build: impl FnOnce(Self) -> R) -> R {
        self.plan.clone().operator(name, self.shape.era, || build(self))
    }

    /// The stream's panes and lateness.
    pub fn timing(&self) -> Timing {
        self.shape.timing
    }

    /// The era in which the stream's ticks fall.
    pub fn era(&self) -> Era {
        self.shape.era
    }

    /// Whether the stream may take back records.
    pub fn is_revised(&self) -> bool {
        let is_revised = self.shape.updates != Updates::Appends;
        if let Some(port) = self.shape.revised_if_late_at.filter(|_| !is_revised) {
            self.plan.require_zero_lateness(port);
        }
        is_revised
    }

    /// Whether the rows have event times, in panes that are still open.
    pub fn has_event_time(&self) -> bool {
        self.shape.dating == Dating::Open
    }

    /// Vouches for how the operator that made this stream takes back records.
    pub fn with_updates(mut self, updates: Updates) -> Self {
        self.shape.updates = updates;
        self.shape.revised_at =
            self.shape.revised_at.or(Some(self.port)).filter(|_| updates != Updates::Appends);
        self
    }

    /// As [`Stream::with_updates`], for an operator that revises its results only for late records.
    pub fn with_late_updates(mut self, updates: Updates) -> Self {
        if self.timing().allows_lateness() {
            return self.with_updates(updates);
        }
        self.shape.revised_if_late_at.get_or_insert(self.port);
        self.with_updates(Updates::Appends)
    }

    /// Declares that a result of the operator that made this stream depends on records up to `lookback` before
    /// the start of its window, or before its time. [`Output::complete_from`](crate::Output::complete_from) includes it.
    pub fn with_lookback(self, lookback: Span) -> Self {
        self.plan.update_producer(self.port, |producer| producer.lookback = lookback);
        self
    }

    /// Declares from which time this stream has all its rows, as a function of its operator's
    /// [`Output::complete_from`](crate::Output::complete_from). New operators downstream start there.
    pub fn with_warm_up(self, warm_up: impl Fn(EventTime) -> EventTime + Send + Sync + 'static) -> Self {
        self.plan.update_producer(self.port, |producer| producer.warm_up = Some(Arc::new(warm_up)));
        self
    }

    /// Says that the rows' times mean nothing, so that operators that need them refuse the stream.
    pub fn undated(mut self) -> Self {
        self.shape.dating = Dating::Undated;
        self.shape.undated_at = Some(self.port);
        self
    }

    /// Gives the time of the latest valid record that the stream's sources have read so far. With a live
    /// source, which has no last record, it is the end of time.
    ///
    /// How far they have read depends on scheduling. But a tick that is complete before the end of
    /// the input is always below the tick after this time, so comparing the two is deterministic.
    pub fn latest_time(&self) -> impl Fn() -> EventTime + Clone + Send + Sync + use<T> {
        let sources = self.sources.clone();
        move || sources.iter().map(Progress::latest).max().unwrap_or(EventTime::MIN)
    }

    /// Says that the state of the operator being built means something only under this setting, so that
    /// a checkpoint that was taken under another is refused. Call it within [`Stream::operator`].
    pub fn depends_on(&self, setting: &str, value: impl std::fmt::Display) {
        self.plan.add_operator_setting(setting, value.to_string(), SettingScope::State);
    }

    /// Has checkpoints keep a tally that the operator being built adds to, and clusters add it up.
    pub fn keeps_tally(&self, tally: &Tally) {
        self.plan.add_tally(tally);
    }

    /// Reports a mistake in the pipeline: it will refuse to run, with this message.
    pub fn refuse(&self, mistake: String) {
        self.plan.refuse(mistake);
    }

    /// Whether the rows have event times, of which some may be in closed panes.
    pub fn has_late_rows(&self) -> bool {
        self.shape.dating == Dating::Late
    }

    /// Vouches that the operator that made this stream dates its rows in open panes, though its input did not.
    pub fn in_time(mut self) -> Self {
        if self.has_late_rows() {
            self.shape.dating = Dating::Open;
        }
        self
    }

    /// Refuses the pipeline unless the rows have event times in open panes, which `reader` needs.
    pub fn require_event_time(&self, reader: &str) {
        let origin = self.shape.undated_at.filter(|_| !self.has_late_rows()).unwrap_or(self.port);
        let name = self.plan.name_of(origin);
        let problem = match self.shape.dating {
            Dating::Open => return,
            Dating::Late => {
                format!("`{name}` has late records, whose windows are gone; raise `allowed_lateness` instead")
            }
            Dating::Undated if self.plan.is_source(origin) => {
                format!("the source `{name}` has none; read it with `.event_time(...)`")
            }
            Dating::Undated => format!(
                "the results of `{name}` have none, since a record of any age can change them. Put `{reader}` \
                 before `{name}`, or use an operator that keeps event time in its place: a window with an \
                 aggregate or `top_n`, `deduplicate`, `interval_join`, `window_join` or `join_as_of`"
            ),
        };
        self.refuse(format!("`{reader}` needs event time, but {problem}"));
    }

    /// Refuses the pipeline if the stream is revised, which `reader` cannot follow. `remedy` says what to do.
    pub fn require_appends(&self, reader: &str, remedy: &str) {
        if self.is_revised()
            && let Some(port) = self.shape.revised_at
        {
            let name = self.plan.name_of(port);
            self.refuse(format!(
                "{reader} cannot take anything back, but the results of `{name}` may be revised; {remedy}"
            ));
        }
    }
}

impl<T: Data> Stream<T> {
    pub(crate) fn transform<U: Data>(
        self,
        name: &str,
        change: impl Fn(Segment<T>) -> Result<Segment<U>> + Send + Sync + 'static,
    ) -> Stream<U> {
        let change = Arc::new(change);
        self.followed_by(name, |plan, from, to| {
            plan.step(move |assembly| {
                assembly.chain((from, to), |context, next| {
                    Ok(Transform { change: Arc::clone(&change), context, next })
                })
            });
        })
    }

    /// Rewrites the rows a batch at a time. The result must not depend on how they are batched.
    pub fn map_rows<U: Data>(
        self,
        name: &str,
        change: impl Fn(Vec<Row<T>>) -> Vec<Row<U>> + Send + Sync + 'static,
    ) -> Stream<U> {
        let updates = self.shape.updates.mixed();
        self.transform(name, move |Segment { stamp, rows }| Ok(Segment { stamp, rows: change(rows) }))
            .with_updates(updates)
    }

    /// Moves each row to the worker that owns its key group. A row without one stays where it is.
    pub fn exchange(self, group: impl Fn(&T) -> Option<KeyGroup> + Send + Sync + 'static) -> Self {
        let group = Arc::new(group);
        let route = Arc::clone(&group) as Route<T>;
        let exchanged = self.followed_by("exchange", |plan, from, to| {
            plan.step(move |assembly| {
                let (group, here, workers) = (Arc::clone(&group), assembly.worker(), assembly.workers());
                assembly.exchange(from, to, move |value: &T| {
                    group(value).map_or(here, |group| group.owner(workers))
                });
                Ok(())
            });
        });
        Self { route: Some(route), ..exchanged }
    }
}
