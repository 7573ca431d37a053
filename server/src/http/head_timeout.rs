//! Limits the time that the head of a request may take, apart from the idle time before it.
//!
//! hyper has one timeout for both, and the idle time must be long enough for load balancers.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

/// What a connection is waiting for.
#[derive(Clone, Copy)]
pub enum Phase {
    /// The rest of a head, which began at this time.
    Head(Instant),
    /// A handler.
    Request,
    /// The first byte of the next request.
    Idle,
}

pub struct HeadTimeout<R> {
    reader: R,
    timeout: Duration,
    phase: Arc<Mutex<Phase>>,
    timer: Pin<Box<Sleep>>,
}

impl<R> HeadTimeout<R> {
    /// The caller sets the phase to `Request` when a handler starts, and to `Idle` when it returns.
    pub fn new(reader: R, timeout: Duration) -> (Self, Arc<Mutex<Phase>>) {
        let (now, phase) = (Instant::now(), Arc::new(Mutex::new(Phase::Head(Instant::now()))));
        (
            Self { reader, timeout, phase: Arc::clone(&phase), timer: Box::pin(sleep_until(now + timeout)) },
            phase,
        )
    }
}

impl<R: AsyncRead + Unpin> AsyncRead for HeadTimeout<R> {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { reader, timeout, phase, timer } = self.get_mut();
        let (outcome, mut phase) = (Pin::new(reader).poll_read(context, buffer), phase.lock());
        match (&outcome, *phase) {
            (Poll::Ready(_), Phase::Idle) => *phase = Phase::Head(Instant::now()),
            (Poll::Pending, Phase::Head(started)) => {
                timer.as_mut().reset(started + *timeout);
                return timer.as_mut().poll(context).map(|()| Err(io::ErrorKind::TimedOut.into()));
            }
            _ => {}
        }
        outcome
    }
}
