//! Redis, PostgreSQL and ClickHouse as sinks.
//!
//! | store | sink | takes |
//! | --- | --- | --- |
//! | [`Redis`] | [`Redis::mirror`] | upserts, of which it keeps the current ones as keys |
//! | [`Postgres`] | [`Postgres::sink`] | records that each become rows of [`Table`]s, in one transaction |
//! | [`ClickHouse`] | [`ClickHouse::write_sums`] | any stream, revised ones too, whose weights it adds up in [`Sums`] |
//!
//! With checkpoints they write only what is committed, and a repeat after a crash changes nothing. A server that
//! is wrong at the start fails the run. One that goes down later is tried again until it is back, and only the
//! end of a run waits for it.

mod clickhouse;
mod clickhouse_sql;
mod line;
mod postgres;
mod postgres_connection;
mod redis;
mod redis_keys;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Error, Result};

pub use self::clickhouse::ClickHouse;
pub use self::clickhouse_sql::Sums;
pub use self::line::Line;
pub use self::postgres::{Postgres, PostgresSink, Rows, Table};
pub use self::redis::{Mirror, Redis};
pub use self::redis_keys::RedisValue;
use crate::clients::{choose_tls_provider, explained, name_of, parse_url};

const LONGEST_NAME: usize = 32;

/// The job that writes to a store. A store remembers it, and refuses any other under the same name.
#[derive(Clone, Debug)]
pub struct Owner {
    id: String,
    name: Option<String>,
}

impl Owner {
    /// `id` is any text that stays the same for one job, and differs from that of all others.
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), name: None }
    }

    /// Puts `NAME:` before its keys and `NAME_` before its tables.
    pub fn named(self, name: &str) -> Result<Self> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        match is_plain && (1..=LONGEST_NAME).contains(&name.len()) {
            true => Ok(Self { name: Some(name.into()), ..self }),
            false => {
                Err(Error::Plan(format!("a job's name has 1 to {LONGEST_NAME} letters, digits, `_` and `-`")))
            }
        }
    }

    fn prefixed(&self, separator: char, name: &str) -> String {
        self.name.as_ref().map_or_else(|| name.into(), |prefix| format!("{prefix}{separator}{name}"))
    }

    /// Fails if the store says that another job has written `subject`.
    fn check(&self, subject: &str, found: Option<&str>) -> Result<()> {
        match found.is_some_and(|found| found != self.id) {
            true => Err(Error::State(format!(
                "another job has written {subject} there. Give this one a name of its own, as with --name, or \
                 delete what that one wrote, as docs/stores.md says"
            ))),
            false => Ok(()),
        }
    }
}

/// The notes of a destination that needs none.
#[derive(Clone, Default, Serialize, Deserialize)]
struct NoNotes {}

fn unescaped(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}
