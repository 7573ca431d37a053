//! A streaming dataflow engine on timely and differential-dataflow.
//!
//! ```
//! use tidewheel::prelude::*;
//!
//! let pipeline = Pipeline::new(Span::seconds(1));
//! let counts = pipeline
//!     .read(in_memory([vec![("home".to_owned(), 5), ("home".to_owned(), 42)]]))
//!     .event_time(|(_, second)| EventTime::from_seconds(*second), Watermarks::out_of_order(Span::seconds(10)))
//!     .fail_on_rejects()
//!     .key_by(|(page, _)| page.clone())
//!     .window(Windows::tumbling(Span::minutes(1)))
//!     .count()
//!     .collect();
//! pipeline.run(2)?;
//! assert_eq!(counts.take()[0].value, 2);
//! # Ok::<(), Error>(())
//! ```
//!
//! | to | see |
//! | --- | --- |
//! | make a program | [`main`] |
//! | read and write | [`Pipeline::read`], [`connectors::files`], [`Stream::write`] |
//! | map, filter, split and merge | [`Stream`] |
//! | window, aggregate, join, or keep state | [`operators::KeyedStream`], [`operators::Aggregations`] |
//! | write a connector | [`source::Source`], [`Sink`], [`connectors::Format`] |
//! | test | [`testing`] |

pub mod job;

pub use job::{Job, main, main_with_flags};
pub use tidewheel_connectors as connectors;
pub use tidewheel_dataflow::*;
pub use tidewheel_leaderboard as leaderboard;
pub use tidewheel_operators as operators;

// Batches are allocated on one worker and freed on another, which the system allocator does slowly.
#[cfg(feature = "mimalloc")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// All that most pipelines need.
pub mod prelude {
    pub use std::process::ExitCode;

    pub use jiff::tz::TimeZone;

    pub use crate::connectors::files;
    pub use crate::operators::{
        Aggregate, Aggregations, CalendarUnit, Context, KeyBy, Keyed, KeyedProcess, Rank, Settled, TopK,
        Window, Windowed, Windows,
    };
    pub use crate::source::{Watermarks, in_memory};
    pub use crate::{Change, Decimal, Error, EventTime, Pipeline, Result, Sink, Span, Stream, Upsert};
}
