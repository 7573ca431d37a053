//! Partitions that are made of others.

use std::ops::Range;
use std::task::{Poll, Waker, ready};

use super::{Chunk, Decoded, Partition};
use crate::{Bookmark, EventTime, Result};

/// One of two kinds of finite partition, or of chunk, so that a source can have both. Both are
/// [timed by their records](Partition::IS_TIMED_BY_RECORDS), or neither is.
pub enum Either<A, B> {
    /// One kind.
    First(A),
    /// The other.
    Second(B),
}

macro_rules! either {
    ($either:expr, $it:ident => $use:expr) => {
        match $either {
            Either::First($it) => $use,
            Either::Second($it) => $use,
        }
    };
}

impl<A: Partition, B> Partition for Either<A, B>
where
    B: Partition<Chunk: Chunk<Record = <A::Chunk as Chunk>::Record>>,
{
    type Chunk = Either<A::Chunk, B::Chunk>;
    const IS_TIMED_BY_RECORDS: bool = {
        assert!(
            A::IS_TIMED_BY_RECORDS == B::IS_TIMED_BY_RECORDS,
            "only one kind is timed by its records; read them as two sources"
        );
        A::IS_TIMED_BY_RECORDS
    };

    fn name(&self) -> Option<String> {
        either!(self, it => it.name())
    }

    fn identity(&self) -> Option<String> {
        either!(self, it => it.identity())
    }

    fn is_local(&self) -> bool {
        either!(self, it => it.is_local())
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        either!(self, it => it.bookmark())
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        either!(self, it => it.resume(from))
    }

    fn was_read_to(&mut self, end: Bookmark) -> Result<()> {
        either!(self, it => it.was_read_to(end))
    }

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Self::Chunk>>> {
        Poll::Ready(Ok(match self {
            Self::First(first) => ready!(first.read(waker))?.map(Either::First),
            Self::Second(second) => ready!(second.read(waker))?.map(Either::Second),
        }))
    }
}

impl<A: Chunk, B: Chunk<Record = A::Record>> Chunk for Either<A, B> {
    type Record = A::Record;

    fn decode(&self) -> Decoded<A::Record> {
        either!(self, it => it.decode())
    }

    fn try_decode(&self) -> Result<Decoded<A::Record>> {
        either!(self, it => it.try_decode())
    }

    fn raw(&self, extent: Range<u32>) -> String {
        either!(self, it => it.raw(extent))
    }
}

/// A finite partition whose records all arrive at one watermark, whatever their times.
pub struct AllAtOnce<P> {
    partition: P,
    /// Until it has been given out.
    watermark: Option<EventTime>,
}

impl<P> AllAtOnce<P> {
    /// Without a watermark, they arrive before all ticks, so that none is late.
    pub fn new(partition: P, watermark: Option<EventTime>) -> Self {
        Self { partition, watermark }
    }
}

/// A chunk with no records.
pub struct Watermark<R>(EventTime, std::marker::PhantomData<fn() -> R>);

impl<R: Send + 'static> Chunk for Watermark<R> {
    type Record = R;

    fn decode(&self) -> Decoded<R> {
        Decoded { records: Vec::new(), positions: 0, watermark: Some(self.0) }
    }

    fn raw(&self, _: Range<u32>) -> String {
        String::new()
    }
}

impl<P: Partition> Partition for AllAtOnce<P> {
    type Chunk = Either<P::Chunk, Watermark<<P::Chunk as Chunk>::Record>>;
    const IS_TIMED_BY_RECORDS: bool = false;

    fn name(&self) -> Option<String> {
        self.partition.name()
    }

    fn identity(&self) -> Option<String> {
        self.partition.identity()
    }

    fn is_local(&self) -> bool {
        self.partition.is_local()
    }

    fn bookmark(&self) -> Result<Option<Bookmark>> {
        self.partition.bookmark()
    }

    fn resume(&mut self, from: Option<Bookmark>) -> Result<()> {
        self.partition.resume(from)
    }

    fn was_read_to(&mut self, end: Bookmark) -> Result<()> {
        self.partition.was_read_to(end)
    }

    fn read(&mut self, waker: &Waker) -> Poll<Result<Option<Self::Chunk>>> {
        Poll::Ready(Ok(match self.watermark.take() {
            Some(watermark) => Some(Either::Second(Watermark(watermark, Default::default()))),
            None => ready!(self.partition.read(waker))?.map(Either::First),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Records;

    /// Keeps where it was read to.
    struct Empty(Option<Bookmark>);

    impl Partition for Empty {
        type Chunk = Records<u8>;

        fn was_read_to(&mut self, end: Bookmark) -> Result<()> {
            self.0 = Some(end);
            Ok(())
        }

        fn read(&mut self, _: &Waker) -> Poll<Result<Option<Self::Chunk>>> {
            Poll::Ready(Ok(None))
        }
    }

    #[test]
    fn a_partitions_timing_and_its_end_pass_through() {
        type Untimed = Either<AllAtOnce<Empty>, AllAtOnce<Empty>>;
        assert_eq!(
            [Either::<Empty, Empty>::IS_TIMED_BY_RECORDS, Untimed::IS_TIMED_BY_RECORDS],
            [true, false]
        );
        let mut both = Untimed::Second(AllAtOnce::new(Empty(None), None));
        both.was_read_to(Bookmark::new(&7).unwrap()).unwrap();
        assert_eq!(either!(both, it => it.partition.0).unwrap().read::<u8>().unwrap(), 7);
    }
}
