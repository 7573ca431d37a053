//! Adapts a restored savepoint to a pipeline that has new operators or another lateness.
//!
//! A new operator has missed the rows that passed its position before the savepoint. Their latest
//! time is known: sources record the latest time read, and stateful operators the latest time emitted.
//! The results are stored in the manifest, so every process and every later run uses the same ones.

use serde::{Deserialize, Serialize};

use super::{Description, Manifest, PartKind};
use crate::lateness::{LatenessHistory, LatenessSchedule};
use crate::lineage::{Producer, StatefulProducer};
use crate::runtime::PortId;
use crate::{Error, EventTime, Result, Span, Tick, Timing};

/// Where an operator that was added by an upgrade started.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct OperatorStart {
    /// It receives every row from this time on.
    pub input_from: EventTime,
    /// Whether earlier rows are dropped, because they may retract rows that it has missed.
    pub drops_earlier_rows: bool,
}

/// What a checkpoint implies for a new reader of one stream.
#[derive(Clone, Copy)]
struct StreamPosition {
    /// All rows that passed before the checkpoint have an earlier time.
    emitted_before: EventTime,
    /// Rows with an earlier time may be missing, because an operator upstream was added by an upgrade.
    complete_from: EventTime,
    /// No row will arrive in an earlier tick.
    tick: Tick,
}

impl StreamPosition {
    const EMPTY: Self =
        Self { emitted_before: EventTime::MIN, complete_from: EventTime::MIN, tick: Tick::MAX };

    fn merge(self, other: Self) -> Self {
        Self {
            emitted_before: self.emitted_before.max(other.emitted_before),
            complete_from: self.complete_from.max(other.complete_from),
            tick: self.tick.min(other.tick),
        }
    }
}

impl Manifest {
    /// When panes close in a job that resumes from it, and whose sources all have `timing`.
    pub fn get_lateness_schedule(&self, timing: Timing) -> Result<LatenessSchedule> {
        let sources = self.parts.iter().filter(|(name, _)| name.ends_with(": source"));
        let histories: Vec<_> = sources
            .map(|(_, part)| self.get_lateness_history(&part.operator, timing))
            .collect::<Result<_>>()?;
        Ok(if histories.is_empty() { timing.into() } else { LatenessSchedule::new(timing, histories) })
    }

    /// The lateness history of the source `operator`, with the change to `timing` if that differs.
    fn get_lateness_history(&self, operator: &str, timing: Timing) -> Result<LatenessHistory> {
        let Some(position) = self.get_source_position(operator)? else {
            return Ok(LatenessHistory::constant(timing.lateness()));
        };
        let stored = self.lateness_changes.get(operator).cloned();
        let mut history = stored.unwrap_or(LatenessHistory::constant(position.lateness));
        let first_tick = match position.lowest_tick {
            _ if history.current() == timing.lateness() => return Ok(history),
            // Rows that were admitted under the longer lateness must still find their panes open.
            Some(_) if timing.lateness() < history.current() => position.highest_tick,
            Some(lowest_tick) => lowest_tick,
            // The source has ended, so operators may be past its ticks.
            None => {
                let ticks = self.parts.values().filter_map(|part| part.get_operator_position());
                ticks.map(|position| position.tick).fold(position.highest_tick, Ord::max)
            }
        };
        history.change_after(timing.tick_before(first_tick), timing.lateness());
        Ok(history)
    }
}

impl Description {
    /// Records the upgrade in a restored `manifest`, and returns the messages to show.
    pub fn apply_upgrade(&self, manifest: &mut Manifest) -> Result<Vec<String>> {
        let mut messages = self.apply_lateness_changes(manifest)?;
        manifest.operator_starts.retain(|name, _| manifest.parts.contains_key(name));
        let mut positions = Vec::with_capacity(self.streams.len());
        for (port, stream) in self.streams.iter().enumerate() {
            let input = self.get_input_position(PortId(port), &positions);
            if let Producer::Stateful(producer) = &stream.producer
                && !manifest.parts.contains_key(&self.parts[producer.part].name)
                && let Some(start) = self.plan_start(PortId(port), producer, input, manifest)?
            {
                let part = &self.parts[producer.part];
                manifest.operator_starts.insert(part.name.clone(), start);
                messages.push(match producer.input.has_event_time {
                    true => format!(
                        "The new operator `{}` has all records from event time {} on. It publishes no window \
                         that starts before that.",
                        part.operator,
                        start.input_from + producer.lookback
                    ),
                    false => format!(
                        "The new operator `{}` has only the records after the savepoint.",
                        part.operator
                    ),
                });
            }
            positions.push(self.get_position(PortId(port), input, manifest)?);
        }
        let new_sinks = self.parts.iter().filter(|part| !manifest.parts.contains_key(&part.name));
        for part in new_sinks {
            if let PartKind::Sink(input) = part.kind
                && positions[input.0].emitted_before > EventTime::MIN
            {
                messages.push(format!(
                    "The new sink `{}` gets only the records after the savepoint.",
                    part.operator
                ));
            }
        }
        messages.dedup();
        Ok(messages)
    }

    fn apply_lateness_changes(&self, manifest: &mut Manifest) -> Result<Vec<String>> {
        let mut messages = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let PartKind::Source(timing) = part.kind else { continue };
            let history = manifest.get_lateness_history(&part.operator, timing)?;
            let Some(last_change) = history.last_change() else { continue };
            if manifest.lateness_changes.get(&part.operator) == Some(&history) {
                continue;
            }
            let mut dependents = self.zero_lateness_dependents.iter();
            if let Some((_, operator)) =
                dependents.find(|(port, _)| self.streams[port.0].sources.contains(&index))
            {
                return Err(Error::State(format!(
                    "the lateness of `{}` cannot be lowered to 0s: the savepoint may hold late records that revise \
                     the results of `{operator}`, and this pipeline reads those as final. Lower it to {} instead",
                    part.operator,
                    timing.refresh()
                )));
            }
            let since =
                if last_change > Tick::MIN && last_change.time() < EventTime::now() + Span::days(36_500) {
                    format!(" after {}", last_change.time())
                } else {
                    String::new()
                };
            messages.push(format!(
                "The lateness of `{}` is {}{since}. Panes that have closed stay closed.",
                part.operator,
                timing.lateness()
            ));
            manifest.lateness_changes.insert(part.operator.clone(), history);
        }
        Ok(messages)
    }

    /// Returns `None` if the new step at `port` has missed nothing.
    fn plan_start(
        &self,
        port: PortId,
        producer: &StatefulProducer,
        input: StreamPosition,
        manifest: &Manifest,
    ) -> Result<Option<OperatorStart>> {
        let open_from = || self.get_lateness_schedule(port, Some(manifest)).open_from(input.tick);
        let may_get_unmatched_retractions = producer.input.is_revised
            && input.emitted_before
                > if producer.input.has_event_time { open_from() } else { EventTime::MIN };
        if may_get_unmatched_retractions
            && (!producer.input.has_event_time || self.feeds_stored_part(port, manifest))
        {
            return Err(Error::State(format!(
                "`{}` cannot be added to this savepoint: it would get retractions of records that passed before \
                 the savepoint, and so give wrong results. Add it on a branch of its own that starts at a stream \
                 with event time, or give this job a new state",
                self.parts[producer.part].operator
            )));
        }
        let input_from = input.emitted_before.max(input.complete_from);
        let start = OperatorStart { input_from, drops_earlier_rows: may_get_unmatched_retractions };
        Ok((input_from > EventTime::MIN).then_some(start))
    }

    /// Whether an operator or sink that `manifest` has state of is downstream of `port`.
    fn feeds_stored_part(&self, port: PortId, manifest: &Manifest) -> bool {
        let mut is_downstream = Vec::with_capacity(self.streams.len());
        for (index, stream) in self.streams.iter().enumerate() {
            is_downstream.push(index == port.0 || stream.inputs.iter().any(|input| is_downstream[input.0]));
        }
        let operators =
            self.list_stateful_producers().map(|(port, producer)| (port, &self.parts[producer.part]));
        let sinks = self.parts.iter().filter_map(|part| match part.kind {
            PartKind::Sink(input) => Some((input, part)),
            _ => None,
        });
        operators
            .chain(sinks)
            .any(|(port, part)| is_downstream[port.0] && manifest.parts.contains_key(&part.name))
    }

    fn list_stateful_producers(&self) -> impl Iterator<Item = (PortId, &StatefulProducer)> {
        self.streams.iter().enumerate().filter_map(|(port, stream)| match &stream.producer {
            Producer::Stateful(producer) => Some((PortId(port), producer)),
            _ => None,
        })
    }

    fn get_input_position(&self, port: PortId, positions: &[StreamPosition]) -> StreamPosition {
        let inputs = self.streams[port.0].inputs.iter().map(|input| positions[input.0]);
        inputs.fold(StreamPosition::EMPTY, StreamPosition::merge)
    }

    fn get_position(
        &self,
        port: PortId,
        input: StreamPosition,
        manifest: &Manifest,
    ) -> Result<StreamPosition> {
        let producer = match &self.streams[port.0].producer {
            Producer::Stateless => return Ok(input),
            Producer::Source(part) => {
                let source = manifest.get_source_position(&self.parts[*part].operator)?;
                return Ok(source.map_or(input, |source| StreamPosition {
                    emitted_before: source
                        .latest_record
                        .map_or(EventTime::MIN, |time| time + Span::MILLISECOND),
                    tick: source.lowest_tick.unwrap_or(source.highest_tick),
                    ..input
                }));
            }
            Producer::Stateful(producer) => producer,
        };
        let name = &self.parts[producer.part].name;
        let start = manifest.operator_starts.get(name).map_or(input.complete_from, |start| start.input_from);
        let complete_from = match &producer.warm_up {
            _ if start == EventTime::MIN => start,
            Some(warm_up) => warm_up(start + producer.lookback),
            None => start + producer.lookback,
        };
        let Some(stored) = manifest.parts.get(name).and_then(|part| part.get_operator_position()) else {
            return Ok(StreamPosition { emitted_before: EventTime::MIN, complete_from, tick: input.tick });
        };
        // Format 1 does not record it. Results are dated at an input row or at a tick that has closed.
        let emitted_before = stored.emitted_before.unwrap_or(input.emitted_before.max(stored.tick.time()));
        Ok(StreamPosition { emitted_before, complete_from, tick: input.tick.min(stored.tick) })
    }

    /// A time above those of all rows that the stream at `port` had before the checkpoint.
    pub fn get_emitted_before(&self, port: PortId, manifest: &Manifest) -> Result<EventTime> {
        let mut positions = Vec::with_capacity(port.0 + 1);
        for port in (0..=port.0).map(PortId) {
            positions.push(self.get_position(port, self.get_input_position(port, &positions), manifest)?);
        }
        Ok(positions[port.0].emitted_before)
    }

    /// When the panes of the stream at `port` close.
    pub fn get_lateness_schedule(&self, port: PortId, manifest: Option<&Manifest>) -> LatenessSchedule {
        let sources = self.streams[port.0].sources.iter().filter_map(|part| match self.parts[*part].kind {
            PartKind::Source(timing) => Some((timing, &self.parts[*part].operator)),
            _ => None,
        });
        let (panes, _) = sources.clone().next().expect("every stream derives from a source");
        let histories = sources.map(|(timing, operator)| {
            let changed = manifest.and_then(|manifest| manifest.lateness_changes.get(operator));
            changed.cloned().unwrap_or(LatenessHistory::constant(timing.lateness()))
        });
        LatenessSchedule::new(panes, histories)
    }

    /// See [`Output::complete_from`](crate::Output::complete_from), for the step that emits `port`.
    pub fn get_complete_from(&self, port: PortId, manifest: &Manifest) -> EventTime {
        let Producer::Stateful(producer) = &self.streams[port.0].producer else { return EventTime::MIN };
        let start = manifest.operator_starts.get(&self.parts[producer.part].name);
        start.map_or(EventTime::MIN, |start| start.input_from + producer.lookback)
    }

    /// The time below which the step that emits `port` must drop its input rows.
    pub fn get_input_lower_bound(&self, port: PortId, manifest: &Manifest) -> Option<EventTime> {
        let (_, producer) =
            self.list_stateful_producers().find(|(_, producer)| producer.input.reader == port)?;
        let start = manifest.operator_starts.get(&self.parts[producer.part].name)?;
        start.drops_earlier_rows.then_some(start.input_from)
    }
}
