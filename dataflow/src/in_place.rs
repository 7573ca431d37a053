//! Appends to a vector without a copy through the stack.

use std::mem::ManuallyDrop;

use crate::state::prefetch_for_writing;

/// A vector's memory may last have held rows that another core read, and it takes about this long to get it back.
const BYTES_AHEAD: usize = 1536;

/// Pushes what `build` returns, making room first.
///
/// `Vec::push` takes a finished value, which is parked on the stack in case growing panics. Copying
/// it from there reads with wide loads what was just written with narrow stores, and that stalls the
/// processor for longer than the rest of a typical row's work takes.
#[inline(always)]
pub fn push_in_place<T>(items: &mut Vec<T>, build: impl FnOnce() -> T) {
    // What it has captured would be parked likewise.
    let build = ManuallyDrop::new(build);
    items.reserve(1);
    if let Some(room) = items.spare_capacity_mut().get(BYTES_AHEAD / size_of::<T>().max(1)) {
        prefetch_for_writing(room);
    }
    let item = ManuallyDrop::into_inner(build)();
    if items.len() < items.capacity() {
        items.push(item);
    } else {
        // Unreachable after `reserve`. Saying so with a panic would bring the stack copy back.
        std::mem::forget(item);
    }
}
