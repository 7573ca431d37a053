//! The links of a chain.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use super::ChainContext;
use crate::row::Segment;
use crate::{Result, Stamp};

/// One step of a chain.
pub(crate) trait Stage<T> {
    /// Takes rows whose stamp is not below the last frontier.
    fn push(&mut self, segment: Segment<T>) -> Result<()>;

    /// Learns that no more rows will come with a stamp below `frontier`. It may repeat.
    fn advance(&mut self, frontier: Stamp) -> Result<()>;

    /// In a [cut](super::cut), when it has all its input: gets ready, and saves itself and the stages
    /// after it. If it returns false, it is not ready, has saved nothing of its own, and is asked again.
    fn settle(&mut self) -> Result<bool>;

    /// Whether rows pushed to it have any effect.
    fn reads_rows(&self) -> bool {
        true
    }
}

/// One worker's end of a stream: the stages that read it.
pub(crate) struct Port<T>(Rc<RefCell<Readers<T>>>);

struct Readers<T> {
    stages: Vec<Box<dyn Stage<T>>>,
    /// How many of them have settled in this cut.
    settled: usize,
}

/// Settles those of `all` that have not, and says whether all now have. `settled` then starts over.
pub(super) fn settle_in_turn<S>(
    all: &mut [S],
    settled: &mut usize,
    settle: impl Fn(&mut S) -> Result<bool>,
) -> Result<bool> {
    while let Some(next) = all.get_mut(*settled) {
        if !settle(next)? {
            return Ok(false);
        }
        *settled += 1;
    }
    *settled = 0;
    Ok(true)
}

impl<T> Default for Port<T> {
    fn default() -> Self {
        Self(Rc::new(RefCell::new(Readers { stages: Vec::new(), settled: 0 })))
    }
}

impl<T> Clone for Port<T> {
    fn clone(&self) -> Self {
        Self(Rc::clone(&self.0))
    }
}

impl<T: Clone> Port<T> {
    pub fn attach(&self, stage: impl Stage<T> + 'static) {
        self.0.borrow_mut().stages.push(Box::new(stage));
    }

    pub fn is_read(&self) -> bool {
        self.0.borrow().stages.iter().any(|stage| stage.reads_rows())
    }

    pub fn push(&self, segment: Segment<T>) -> Result<()> {
        match self.0.borrow_mut().stages.split_last_mut() {
            Some((last, others)) if !segment.rows.is_empty() => {
                others.iter_mut().try_for_each(|stage| stage.push(segment.clone()))?;
                last.push(segment)
            }
            _ => Ok(()),
        }
    }

    pub fn advance(&self, frontier: Stamp) -> Result<()> {
        self.0.borrow_mut().stages.iter_mut().try_for_each(|stage| stage.advance(frontier))
    }

    pub fn settle(&self) -> Result<bool> {
        let Readers { stages, settled } = &mut *self.0.borrow_mut();
        settle_in_turn(stages, settled, |stage| stage.settle())
    }
}

/// A stage without state.
pub(crate) struct Transform<F, U> {
    pub change: Arc<F>,
    pub context: ChainContext,
    pub next: Port<U>,
}

impl<T, U: Clone, F: Fn(Segment<T>) -> Result<Segment<U>>> Stage<T> for Transform<F, U> {
    fn push(&mut self, segment: Segment<T>) -> Result<()> {
        self.next.push(self.context.run(|| (self.change)(segment))?)
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        self.next.advance(frontier)
    }

    fn settle(&mut self) -> Result<bool> {
        self.next.settle()
    }
}

/// Ends a stream that nothing reads, so that the stages before it still run to the end.
pub(super) struct Discard(pub Port<()>);

impl<T> Stage<T> for Discard {
    fn push(&mut self, _: Segment<T>) -> Result<()> {
        Ok(())
    }

    fn advance(&mut self, frontier: Stamp) -> Result<()> {
        self.0.advance(frontier)
    }

    fn settle(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn reads_rows(&self) -> bool {
        false
    }
}
