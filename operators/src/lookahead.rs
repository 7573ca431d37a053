//! Looks rows up in an [`ExpiringMap`] without waiting for memory at each.

use tidewheel_dataflow::state::{ExpiringMap, PREFETCH_DISTANCE};
use tidewheel_dataflow::{Fingerprint, Row};

/// Keeps the rows without a key, and those for which `keep` is true, in any order.
#[inline(always)]
pub(crate) fn retain_by_key<T, V>(
    map: &mut ExpiringMap<V>,
    rows: &mut Vec<Row<T>>,
    key: impl Fn(&Row<T>) -> Option<Fingerprint>,
    mut keep: impl FnMut(&mut ExpiringMap<V>, Fingerprint, &mut Row<T>) -> bool,
) {
    let keys: Vec<_> = rows.iter().map(key).collect();
    keys.iter().take(PREFETCH_DISTANCE).flatten().for_each(|key| map.prefetch(*key));
    let mut dropped = Vec::new();
    for (at, (row, key)) in rows.iter_mut().zip(&keys).enumerate() {
        if let Some(Some(key)) = keys.get(at + PREFETCH_DISTANCE) {
            map.prefetch(*key);
        }
        if let Some(key) = key
            && !keep(map, *key, row)
        {
            dropped.push(at);
        }
    }
    // Few go, so the others stay where they are.
    dropped.into_iter().rev().for_each(|at| drop(rows.swap_remove(at)));
}
