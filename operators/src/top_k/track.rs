//! One group's counts and rankings in one series of windows.
//!
//! Only the newest window has a total for every key. It slides by adding one bucket and subtracting
//! another, so a tick costs what changed, however long the window. Earlier windows that are still
//! open keep just their rankings: when a late change reaches one, the key's count there is worked
//! out from its total and the few buckets by which the two windows differ.

use std::collections::BTreeMap;
use std::rc::Rc;

use tidewheel_dataflow::Result;

use super::bucket::{Bucket, Run};
use super::dictionary::Dictionary;
use super::phase::Phase;
use super::ranking::{Change, Ranking};
use super::{Entries, Key};
use crate::counts::add;

/// A shortlist that takes the place of another.
pub(super) struct Replacement<K> {
    pub window: i64,
    pub old: Option<Entries<K>>,
    pub new: Entries<K>,
    pub is_final: bool,
}

pub(super) struct Track<K> {
    buckets: Buckets,
    newest: i64,
    /// The counts of the newest window, by key id.
    totals: Vec<i64>,
    /// A window without a ranking has no key with a count above zero.
    rankings: BTreeMap<i64, Ranking<K>>,
    changed: Vec<i64>,
    published: BTreeMap<i64, Entries<K>>,
}

impl<K> Default for Track<K> {
    fn default() -> Self {
        Self {
            buckets: Buckets::default(),
            newest: 0,
            totals: Vec::new(),
            rankings: BTreeMap::new(),
            changed: Vec::new(),
            published: BTreeMap::new(),
        }
    }
}

impl<K: Key> Track<K> {
    pub fn first_bucket(&self) -> Option<i64> {
        self.buckets.0.keys().next().copied()
    }

    pub fn buckets(&self) -> impl Iterator<Item = (i64, &Bucket)> {
        self.buckets.0.iter().map(|(number, bucket)| (*number, bucket))
    }

    /// The shortlists that stand, by window.
    pub fn published(&self) -> impl Iterator<Item = (i64, &Entries<K>)> {
        self.published.iter().map(|(window, entries)| (*window, entries))
    }

    pub fn footprint(&self, key_size: usize) -> usize {
        let entries = self
            .rankings
            .values()
            .map(Ranking::len)
            .chain(self.published.values().map(|entries| entries.len()));
        let buckets = self.buckets.0.values().map(Bucket::footprint);
        size_of_val(&self.totals[..]) + entries.sum::<usize>() * (key_size + 16) + buckets.sum::<usize>()
    }

    /// Takes a loaded run, if a window still needs it, and says whether one does.
    pub fn restore(&mut self, bucket: i64, run: &Rc<Run>, phase: Phase) -> Result<bool> {
        let is_needed = bucket >= phase.first_needed();
        if is_needed { self.buckets.0.entry(bucket).or_default().push(Rc::clone(run)) } else { Ok(()) }
            .map(|()| is_needed)
    }

    /// Works out from the loaded runs all else that it had at the end of the phase's tick.
    /// `was_emptied` says whether a window has had a shortlist, though it may have none now.
    pub fn rebuild(
        &mut self,
        phase: Phase,
        keys: &Dictionary<K>,
        was_emptied: impl Fn(i64) -> bool,
    ) -> Result<()> {
        let Some(first_bucket) = self.first_bucket() else { return Ok(()) };
        (self.newest, self.totals) = (phase.newest, vec![0; keys.id_limit()]);
        for (id, count) in self.buckets.between(None, phase.newest, phase).flat_map(|(_, run)| run.iter()) {
            self.totals[id as usize] = add(self.totals[id as usize], count)?;
        }
        for window in phase.first_open.max(first_bucket).min(phase.newest)..=phase.newest {
            let ranking = self.rank_afresh(window, phase, keys)?;
            // Without a count in the window, this share of the keys might be gone before it could make that final.
            let has_counts = || self.buckets.0.range(phase.covered(window)).next().is_some();
            let has_shortlist = ranking.len() > 0 || was_emptied(window) && has_counts();
            if phase.provisional && window >= phase.first_open && has_shortlist {
                self.published.insert(window, ranking.best(phase.k).cloned().collect());
            }
            self.rankings.insert(window, ranking);
        }
        Ok(())
    }

    /// Moves the totals on to the phase's newest window.
    pub fn slide(&mut self, phase: Phase, keys: &Dictionary<K>) -> Result<()> {
        let previous = std::mem::replace(&mut self.newest, phase.newest);
        if previous == phase.newest || self.buckets.0.is_empty() {
            return Ok(());
        }
        let mut ranking = Ranking::default();
        if phase.newest - previous < phase.buckets_per_window {
            ranking = self.rankings.get(&previous).cloned().unwrap_or_default();
            for (sign, run) in self.buckets.between(Some(previous), phase.newest, phase) {
                shift(&mut self.totals, &mut ranking, sign, run, keys, phase.k)?;
            }
        } else {
            for (_, run) in self.buckets.between(None, previous, phase) {
                run.ids.iter().for_each(|id| self.totals[*id as usize] = 0);
            }
        }
        if previous < phase.oldest {
            self.rankings.remove(&previous);
        }
        if !ranking.is_blank() {
            self.rankings.insert(phase.newest, ranking);
            self.changed.push(phase.newest);
        }
        Ok(())
    }

    /// Counts a run in `bucket`, which an open window holds.
    pub fn count(&mut self, bucket: i64, run: &Rc<Run>, phase: Phase, keys: &Dictionary<K>) -> Result<()> {
        self.buckets.0.entry(bucket).or_default().push(Rc::clone(run))?;
        self.totals.resize(keys.id_limit(), 0);
        let (first, mut last) = phase.holding(bucket).into_inner();
        if last == self.newest {
            if shift(&mut self.totals, self.rankings.entry(last).or_default(), 1, run, keys, phase.k)? {
                self.changed.push(last);
            }
            last -= 1;
        }
        let mut known = self.base_for(last, phase);
        let mut counts = Vec::new();
        for window in (first..=last).rev() {
            if window == last {
                counts.extend(run.ids.iter().map(|id| known.map_or(0, |_| self.totals[*id as usize])));
            }
            for (sign, other) in self.buckets.between(known.replace(window), window, phase) {
                for (count, id) in counts.iter_mut().zip(&run.ids) {
                    *count = add(*count, sign * other.get(*id))?;
                }
            }
            let change = |((id, change), new): ((_, i64), &i64)| Change {
                id,
                old: new.wrapping_sub(change),
                new: *new,
            };
            if self.rankings.entry(window).or_default().update(
                run.iter().zip(&counts).map(change),
                keys,
                phase.k,
            ) {
                self.changed.push(window);
            }
        }
        Ok(())
    }

    /// The newest window, if its totals are a shorter way to the counts of `window` than starting from zero.
    fn base_for(&self, window: i64, phase: Phase) -> Option<i64> {
        Some(self.newest).filter(|newest| 2 * (newest - window) < phase.buckets_per_window)
    }

    /// Ends the tick: reports the shortlists that changed, and lets go of what no window needs now.
    pub fn publish(
        &mut self,
        phase: Phase,
        keys: &Dictionary<K>,
        mut report: impl FnMut(Replacement<K>),
    ) -> Result<()> {
        let mut windows = std::mem::take(&mut self.changed);
        windows.extend(phase.closing());
        windows.sort_unstable();
        windows.dedup();
        for window in windows {
            if self.rankings.get(&window).is_some_and(|ranking| ranking.is_short(phase.k)) {
                self.rankings.insert(window, self.rank_afresh(window, phase, keys)?);
            }
            let is_final = phase.closing().contains(&window);
            let best = || self.rankings.get(&window).into_iter().flat_map(|ranking| ranking.best(phase.k));
            let old = self.published.get(&window);
            let is_same = best().eq(old.into_iter().flat_map(|old| old.iter()));
            if is_final {
                let new = old.filter(|_| is_same).cloned().unwrap_or_else(|| best().cloned().collect());
                let old = self.published.remove(&window);
                if old.is_some() || !new.is_empty() {
                    report(Replacement { window, old, new, is_final });
                }
                if window != self.newest {
                    self.rankings.remove(&window);
                }
            } else if phase.provisional && !is_same {
                let new: Entries<K> = best().cloned().collect();
                report(Replacement {
                    window,
                    old: self.published.insert(window, new.clone()),
                    new,
                    is_final,
                });
            }
        }
        while self.first_bucket().is_some_and(|first| first < phase.first_needed()) {
            self.buckets.0.pop_first();
        }
        if self.buckets.0.is_empty() {
            *self = Self::default();
        }
        Ok(())
    }

    fn rank_afresh(&self, window: i64, phase: Phase, keys: &Dictionary<K>) -> Result<Ranking<K>> {
        let base = self.base_for(window, phase);
        let mut counts = if base.is_some() { self.totals.clone() } else { vec![0; self.totals.len()] };
        for (sign, run) in self.buckets.between(base, window, phase) {
            for (id, count) in run.iter() {
                counts[id as usize] = add(counts[id as usize], sign * count)?;
            }
        }
        Ok(Ranking::of(&counts, keys, phase.k))
    }
}

/// Adds a run to a window's totals, or subtracts it, and says whether that touched its ranking.
fn shift<K: Key>(
    totals: &mut [i64],
    ranking: &mut Ranking<K>,
    sign: i64,
    run: &Run,
    keys: &Dictionary<K>,
    k: usize,
) -> Result<bool> {
    let mut outcome = Ok(());
    let changes = run.iter().map_while(|(id, count)| {
        let total = &mut totals[id as usize];
        let new = add(*total, sign * count).map_err(|error| outcome = Err(error)).ok()?;
        Some(Change { id, old: std::mem::replace(total, new), new })
    });
    let touched = ranking.update(changes, keys, k);
    outcome.map(|()| touched)
}

/// Only buckets with counts exist.
#[derive(Default)]
struct Buckets(BTreeMap<i64, Bucket>);

impl Buckets {
    /// The runs, each with a sign, that turn the counts of window `from`, or nothing, into those of `to`.
    fn between(&self, from: Option<i64>, to: i64, phase: Phase) -> impl Iterator<Item = (i64, &Run)> {
        phase.between(from, to).flat_map(move |(sign, range)| {
            self.0.range(range).flat_map(|(_, bucket)| bucket.runs()).map(move |run| (sign, &**run))
        })
    }
}
