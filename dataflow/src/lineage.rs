//! The graph of a plan's streams: which sources and operator states each one derives from.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::runtime::PortId;
use crate::{EventTime, Span};

/// Maps the time from which an operator's input is complete to the time from which its output is.
pub(crate) type WarmUp = Arc<dyn Fn(EventTime) -> EventTime + Send + Sync>;

/// One stream of a plan. Its inputs always have lower port numbers.
#[derive(Clone, Default)]
pub(crate) struct StreamLineage {
    pub inputs: Vec<PortId>,
    /// The checkpoint parts of the sources upstream.
    pub sources: BTreeSet<usize>,
    pub producer: Producer,
}

/// What emits a stream.
#[derive(Clone, Default)]
pub(crate) enum Producer {
    /// A step that keeps nothing from one tick to the next.
    #[default]
    Stateless,
    /// The source with this checkpoint part.
    Source(usize),
    Stateful(StatefulProducer),
}

/// A step whose results depend on the rows of earlier ticks.
#[derive(Clone)]
pub(crate) struct StatefulProducer {
    /// Its checkpoint part.
    pub part: usize,
    pub input: OperatorInput,
    /// See [`Stream::with_lookback`](crate::Stream::with_lookback).
    pub lookback: Span,
    /// See [`Stream::with_warm_up`](crate::Stream::with_warm_up).
    pub warm_up: Option<WarmUp>,
}

/// The input of a stateful step, before any pre-aggregation within the same operator.
#[derive(Clone, Copy)]
pub(crate) struct OperatorInput {
    /// The output port of the step that reads it.
    pub reader: PortId,
    pub is_revised: bool,
    pub has_event_time: bool,
}
