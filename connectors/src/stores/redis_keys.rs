//! Brings the keys on a Redis server in line with a mirror's values.
//!
//! Two more keys say which job writes them, and which they are. After any failure, or if the first is gone, all are
//! written again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use redis::{Connection, Pipeline, RedisError, cmd, pipe};
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{Data, Error, Result};

use super::{NoNotes, Redis};
use crate::delivery::Destination;

const PATIENCE: Duration = Duration::from_secs(10);
/// How many values make a transaction, which holds up all other clients of the server.
const TRANSACTION_VALUES: usize = 32;
/// Keys that have not changed are renewed at most this often.
const RENEWAL: Duration = Duration::from_secs(1);

/// What a key holds.
#[derive(Clone, Debug, PartialEq)]
pub enum RedisValue {
    /// A string.
    Text(String),
    /// A sorted set of members, each beside its score. Redis has no empty ones.
    SortedSet(Vec<(String, f64)>),
}

pub(super) type Values<K, T> = Arc<BTreeMap<K, Arc<T>>>;
pub(super) type Render<K, T> = Box<dyn Fn(&K, &T) -> Vec<(String, RedisValue)> + Send>;

pub(super) struct Keys<K, T> {
    redis: Redis,
    subject: String,
    life: Option<Duration>,
    render: Render<K, T>,
    /// What the server should have, once that is known.
    wanted: Option<Values<K, T>>,
    session: Option<Session<K, T>>,
}

struct Session<K, T> {
    connection: Connection,
    /// Each value that the server has, beside its keys.
    written: BTreeMap<K, (Arc<T>, Vec<String>)>,
    /// Whether it has no others.
    is_swept: bool,
    renewed: Instant,
}

fn failure(error: RedisError) -> Error {
    let is_outage = error.is_io_error() || error.code() == Some("LOADING");
    (if is_outage { Error::Unreachable } else { Error::State })(error.to_string())
}

impl<K: Data + Ord, T: Data> Keys<K, T> {
    pub fn new(redis: Redis, subject: &str, life: Option<Duration>, render: Render<K, T>) -> Self {
        Self { redis, subject: subject.into(), life, render, wanted: None, session: None }
    }

    fn own_key(&self, name: &str) -> String {
        self.redis.owner.prefixed(':', &format!("tidewheel:{}:{name}", self.subject))
    }

    /// Takes the session, in which nothing counts as written if the server has forgotten this job.
    fn session(&mut self) -> Result<Session<K, T>> {
        let connect = || {
            let connection = self.redis.client.get_connection_with_timeout(PATIENCE)?;
            connection.set_read_timeout(Some(PATIENCE)).and(connection.set_write_timeout(Some(PATIENCE)))?;
            Ok(Session { connection, written: BTreeMap::new(), is_swept: false, renewed: Instant::now() })
        };
        let mut session = self.session.take().map_or_else(connect, Ok).map_err(failure)?;
        let (job, mut commands) = (self.own_key("job"), pipe());
        commands.atomic().get(&job);
        if self.wanted.as_ref().is_some_and(|wanted| !wanted.is_empty()) {
            commands.set_nx(&job, &self.redis.owner.id).ignore();
        }
        let (found,): (Option<String>,) = commands.query(&mut session.connection).map_err(failure)?;
        self.redis.owner.check(&self.redis.owner.prefixed(':', &self.subject), found.as_deref())?;
        if found.is_none() {
            session.written.clear();
        }
        Ok(session)
    }

    fn replace(
        &self,
        commands: &mut Pipeline,
        old: &[String],
        new: Vec<(String, RedisValue)>,
    ) -> Vec<String> {
        let list = self.own_key("keys");
        old.iter().for_each(|key| _ = commands.del(key).srem(&list, key));
        let write = |(name, value): (String, RedisValue)| {
            let key = self.redis.owner.prefixed(':', &name);
            commands.del(&key).sadd(&list, &key);
            match value {
                RedisValue::Text(text) => commands.set(&key, text),
                RedisValue::SortedSet(members) if members.is_empty() => return None,
                RedisValue::SortedSet(members) => {
                    commands.cmd("ZADD").arg(&key);
                    members
                        .iter()
                        .fold(&mut *commands, |command, (member, score)| command.arg(score).arg(member))
                }
            };
            self.life.inspect(|life| _ = commands.pexpire(&key, life.as_millis() as i64));
            Some(key)
        };
        new.into_iter().filter_map(write).collect()
    }

    /// Forgets the values whose keys have gone, as by eviction.
    fn renew(&self, session: &mut Session<K, T>) -> Result<(), RedisError> {
        let mut commands = pipe();
        for key in session.written.values().flat_map(|(_, keys)| keys) {
            match self.life {
                Some(life) => commands.pexpire(key, life.as_millis() as i64),
                None => commands.exists(key),
            };
        }
        let found: Vec<bool> =
            if commands.is_empty() { Vec::new() } else { commands.query(&mut session.connection)? };
        let mut found = found.into_iter();
        session
            .written
            .retain(|_, (_, keys)| found.by_ref().take(keys.len()).filter(|is_there| !is_there).count() == 0);
        session.renewed = Instant::now();
        Ok(())
    }

    fn write(&self, session: &mut Session<K, T>, wanted: &Values<K, T>) -> Result<(), RedisError> {
        let Session { connection, written, is_swept, .. } = session;
        let is_changed = |key: &&K| {
            written.get(key).zip(wanted.get(key)).is_none_or(|((old, _), new)| !Arc::ptr_eq(old, new))
        };
        let changed: BTreeSet<_> = wanted.keys().chain(written.keys()).filter(is_changed).cloned().collect();
        for some in Vec::from_iter(changed).chunks(TRANSACTION_VALUES) {
            let mut commands = pipe();
            for key in some {
                let (old, new) =
                    (written.remove(key).map(|(_, keys)| keys).unwrap_or_default(), wanted.get(key));
                let keys = self.replace(
                    &mut commands,
                    &old,
                    new.map(|new| (self.render)(key, new)).unwrap_or_default(),
                );
                written.extend(new.map(|new| (key.clone(), (Arc::clone(new), keys))));
            }
            if !commands.is_empty() {
                commands.atomic().exec(connection)?;
            }
            crash_point("redis-written");
        }
        if !std::mem::replace(is_swept, true) {
            let mut strays: BTreeSet<String> = cmd("SMEMBERS").arg(self.own_key("keys")).query(connection)?;
            written.values().flat_map(|(_, keys)| keys).for_each(|key| _ = strays.remove(key));
            if !strays.is_empty() {
                let mut commands = pipe();
                self.replace(&mut commands, &Vec::from_iter(strays), Vec::new());
                commands.exec(connection)?;
            }
        }
        Ok(())
    }

    fn sync(&mut self, renews: bool) -> Result<()> {
        let mut session = self.session()?;
        if renews && session.renewed.elapsed() >= RENEWAL {
            self.renew(&mut session).map_err(failure)?;
        }
        self.wanted.iter().try_for_each(|wanted| self.write(&mut session, wanted)).map_err(failure)?;
        self.session = Some(session);
        Ok(())
    }
}

impl<K: Data + Ord, T: Data> Destination for Keys<K, T> {
    type Batch = Values<K, T>;
    type Notes = NoNotes;

    fn check(&mut self) -> Result<()> {
        self.sync(false)
    }

    fn deliver(&mut self, _: u64, values: &Values<K, T>, _: &mut NoNotes) -> Result<()> {
        self.wanted = Some(Arc::clone(values));
        self.sync(true)
    }

    fn idle(&mut self) -> Result<()> {
        self.sync(false)
    }
}
