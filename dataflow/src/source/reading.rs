//! Adds a source to a pipeline.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::admission::{Admission, Ports};
use super::clock::Clock;
use super::driver::{Driver, Memo};
use super::schedule::Schedule;
use super::{Liveness, Partition, Progress, Reason, RecordOf, Reject, Source, Watermarks};
use crate::checkpoint::{NO_WATERMARK, WATERMARK};
use crate::plan::{OpenedSource, SettingScope};
use crate::shape::{Dating, Shape};
use crate::{
    Data, Era, Error, EventTime, Fingerprint, Origin, Pipeline, Result, Sink, Stream, Timing, Updates,
};

impl Pipeline {
    /// Starts reading a source. Next say when its records happened, then what becomes of its rejects.
    ///
    /// ```
    /// # use tidewheel::prelude::*;
    /// let pipeline = Pipeline::new(Span::seconds(1));
    /// let input = pipeline
    ///     .read(in_memory([vec![60, 61, 55, 10]]))
    ///     .event_time(|second| EventTime::from_seconds(*second), Watermarks::out_of_order(Span::seconds(5)))
    ///     .route_rejects();
    /// let (on_time, rejects) = (input.on_time.collect(), input.rejects.collect());
    /// pipeline.run(1)?;
    /// assert_eq!(on_time.take(), [60, 61, 55]);
    /// assert_eq!(rejects.take()[0].record, "10");
    /// # Ok::<(), Error>(())
    /// ```
    ///
    /// A source is not a stream until both are said:
    ///
    /// ```compile_fail
    /// # use tidewheel::prelude::*;
    /// # let pipeline = Pipeline::new(Span::seconds(1));
    /// pipeline.read(in_memory([vec![1]])).without_event_time().map(|number| number);
    /// ```
    pub fn read<S: Source>(&self, source: S) -> NeedsEventTime<'_, S> {
        NeedsEventTime { pipeline: self, source }
    }
}

/// A source that needs [`event_time`](Self::event_time) or [`without_event_time`](Self::without_event_time).
#[must_use]
pub struct NeedsEventTime<'pipeline, S> {
    pipeline: &'pipeline Pipeline,
    source: S,
}

/// A source that needs to be told what becomes of its invalid, future and late records:
/// [`fail_on_rejects`](Self::fail_on_rejects), [`drop_rejects`](Self::drop_rejects),
/// [`write_rejects`](Self::write_rejects) or [`route_rejects`](Self::route_rejects).
#[must_use]
pub struct NeedsRejectPolicy<'pipeline, S, Time, Id, Keep> {
    reading: NeedsEventTime<'pipeline, S>,
    /// `None` without event time.
    watermarks: Option<Watermarks>,
    time: Time,
    id: Id,
    keep: Keep,
}

/// The streams of a source.
pub struct Admitted<T> {
    /// Records whose pane was open when they arrived.
    pub on_time: Stream<T>,
    /// Invalid, future and late records, as they were written. Something must read these.
    pub rejects: Stream<Reject>,
    /// The late ones again, decoded. This one need not be read.
    pub late: Stream<T>,
    /// How many there are of each kind.
    pub progress: Progress,
}

impl<'pipeline, S: Source> NeedsEventTime<'pipeline, S> {
    /// Says when each record happened, and how long to wait for those out of order.
    #[expect(clippy::type_complexity, reason = "closures have no names")]
    pub fn event_time<Time: Fn(&RecordOf<S>) -> EventTime>(
        self,
        time: Time,
        watermarks: Watermarks,
    ) -> NeedsRejectPolicy<
        'pipeline,
        S,
        Time,
        impl Fn(&RecordOf<S>) -> Option<Fingerprint> + use<S, Time>,
        impl Fn(RecordOf<S>) -> Option<RecordOf<S>> + use<S, Time>,
    > {
        NeedsRejectPolicy {
            reading: self,
            watermarks: Some(watermarks),
            time,
            id: |_: &RecordOf<S>| None,
            keep: Some,
        }
    }

    /// Reads records that have no time. Nothing is late, and aggregates appear when the input ends.
    #[expect(clippy::type_complexity, reason = "closures have no names")]
    pub fn without_event_time(
        self,
    ) -> NeedsRejectPolicy<
        'pipeline,
        S,
        impl Fn(&RecordOf<S>) -> EventTime + use<S>,
        impl Fn(&RecordOf<S>) -> Option<Fingerprint> + use<S>,
        impl Fn(RecordOf<S>) -> Option<RecordOf<S>> + use<S>,
    > {
        NeedsRejectPolicy { watermarks: None, ..self.event_time(|_| EventTime::MIN, Watermarks::default()) }
    }
}

impl<'pipeline, S: Source, Time, Id, Keep> NeedsRejectPolicy<'pipeline, S, Time, Id, Keep> {
    /// Says which event a record is a copy of, so that a retry does not confirm a wild timestamp.
    pub fn event_id<F>(self, id: F) -> NeedsRejectPolicy<'pipeline, S, Time, F, Keep>
    where
        F: Fn(&RecordOf<S>) -> Option<Fingerprint>,
    {
        let Self { reading, watermarks, time, keep, .. } = self;
        NeedsRejectPolicy { reading, watermarks, time, id, keep }
    }

    /// Converts records, and skips some. A skipped record moves the clock, and is never late.
    pub fn select<T, F>(self, keep: F) -> NeedsRejectPolicy<'pipeline, S, Time, Id, F>
    where
        F: Fn(RecordOf<S>) -> Option<T>,
    {
        let Self { reading, watermarks, time, id, .. } = self;
        NeedsRejectPolicy { reading, watermarks, time, id, keep }
    }
}

impl<S: Source, T: Data, Time, Id, Keep> NeedsRejectPolicy<'_, S, Time, Id, Keep>
where
    Time: Fn(&RecordOf<S>) -> EventTime + Send + Sync + 'static,
    Id: Fn(&RecordOf<S>) -> Option<Fingerprint> + Send + Sync + 'static,
    Keep: Fn(RecordOf<S>) -> Option<T> + Send + Sync + 'static,
{
    /// Ends the run at the first reject, saying where it is.
    pub fn fail_on_rejects(self) -> Stream<T> {
        self.handle_rejects(|rejects| {
            rejects.fail(|reject| match reject.reason {
                Reason::Late => format!("{reject}; allow more disorder or lateness in its `Watermarks`"),
                _ => reject.to_string(),
            });
        })
    }

    /// Only counts the rejects.
    pub fn drop_rejects(self) -> Stream<T> {
        self.handle_rejects(Stream::discard)
    }

    /// Writes the rejects to a sink.
    pub fn write_rejects(self, sink: impl Sink<Reject>) -> Stream<T> {
        self.handle_rejects(|rejects| rejects.write(sink))
    }

    fn handle_rejects(self, handle: impl FnOnce(Stream<Reject>)) -> Stream<T> {
        self.reading.pipeline.plan.clone().operator("read", Era::Live, || {
            let Admitted { on_time, rejects, .. } = self.route_rejects();
            handle(rejects);
            on_time
        })
    }

    /// Gives the rejects as a stream of their own.
    pub fn route_rejects(self) -> Admitted<T> {
        self.route(None::<fn(&mut RecordOf<S>) -> Option<()>>).0
    }

    /// As [`route_rejects`](Self::route_rejects), with a stream of what `note` takes from each valid record, be it
    /// late or skipped, before that is selected. Without `note`, there is none.
    pub fn route<V: Data>(
        self,
        note: Option<impl Fn(&mut RecordOf<S>) -> Option<V> + Send + Sync + 'static>,
    ) -> (Admitted<T>, Option<Stream<V>>) {
        let Self { reading: NeedsEventTime { pipeline, source }, watermarks, time, id, keep } = self;
        let is_noted = note.is_some();
        let keep = move |mut record| {
            let noted = note.as_ref().and_then(|note| note(&mut record));
            (keep(record), noted)
        };
        let dating = if watermarks.is_some() { Dating::Open } else { Dating::Undated };
        let Watermarks { out_of_order, lateness, idle } = watermarks.unwrap_or_default();
        let (plan, progress, timing) =
            (&pipeline.plan, Progress::default(), Timing::new(pipeline.refresh, lateness));
        let (driver, pace) = (Arc::new(OnceLock::new()), (plan.pace(), plan.pace().add_source()));

        let (opened, counts) = (Arc::clone(&driver), progress.clone());
        let open = move |part, earlier_partitions: &mut usize, is_clustered| -> Result<OpenedSource> {
            let (first_partition, partitions) = (*earlier_partitions, source.open()?);
            *earlier_partitions += partitions.len();
            if *earlier_partitions > Origin::MAX_PARTITIONS {
                return Err(Error::Plan(format!(
                    "a pipeline reads at most {} partitions or files",
                    Origin::MAX_PARTITIONS
                )));
            }
            if let Some(local) = partitions.iter().find(|partition| is_clustered && partition.is_local()) {
                let name = local.name().unwrap_or("a partition".into());
                return Err(Error::Plan(format!(
                    "only one process can read {name}; save it to a file, or run one process with more workers"
                )));
            }
            let liveness = partitions.first().and_then(Partition::liveness).map(|own| match (own, idle) {
                (Liveness::IdlesAfter(_), Some(idle)) => Liveness::IdlesAfter(idle),
                _ => own,
            });
            let patience = match liveness {
                Some(Liveness::IdlesAfter(idle)) => Some(idle),
                Some(Liveness::TrailsReceipt(_)) => None,
                None => idle,
            };
            counts.set_live(liveness.is_some());
            let identities = partitions.iter().map(Partition::identity).collect();
            let admission = Admission {
                time,
                id,
                keep,
                has_event_time: watermarks.is_some(),
                first_partition,
                liveness,
                progress: counts,
            };
            let schedule = Mutex::new(Schedule::new(partitions, Clock::new(timing, out_of_order)));
            let driver = Driver { schedule, admission, patience, pace, part, seat: OnceLock::new() };
            let source = Arc::clone(opened.get_or_init(|| Arc::new(driver))) as _;
            Ok(OpenedSource { source, identities, is_live: liveness.is_some() })
        };

        plan.operator("read", Era::Live, || {
            let part = plan.add_part("source", 1);
            plan.add_source(
                part,
                timing,
                progress.clone(),
                Box::new(move |earlier, is_clustered| open(part, earlier, is_clustered)),
            );
            let described =
                |it: Watermarks| format!("{} out of order and {} late", it.out_of_order, it.lateness);
            let scope = if watermarks.is_some() { SettingScope::Savepoint } else { SettingScope::State };
            plan.add_operator_setting(WATERMARK, watermarks.map_or(NO_WATERMARK.into(), described), scope);
            let [on_time, late, rejects] =
                [Some("records"), None, Some("rejects")].map(|rows| plan.new_port(rows));
            let valid = is_noted.then(|| plan.new_port(Some("valid records")));
            [on_time, late, rejects].into_iter().chain(valid).for_each(|port| plan.set_source(port, part));
            plan.step(move |assembly| {
                let chain = assembly.start_chain();
                let ports = Ports {
                    on_time: assembly.start_port(chain, on_time),
                    late: assembly.start_port(chain, late),
                    rejects: assembly.start_port(chain, rejects),
                    valid: valid.map(|valid| assembly.start_port(chain, valid)).unwrap_or_default(),
                };
                let (driver, context, workers) =
                    (Arc::clone(&driver), assembly.context(on_time), assembly.workers_in_process());
                let (mut memo, lateness) = (Memo::default(), context.get_lateness_schedule(on_time));
                assembly.drive(chain, move || {
                    context.run(|| {
                        driver
                            .get()
                            .expect("opened before the run")
                            .take_turn(&context, workers, &ports, &lateness, &mut memo)
                    })
                });
                Ok(())
            });
            let (shape, sources) = (
                Shape {
                    timing,
                    era: Era::Live,
                    updates: Updates::Appends,
                    dating,
                    revised_at: None,
                    revised_if_late_at: None,
                    undated_at: watermarks.is_none().then_some(on_time),
                },
                vec![progress.clone()],
            );
            let on_time =
                Stream { plan: plan.clone(), port: on_time, shape, sources, route: None, is_restated: false };
            let late =
                Stream { shape: Shape { dating: dating.max(Dating::Late), ..shape }, ..on_time.at(late) };
            let valid = valid.map(|valid| late.at(valid));
            (Admitted { rejects: on_time.at(rejects).undated(), late, on_time, progress }, valid)
        })
    }
}
