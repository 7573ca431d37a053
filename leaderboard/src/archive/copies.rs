//! Finds which archived records may be copies of each other, by reading little more than their ids.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashSet;
use parking_lot::Mutex;
use tidewheel_connectors::archive::{File, Stretches};
use tidewheel_dataflow::state::{PREFETCH_DISTANCE, prefetch};
use tidewheel_dataflow::{EventTime, Fingerprint, Result, Span};

use super::views::{LEADING, Leading};

/// Copies are matched within this of each other.
pub(super) const COPIES_WITHIN: Span = Span::days(1);
/// With this many in a word, a filter takes about one id in a hundred for another.
const IDS_PER_WORD: u64 = 4;
const MOST_WORDS: u64 = 1 << 26;
/// Beyond this many late records, all panes near them are counted again.
const MOST_SUSPECTS: usize = 1 << 23;

#[inline]
fn hash_of(id: Fingerprint) -> u64 {
    u128::from_le_bytes(id.to_array()) as u64
}

/// A record that has an id.
struct Sighting {
    time: EventTime,
    hash: u64,
    is_suspect: bool,
}

/// Shows `visit` the records at `times`, some at a time, on several threads.
fn scan(files: &[File], times: &Stretches, threads: usize, visit: impl Fn(&[Sighting]) + Sync) -> Result<()> {
    let unread = Mutex::new(File::meeting(files, times));
    let read = |file: File| {
        file.row_groups(times)?.into_iter().try_for_each(|group| {
            group.fetch(LEADING)?.read(LEADING, |batch| {
                let columns = Leading::of(batch)?;
                let sighting = |row| {
                    let (time, is_suspect) = (columns.time(row), columns.is_suspect(row));
                    let id = columns.id(row).filter(|_| times.contains(time))?;
                    Some(Sighting { time, hash: hash_of(Fingerprint::of(id.as_bytes())), is_suspect })
                };
                visit(&Vec::from_iter(columns.rows().filter_map(sighting)));
                Some(())
            })
        })
    };
    let work = || std::iter::from_fn(|| unread.lock().pop()).try_for_each(read);
    std::thread::scope(|scope| {
        let all = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        all.into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}

/// A Bloom filter that has all of an id's bits in one word. So of two threads that add an id, one sees the other.
pub(super) struct Filter(Vec<AtomicU64>);

impl Filter {
    fn for_ids(count: u64) -> Self {
        Self((0..(count / IDS_PER_WORD).clamp(1, MOST_WORDS)).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    fn place(&self, hash: u64) -> (&AtomicU64, u64) {
        let bits = (0..5).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63));
        (&self.0[((u128::from(hash) * self.0.len() as u128) >> 64) as usize], bits)
    }

    /// Says whether it may have had the id.
    #[inline]
    fn add(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        word.fetch_or(bits, Relaxed) & bits == bits
    }

    #[inline]
    fn has(&self, hash: u64) -> bool {
        let (word, bits) = self.place(hash);
        word.load(Relaxed) & bits == bits
    }

    /// Each row's id, if it may have that. The lookups overlap only in a loop of their own.
    pub fn among(&self, columns: &Leading<'_>) -> Vec<Option<Fingerprint>> {
        let mut ids = Vec::from_iter(
            columns.rows().map(|row| columns.id(row).map(|id| Fingerprint::of(id.as_bytes()))),
        );
        for at in 0..ids.len() {
            ids.get(at + PREFETCH_DISTANCE)
                .copied()
                .flatten()
                .inspect(|ahead| prefetch(self.place(hash_of(*ahead)).0));
            ids[at].take_if(|id| !self.has(hash_of(*id)));
        }
        ids
    }
}

/// Filters for `own` ids, and for those of them that come again. Both are asked about `all`, which may be thousands
/// of times as many. At their geometric mean, mistakes still stay a small share of `own`.
fn filters(own: u64, all: u64) -> (Filter, Filter) {
    let ids = (u128::from(own) * u128::from(all)).isqrt() as u64;
    (Filter::for_ids(ids), Filter::for_ids(ids / 8))
}

/// The ids at `times` that come again, there or nearby, and a few others. A recount need remember only these.
pub(super) fn repeated(files: &[File], times: &Stretches, threads: usize) -> Result<Filter> {
    let rows = |times: &Stretches| File::meeting(files, times).iter().map(|file| file.rows).sum();
    let (seen, again) = filters(rows(times), rows(&times.widened(COPIES_WITHIN)));
    scan(files, times, threads, |some| {
        for (at, Sighting { hash, .. }) in some.iter().enumerate() {
            some.get(at + PREFETCH_DISTANCE).inspect(|ahead| prefetch(seen.place(ahead.hash).0));
            if seen.add(*hash) {
                again.add(*hash);
            }
        }
    })?;
    scan(files, &times.widened(COPIES_WITHIN).without(times), threads, |some| {
        some.iter().filter(|it| seen.has(it.hash)).for_each(|it| _ = again.add(it.hash));
    })?;
    Ok(again)
}

/// The `touched` panes, and those that have a copy of a late record or a correction in them.
pub(super) fn with_copies(
    files: &[File],
    touched: &Stretches,
    (refresh, threads): (Span, usize),
) -> Result<Stretches> {
    let around = touched.widened(COPIES_WITHIN).without(touched).intersection(&File::times(files));
    if around.is_empty() {
        return Ok(touched.clone());
    }
    let (suspects, panes) = (Mutex::new(HashSet::new()), Mutex::new(BTreeSet::new()));
    scan(files, touched, threads, |some| {
        let mut suspects = suspects.lock();
        if suspects.len() <= MOST_SUSPECTS {
            suspects.extend(some.iter().filter(|it| it.is_suspect).map(|it| it.hash));
        }
    })?;
    let suspects = suspects.into_inner();
    if suspects.len() > MOST_SUSPECTS {
        return Ok(around.union(touched));
    } else if !suspects.is_empty() {
        scan(files, &around, threads, |some| {
            let found = Vec::from_iter(
                some.iter().filter(|it| suspects.contains(&it.hash)).map(|it| it.time.floor(refresh)),
            );
            panes.lock().extend(found);
        })?;
    }
    Ok(Stretches::around(panes.into_inner(), refresh).union(touched))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn few_ids_are_taken_for_copies_however_many_are_nearby() {
        let (own, hash) = (2_000, |id: u64| hash_of(Fingerprint::of(&id.to_le_bytes())));
        for all in [own, 20 * own, 1_000 * own] {
            let (seen, again) = filters(own, all);
            for id in 0..all {
                let is_known = if id < own { seen.add(hash(id)) } else { seen.has(hash(id)) };
                if is_known {
                    again.add(hash(id));
                }
            }
            let mistaken = (0..all).filter(|id| again.has(hash(*id))).count() as u64;
            assert!(mistaken < own / 20, "{mistaken} of {all}");
        }
    }
}
