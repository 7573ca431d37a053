//! Drives a source on each worker.

use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::admission::{Admission, Ports};
use super::schedule::{Lane, Schedule, Unstamped};
use super::{Chunk, Pace, Partition, PartitionRecord, Reach};
use crate::cluster::Seat;
use crate::runtime::{ChainContext, Reading};
use crate::stamp::Moment;
use crate::{Data, Error, EventTime, Fingerprint, LatenessSchedule, Result};

/// How often a source's status is brought up to date.
const STATUS_AGE: Duration = Duration::from_millis(100);

/// An open source, which all workers share.
pub(super) struct Driver<P: Partition, Time, Id, Keep> {
    pub schedule: Mutex<Schedule<P>>,
    pub admission: Admission<Time, Id, Keep>,
    pub patience: Option<Duration>,
    /// The pipeline's pace, and this source's number in it.
    pub pace: (Arc<Pace>, usize),
    /// Its part of a checkpoint.
    pub part: usize,
    pub seat: OnceLock<Seat>,
}

/// What one worker remembers of a source between turns.
#[derive(Default)]
pub(super) struct Memo {
    /// What it last told the other processes: the source's tick, its reach, and whether it is behind.
    told: Option<(Moment, Reach, bool)>,
    /// When it will be woken for the passing of time.
    alarm: Option<Instant>,
}

impl Memo {
    /// Timely keeps every delayed call, so one is made only if none is due as soon.
    fn wake_within(&mut self, delay: Duration, context: &ChainContext) {
        let now = Instant::now();
        if self.alarm.is_none_or(|alarm| alarm <= now || alarm > now + delay + Duration::from_millis(1)) {
            self.alarm = Some(now + delay);
            context.wake_after(delay);
        }
    }
}

impl<P: Partition, T: Data, V: Data, Time, Id, Keep> Driver<P, Time, Id, Keep>
where
    Time: Fn(&PartitionRecord<P>) -> EventTime,
    Id: Fn(&PartitionRecord<P>) -> Option<Fingerprint>,
    Keep: Fn(PartitionRecord<P>) -> (Option<T>, Option<V>),
{
    /// Reads only a little, so that the worker's other operators keep pace with the source.
    pub fn take_turn(
        &self,
        context: &ChainContext,
        workers: usize,
        ports: &Ports<T, V>,
        lateness: &LatenessSchedule,
        memo: &mut Memo,
    ) -> Result<()> {
        let mut schedule = self.schedule.lock();
        let (mut stamped, mut silent) = (Vec::new(), Vec::new());
        let mut chunks = context.chunks_per_turn();
        while !context.is_paused() {
            let Some((index, mut reader)) =
                schedule.lend(context.drained(), (workers, context.chunks_per_turn()), &silent)
            else {
                schedule.wake_on_change(context.waker());
                context.wake_when_drained();
                break;
            };
            let waker = schedule.lanes[index].waker(context.waker());
            let Poll::Ready(read) = MutexGuard::unlocked(&mut schedule, || reader.read(&waker)) else {
                schedule.lanes[index].note_silence(reader);
                // A live one calls when it has more, which it may have done already.
                silent.extend(self.admission.liveness.is_none().then_some(index));
                continue;
            };
            if let Some(chunk) = read? {
                let number = schedule.lanes[index].note_chunk(reader);
                schedule.changed();
                let decoded = MutexGuard::unlocked(&mut schedule, || chunk.try_decode())?;
                let Schedule { lanes, delays, .. } = &mut *schedule;
                lanes[index].note_decoded(number, Unstamped { chunk, decoded }, |lane, chunk| {
                    stamped.push(self.admission.stamp(index, (lane, delays), chunk));
                });
            } else {
                schedule.lanes[index].note_end(reader);
            }
            schedule.changed();
            chunks -= 1;
            if chunks == 0 {
                context.wake_when_idle();
                break;
            }
        }
        if let Some(index) = schedule.lanes.iter().position(Lane::has_shrunk) {
            let name = schedule.lanes[index].name.clone().unwrap_or(format!("partition {index}").into());
            return Err(Error::State(format!("{name} has fewer records than the checkpoint has read of it")));
        }
        let seat = *self.seat.get().expect("started before the run");
        let liveness = self.admission.liveness.filter(|_| !context.is_paused());
        liveness.map(|liveness| schedule.look_around(liveness)).transpose()?;
        let reach = self.pace.0.is_needed().then(|| schedule.reach(self.patience));
        reach.inspect(|reach| self.pace.0.report((self.pace.1, seat.process), *reach));
        if let Some(liveness) = liveness {
            let before = schedule.frontier();
            memo.wake_within(schedule.pass_time(liveness, &self.pace.0, context.waker()), context);
            if schedule.frontier() != before {
                schedule.changed();
                context.wake_when_idle();
            }
        }
        self.move_idle(&mut schedule, &silent, context);
        self.show_status(&mut schedule, context);
        let frontier = schedule.frontier();
        drop(schedule);
        // This worker's capabilities are still at an older frontier, which covers these chunks.
        stamped.into_iter().try_for_each(|chunk| self.admission.admit(chunk, ports, lateness))?;
        let now =
            Some((frontier.moment(), reach.unwrap_or_default(), self.admission.progress.is_behind_here()));
        if seat.processes > 1 && std::mem::replace(&mut memo.told, now) != now {
            self.tell_others(seat, context);
        }
        context.starts_at(frontier);
        ports.on_time.advance(frontier)?;
        ports.late.advance(frontier)?;
        ports.valid.advance(frontier)?;
        ports.rejects.advance(frontier)
    }

    /// This comes before the frontier moves, so whoever sees it move knows the latest time behind that.
    fn tell_others(&self, seat: Seat, context: &ChainContext) {
        let mut schedule = self.schedule.lock();
        schedule.readings += 1;
        let (counts, reach) = (self.admission.progress.own(), schedule.reach(self.patience));
        let (sequence, is_behind) = (schedule.readings, self.admission.progress.is_behind_here());
        context
            .share_reading(self.part, &Reading { process: seat.process, sequence, counts, reach, is_behind });
    }

    fn show_status(&self, schedule: &mut Schedule<P>, context: &ChainContext) {
        if schedule.shown_at.is_none_or(|at| at.elapsed() > STATUS_AGE) {
            schedule.shown_at = Some(Instant::now());
            let is_behind = self.admission.liveness.is_some()
                && schedule.is_behind(self.pace.0.lead(context.waker()).0, context.sinks());
            self.admission.progress.show(schedule.status(self.patience), is_behind);
        }
    }

    /// Only partitions that have just been found silent move, so that one with records waiting never does.
    fn move_idle(&self, schedule: &mut Schedule<P>, silent: &[usize], context: &ChainContext) {
        let Some(patience) = self.patience else { return };
        for index in silent {
            let lane = &mut schedule.lanes[*index];
            match lane.idle_in(patience) {
                Some(Duration::ZERO) => {
                    let (lead, _) = self.pace.0.lead(context.waker());
                    if lead > lane.clock.stamp() {
                        lane.clock.follow(lead);
                        schedule.changed();
                    }
                }
                Some(wait) => context.wake_after(wait),
                None => {}
            }
        }
    }
}
