//! Keeps volumes few, and drops what is no longer kept.
//!
//! A volume is written again when half of it can go, or with seven neighbours of about its size. So
//! each revision is copied only a few times.

use std::ops::Range;

use tidewheel_dataflow::{EventTime, Result, Tick};
use tidewheel_operators::Completeness;

use super::Shelf;
use super::volume::{Draft, Index, Item, Volume, items_of};

const MERGED_VOLUMES: usize = 8;
const MERGED_BYTES: usize = 32 << 20;
/// No volume is looked at again for this many ticks.
const LEAST_REST: u32 = 8;

impl Shelf {
    /// When revisions that stand now could first be gone.
    pub(super) fn next_review(&self) -> EventTime {
        let rest = (0..LEAST_REST).fold(self.now().time(), |time, _| time + self.history.timing.refresh());
        rest + self.history.keeping.revisions
    }

    /// The volumes that are best written again as one.
    pub(super) fn untidy(&self) -> Option<Range<usize>> {
        let sizes: Vec<_> = self.volumes.iter().map(Volume::bytes).collect();
        let is_even = |sizes: &[usize]| {
            let total: usize = sizes.iter().sum();
            total <= MERGED_BYTES && sizes.iter().all(|size| *size <= total / 2)
        };
        let is_due = |volume: &Volume| volume.label.review < self.now().time();
        let mergeable =
            sizes.windows(MERGED_VOLUMES).position(is_even).map(|first| first..first + MERGED_VOLUMES);
        self.volumes.iter().position(is_due).map_or(mergeable, |first| {
            let fits = |last: &usize| {
                is_due(&self.volumes[*last]) && sizes[first..=*last].iter().sum::<usize>() <= MERGED_BYTES
            };
            Some(first..first + 1 + (first + 1..sizes.len()).take_while(fits).count())
        })
    }

    /// One volume with all that is still kept of some, unless that is nothing.
    pub(super) fn rewrite(&self, places: Range<usize>) -> Result<Option<Volume>> {
        let (mut draft, mut reviews, next_review) = (Draft::default(), Vec::new(), self.next_review());
        // They may be more than the cache holds.
        let mut indexes = vec![None; self.volumes.len()];
        for place in places {
            let volume = &self.volumes[place];
            let (index, bytes) = (volume.index(&self.history)?, volume.attachment.read()?);
            for (at, item) in index.iter().enumerate() {
                let next = match index.get(at + 1).filter(|next| next.board() == item.board()) {
                    Some(next) => Some(next.as_of),
                    None => self.first_after(place, item, &mut indexes)?,
                };
                let until = self.history.kept_until(item, next);
                if until >= self.now().time() || next.is_none() && item.window == self.newest(item.series) {
                    draft.copy(item, &bytes);
                    // The longer a reconciled revision has stood, the longer it is likely to.
                    let doubled = 2 * self.now().time().millis() - item.as_of.time().millis();
                    reviews.push(until.min(match item.completeness {
                        Completeness::Provisional if next.is_none() => next_review,
                        Completeness::Reconciled if next.is_none() => {
                            next_review.max(EventTime::from_millis(doubled))
                        }
                        _ => EventTime::MAX,
                    }));
                }
            }
        }
        reviews.sort_unstable();
        draft.finish(&self.history, reviews.get(reviews.len() / 2).copied().unwrap_or(next_review))
    }

    /// The tick of the first revision of an item's board in the volumes after `place`.
    fn first_after(&self, place: usize, item: &Item, indexes: &mut [Option<Index>]) -> Result<Option<Tick>> {
        let later = self.volumes.iter().zip(indexes).skip(place + 1);
        for (volume, index) in later.filter(|(volume, _)| volume.may_have(item.series, item.window.end)) {
            let index = match index {
                Some(index) => index,
                None => index.insert(volume.index(&self.history)?),
            };
            if let Some(next) = items_of(index, |other| other.board().cmp(&item.board())).first() {
                return Ok(Some(next.as_of));
            }
        }
        Ok(None)
    }
}
