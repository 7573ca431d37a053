//! A hash index whose lookups touch one cache line, which can be prefetched.
//!
//! It maps 32-bit hashes to places in an array that the caller keeps. Places below a rising bound
//! count as free, so the oldest entries are removed at no cost. An entry goes into the first line,
//! from its own on, that has a free slot, and marks each full line that it passes with its place. A
//! lookup goes on to the next line only while that mark is not below the bound.

use wide::i32x8;

use super::prefetch;

const SLOTS: usize = 7;
const SLOT_BITS: u32 = (1 << SLOTS) - 1;
/// The index grows at this many entries per line, where one line in ten is full.
const MOST_PER_LINE: usize = 4;

#[derive(Clone, Copy)]
#[repr(align(64))]
struct Line {
    hashes: [i32; SLOTS + 1],
    /// The last one is the mark: the highest place that passed this line because it was full.
    places: [i32; SLOTS + 1],
}

impl Line {
    const EMPTY: Self = Self { hashes: [0; SLOTS + 1], places: [-1; SLOTS + 1] };

    #[inline(always)]
    fn free(&self, first: i32) -> u32 {
        i32x8::from_array(self.places).simd_lt(i32x8::splat(first)).to_bitmask()
    }

    #[inline(always)]
    fn matching(&self, hash: u32) -> u32 {
        i32x8::from_array(self.hashes).simd_eq(i32x8::splat(hash as i32)).to_bitmask() & SLOT_BITS
    }
}

/// Finds places in an array by the hash of what is there.
pub struct Index {
    lines: Vec<Line>,
    len: usize,
    first: i32,
    removed: usize,
}

impl Default for Index {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl Index {
    /// Places must be below this.
    pub const PLACE_LIMIT: usize = i32::MAX as usize;

    /// An empty index that need not grow to hold `entries`.
    pub fn with_capacity(entries: usize) -> Self {
        Self { lines: vec![Line::EMPTY; entries / MOST_PER_LINE + 1], len: 0, first: 0, removed: 0 }
    }

    /// How many bytes it takes.
    pub fn footprint(&self) -> usize {
        size_of_val(&self.lines[..])
    }

    #[inline(always)]
    fn home(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.lines.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, line: usize) -> usize {
        if line + 1 == self.lines.len() { 0 } else { line + 1 }
    }

    /// Prepares for a lookup or an insertion of `hash`.
    #[inline(always)]
    pub fn prefetch(&self, hash: u32) {
        prefetch(&self.lines[self.home(hash)]);
    }

    /// Where the entry with `hash` probably is, if there is one; some other place if not. For prefetching.
    #[inline(always)]
    pub fn guess(&self, hash: u32) -> usize {
        let line = &self.lines[self.home(hash)];
        line.places[line.matching(hash).trailing_zeros() as usize % (SLOTS + 1)] as usize
    }

    /// A place with this hash for which `is_wanted` holds.
    #[inline(always)]
    pub fn find(&self, hash: u32, mut is_wanted: impl FnMut(usize) -> bool) -> Option<usize> {
        let mut at = self.home(hash);
        for _ in 0..self.lines.len() {
            let line = &self.lines[at];
            let free = line.free(self.first);
            let mut candidates = line.matching(hash) & !free;
            while candidates != 0 {
                let place = line.places[candidates.trailing_zeros() as usize] as usize;
                if is_wanted(place) {
                    return Some(place);
                }
                candidates &= candidates - 1;
            }
            if free >> SLOTS != 0 {
                break;
            }
            at = self.after(at);
        }
        None
    }

    /// Adds a place that is not in the index.
    #[inline(always)]
    pub fn insert(&mut self, hash: u32, place: usize) {
        if self.len == self.lines.len() * MOST_PER_LINE {
            self.rebuild(self.len * 2, |_| true);
        }
        self.put(hash, i32::try_from(place).expect("a worker's state has fewer than 2^31 entries"));
    }

    #[inline(always)]
    fn put(&mut self, hash: u32, place: i32) {
        let mut at = self.home(hash);
        self.len += 1;
        loop {
            let line = &mut self.lines[at];
            let free = line.free(self.first) & SLOT_BITS;
            if free != 0 {
                let slot = free.trailing_zeros() as usize;
                return (line.hashes[slot], line.places[slot]) = (hash as i32, place);
            }
            line.places[SLOTS] = place.max(line.places[SLOTS]);
            at = self.after(at);
        }
    }

    /// Removes a place that was inserted with `hash`.
    pub fn remove(&mut self, hash: u32, place: usize) {
        let mut at = self.home(hash);
        let slot = loop {
            match self.lines[at].places[..SLOTS].iter().position(|held| *held as usize == place) {
                Some(slot) => break slot,
                None => at = self.after(at),
            }
        };
        self.lines[at].places[slot] = -1;
        (self.len, self.removed) = (self.len - 1, self.removed + 1);
        // Marks outlive the entries that made them, and would in time make every lookup a long one.
        if self.removed > self.lines.len() * MOST_PER_LINE {
            self.rebuild(self.len * 2, |_| true);
        }
    }

    /// Removes the `count` lowest places. Only for an index whose places are consecutive.
    pub fn remove_lowest(&mut self, count: usize) {
        self.first += count as i32;
        self.len -= count;
    }

    /// Removes the places that `keep` refuses.
    pub fn retain(&mut self, keep: impl FnMut(usize) -> bool) {
        self.rebuild(self.len + self.len / 4, keep);
    }

    /// Builds the index anew, with room for `entries`, from the places to `keep`.
    #[cold]
    fn rebuild(&mut self, entries: usize, mut keep: impl FnMut(usize) -> bool) {
        let old = std::mem::replace(self, Self { first: self.first, ..Self::with_capacity(entries) });
        // Lines are in order of hash, so this writes memory in order too.
        for line in &old.lines {
            for (hash, place) in line.hashes.into_iter().zip(line.places).take(SLOTS) {
                if place >= old.first && keep(place as usize) {
                    self.put(hash as u32, place);
                }
            }
        }
    }
}
