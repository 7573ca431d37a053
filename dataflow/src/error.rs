//! Why a pipeline stops early.

use std::io;

/// The result of anything that can stop a pipeline.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a pipeline could not start, or stopped before the end of its input.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The pipeline or its settings are wrong. No data has moved.
    #[error("{0}")]
    Plan(String),
    /// The input as a whole is not what the pipeline reads.
    #[error("{0}")]
    Input(String),
    /// An input could not be read.
    #[error("cannot read {name}: {cause}")]
    Read {
        /// The input, as the user named it.
        name: String,
        /// What the system or the decompressor said.
        cause: io::Error,
    },
    /// An output could not be written.
    #[error("cannot write {name}: {cause}")]
    Write {
        /// The output, as the user named it.
        name: String,
        /// What the system said.
        cause: io::Error,
    },
    /// A connector failed in a way of its own.
    #[error(transparent)]
    Connector(Box<dyn std::error::Error + Send + Sync>),
    /// A server that a connector needs does not answer. Running again may help.
    #[error("{0}")]
    Unreachable(String),
    /// A sum left the range of 64-bit integers, or of a [`Decimal`](crate::Decimal).
    #[error(
        "a count or sum does not fit in 64 bits, or in the 38 digits of a decimal; look for a huge number, such as \
         a delta, in the input, or for a decimal with very many fraction digits"
    )]
    Overflow,
    /// A record was taken back that had never been emitted.
    #[error(
        "a retraction matches no record; a closure must give the same answer for the same record each time, \
         and a record must not hold a `HashSet`, whose order varies"
    )]
    UnmatchedRetraction,
    /// A value could not be stored or sent, or read back.
    #[error(
        "a value of type {of} cannot be stored or sent, and read back: {cause}. Its `Deserialize` must read \
         what its `Serialize` writes, and what earlier versions of it wrote"
    )]
    Encoding {
        /// The type's name.
        of: &'static str,
        /// What serde said.
        cause: String,
    },
    /// Stored state is unusable, or of another job.
    #[error("{0}")]
    State(String),
    /// A stored file fails its checksum, is truncated or is missing.
    #[error("{path} is damaged: {cause}. {remedy}")]
    Damaged {
        /// The file, below its location as the user gave it.
        path: String,
        /// What is wrong with it.
        cause: String,
        /// What to do, as a sentence.
        remedy: String,
    },
    /// A directory or a bucket cannot be read or written, as when a disk is full. Running again may help.
    #[error("{0}")]
    Storage(String),
    /// Another instance has taken the state over.
    #[error("another instance has taken over the state in {0}, so this one stops")]
    Fenced(String),
    /// The run was asked to stop, and took this checkpoint first.
    #[error("stopped at checkpoint {0}; the same command resumes from it")]
    Stopped(u64),
    /// The cluster could not be formed, or another process failed.
    #[error("{0}")]
    Cluster(String),
    /// A process of the cluster died, froze or was cut off. Running again resumes from the last checkpoint.
    #[error("lost {peer}: {cause}")]
    PeerLost {
        /// Its number and address.
        peer: String,
        /// How that showed.
        cause: String,
    },
    /// The worker threads could not be started.
    #[error("cannot start the workers: {0}")]
    Start(String),
    /// Code in an operator panicked.
    #[error("operator `{operator}` panicked: {message}")]
    Panic {
        /// The operator's name.
        operator: String,
        /// The panic's message.
        message: String,
    },
}

impl Error {
    /// A connector's own error, or a message.
    pub fn connector(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Connector(cause.into())
    }

    /// Whether the reader of an output went away, as `head` does.
    pub fn is_closed_pipe(&self) -> bool {
        matches!(self, Self::Write { cause, .. } if cause.kind() == io::ErrorKind::BrokenPipe)
    }
}
