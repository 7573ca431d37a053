//! Asks for memory before it is needed.
//!
//! State is larger than the cache, so nearly every lookup would wait for main memory. Asking some
//! rows ahead overlaps those waits.

use serde::Serialize;

use crate::canonical::{self, Destination};

/// How many rows ahead to ask: enough to cover a miss, too few to be evicted again.
pub const PREFETCH_DISTANCE: usize = 32;

/// Starts loading the cache lines of `value`. It changes nothing but timing.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // A value that is not aligned to a line may end in one more.
    for offset in (0..size_of::<T>())
        .step_by(64)
        .chain((align_of::<T>() < 64).then(|| size_of::<T>().saturating_sub(1)))
    {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        // SAFETY: the instruction is part of every x86-64 processor, and never faults.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast::<i8>().wrapping_add(offset)) }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Starts taking the cache lines at `room` from whichever core has them, so that writes to them need not wait.
#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
pub(crate) fn prefetch_for_writing<T>(room: &T) {
    #[cfg(target_arch = "x86_64")]
    for offset in (0..size_of::<T>()).step_by(64) {
        let address = std::ptr::from_ref(room).addr() + offset;
        // SAFETY: the instruction never faults, and the x86-64 processors that lack it pass over it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = room;
}

/// Starts loading the strings that `value` points to, which another core or an earlier tick wrote.
#[inline]
pub fn prefetch_strings<T: Serialize>(value: &T) {
    struct Cache;

    impl Destination for Cache {
        #[inline(always)]
        fn put(&mut self, _: &[u8]) {}

        #[inline(always)]
        fn put_string(&mut self, string: &[u8]) {
            string.first().into_iter().chain(string.last()).for_each(prefetch);
        }
    }

    if std::mem::needs_drop::<T>() {
        canonical::write(value, &mut Cache);
    }
}
