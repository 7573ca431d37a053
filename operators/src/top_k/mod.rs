//! The exact top K keys of each window and group.
//!
//! All counts of a key meet at the worker that owns it, so the best K overall are among the best K
//! of each owner. Owners publish those shortlists as a differential collection, and a `reduce`
//! merges them. A late record or a retraction replaces a shortlist, and the revision is whatever
//! the `reduce` then emits.

mod bucket;
mod dictionary;
mod entries;
mod group;
mod owner;
mod phase;
mod ranking;
mod restoring;
mod saving;
mod track;

use std::marker::PhantomData;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::differential_dataflow::AsCollection;
use tidewheel_dataflow::timely::dataflow::operators::vec::{Filter, Map};
use tidewheel_dataflow::wire::Packed;
use tidewheel_dataflow::{Changes, KeyGroup, Stream, Updates};

pub use entries::{Accuracy, Entries, Entry};
use owner::Owner;
pub(crate) use phase::{Phase, Timetable};

use crate::{Key, Window, Windows};

/// What to rank.
#[derive(Clone, Debug)]
pub struct TopK {
    /// How many keys a board has at most.
    pub k: usize,
    /// The series of windows. They share one dictionary of keys.
    pub series: Vec<Windows>,
    /// Whether to publish a board at each tick that changes it, or only when its window closes.
    pub provisional: bool,
}

/// One window of one series, in one group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Board<G> {
    /// An index into [`TopK::series`].
    pub series: usize,
    /// The window.
    pub window: Window,
    /// The group.
    pub group: G,
}

/// The state of a board. The next state retracts it, unless it is final.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ranked<G, K: Ord> {
    /// The window and group.
    pub board: Board<G>,
    /// Whether the window has closed.
    pub is_final: bool,
    /// The keys with a count above zero, best first.
    pub entries: Entries<K>,
}

/// Adds [`top_k`](Rank::top_k) to streams of (key, attributes).
pub trait Rank<K: Key, A> {
    /// Ranks keys by their number of rows, in each window and in each of the `groups` that a row's
    /// attributes put it in.
    ///
    /// A row counts from the later of its arrival tick and the end of its pane. A window is first looked at one tick after the one before it ends, and is final at its end
    /// plus the stream's lateness. A series stops at its first window that holds the latest record.
    ///
    /// A row in a closed pane, as from an [`Inlet`](tidewheel_dataflow::Inlet), counts in the windows that are still open.
    ///
    /// A tick costs only what changed in it, however long the windows are.
    ///
    /// ```
    /// # use tidewheel::{prelude::*, testing::results};
    /// let top = TopK { k: 2, series: vec![Windows::tumbling(Span::hours(1))], provisional: false };
    /// let boards = results("banana".chars().map(|letter| (0, (letter, ()))), |letters| letters.top_k(top, |()| [()]));
    /// assert_eq!(boards[0].entries.iter().map(|entry| (entry.key, entry.count)).collect::<Vec<_>>(), [('a', 3), ('n', 2)]);
    /// ```
    fn top_k<G: Key, Groups: IntoIterator<Item = G>>(
        self,
        top: TopK,
        groups: impl Fn(&A) -> Groups + Send + Sync + 'static,
    ) -> Stream<Ranked<G, K>>;
}

impl<K: Key, A: Key> Rank<K, A> for Stream<(K, A)> {
    fn top_k<G: Key, Groups: IntoIterator<Item = G>>(
        self,
        top: TopK,
        groups: impl Fn(&A) -> Groups + Send + Sync + 'static,
    ) -> Stream<Ranked<G, K>> {
        let (k, updates) = (top.k, Updates::net_if(top.provisional));
        self.operator("top_k", |counts| {
            let timetable = Timetable::of(&counts, "top_k", top);
            let warm_up = timetable.create_warm_up();
            let owner = Owner { timetable, era: counts.era(), groups, cells: PhantomData };
            let shortlists = counts
                .exchange(|(key, _)| Some(KeyGroup::of(key)))
                .apply("owner", owner)
                .with_warm_up(warm_up)
                .in_time();
            shortlists.differential_in_time(move |shortlists| merge(shortlists, k)).with_updates(updates)
        })
    }
}

fn merge<G: Key, K: Key>(shortlists: Changes<'_, Ranked<G, K>>, k: usize) -> Changes<'_, Ranked<G, K>> {
    // A final shortlist leaves the arrangement right after it has had its effect.
    let arriving = shortlists.inner.flat_map(|((Ranked { board, is_final, entries }, time), stamp, diff)| {
        let shortlist = ((Packed(board), time), (is_final, Packed(entries)));
        let leaving = is_final.then(|| (shortlist.clone(), stamp.after_results(), -diff));
        [(shortlist, stamp, diff)].into_iter().chain(leaving)
    });
    arriving
        .as_collection()
        .reduce_named("merge shortlists", move |_, shortlists, board| {
            let entries = match shortlists {
                [((_, Packed(only)), _)] => only.clone(),
                _ => shortlists
                    .iter()
                    .map(|((_, Packed(entries)), _)| entries.iter())
                    .kmerge()
                    .take(k)
                    .cloned()
                    .collect(),
            };
            board.push(((shortlists.iter().all(|((is_final, _), _)| *is_final), entries), 1));
        })
        .map(|((Packed(board), time), (is_final, entries))| (Ranked { board, is_final, entries }, time))
        .inner
        .filter(|((ranked, _), _, diff)| *diff > 0 || !ranked.is_final)
        .as_collection()
}
