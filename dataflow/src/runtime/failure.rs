//! The first error of a run, which stops every thread of it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::Error;

#[derive(Clone, Default)]
pub(crate) struct Failure(Arc<(AtomicBool, Mutex<Option<Error>>)>);

impl Failure {
    pub fn set(&self, error: Error) {
        let mut first = self.0.1.lock();
        if !self.0.0.swap(true, Ordering::AcqRel) {
            *first = Some(error);
        }
    }

    pub fn has_happened(&self) -> bool {
        self.0.0.load(Ordering::Acquire)
    }

    pub fn take(&self) -> Option<Error> {
        self.0.1.lock().take()
    }
}
