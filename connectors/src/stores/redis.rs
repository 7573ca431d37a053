//! Redis as a mirror of current values.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use redis::Client;
use serde::{Deserialize, Serialize};
use tidewheel_dataflow::{Attachment, Bookmark, Data, Error, Result, Resume, Sink, Upsert, wire};

use super::redis_keys::{Keys, Render, Values};
use super::{Owner, RedisValue, choose_tls_provider, name_of, parse_url};
use crate::Health;
use crate::delivery::Courier;

const FORMAT: u32 = 1;

/// A server. Nothing connects until a pipeline runs.
///
/// ```no_run
/// use tidewheel::connectors::stores::{Owner, Redis, RedisValue};
/// use tidewheel::prelude::*;
///
/// # let pipeline = Pipeline::new(Span::seconds(1));
/// # let pages = pipeline.read(in_memory([vec![String::new()]])).without_event_time().fail_on_rejects();
/// let redis = Redis::new("redis://localhost", &Owner::new("page counts"))?;
/// let counts = pages.key_by(|page| page.clone()).count().upserts(|count| count.key.clone());
/// counts.write(redis.mirror("visits", None, |page: &String, count: &Keyed<String, _>| {
///     vec![(format!("visits:{page}"), RedisValue::Text(format!("{}", count.value)))]
/// }));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Redis {
    pub(super) client: Client,
    pub(super) owner: Owner,
    name: String,
    health: Health,
}

impl Redis {
    /// The server at `redis://USER:PASSWORD@HOST:PORT/DATABASE`, or with TLS, `rediss://…`.
    pub fn new(url: &str, owner: &Owner) -> Result<Self> {
        let url = parse_url("Redis", url, &["redis", "rediss", "redis+unix"])?;
        choose_tls_provider();
        let client = Client::open(url.as_str());
        let client = client
            .map_err(|_| Error::Plan("the URL of Redis needs a host, and a number as its database".into()))?;
        Ok(Self { client, owner: owner.clone(), name: name_of("Redis", &url), health: Health::default() })
    }

    /// How delivery is going.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Keeps the keys that `render` makes of each current value, and replaces those of one value at once. With a
    /// `life`, they expire that long after the pipeline has stopped. `subject` tells this sink's keys from others'.
    ///
    /// All values are held in memory, and in each checkpoint after a change, so this suits thousands of them rather
    /// than millions. In return, a server that has lost its keys is filled again.
    pub fn mirror<K: Data + Ord, T: Data>(
        &self,
        subject: &str,
        life: Option<Duration>,
        render: impl Fn(&K, &T) -> Vec<(String, RedisValue)> + Send + 'static,
    ) -> Mirror<K, T> {
        let keys = Some(Keys::new(self.clone(), subject, life, Box::new(render) as Render<K, T>));
        let (values, saved, courier, batches, is_checkpointed, is_finished, is_known) = Default::default();
        Mirror {
            redis: self.clone(),
            keys,
            values,
            saved,
            courier,
            batches,
            is_checkpointed,
            is_finished,
            is_known,
        }
    }
}

/// The sink of [`Redis::mirror`].
pub struct Mirror<K: Data + Ord, T: Data> {
    redis: Redis,
    /// Until it is open.
    keys: Option<Keys<K, T>>,
    values: Values<K, T>,
    /// The values, unless they have changed since.
    saved: Option<Attachment>,
    courier: Option<Courier<Keys<K, T>>>,
    batches: u64,
    is_checkpointed: bool,
    is_finished: bool,
    is_known: bool,
}

#[derive(Serialize, Deserialize)]
struct Mark {
    format: u32,
    to: String,
}

impl<K: Data + Ord, T: Data> Mirror<K, T> {
    /// The current values.
    pub fn values(&self) -> impl Iterator<Item = (&K, &T)> {
        self.values.iter().map(|(key, value)| (key, &**value))
    }

    /// Gives what lets the values as they are now go to the server, in place of any that are still waiting.
    fn dispatch(&mut self) -> impl FnOnce() -> Result<()> + use<K, T> {
        self.batches += 1;
        let route = Arc::clone(&self.courier.as_ref().expect("the sink is open").0);
        let (batch, is_last) = ((self.batches, Arc::clone(&self.values)), self.is_finished);
        move || {
            let number = batch.0;
            route.with_queue(|queue| queue.batches = [batch].into());
            route.commit(number, is_last)
        }
    }
}

impl<K: Data + Ord, T: Data> Sink<Upsert<K, T>> for Mirror<K, T> {
    fn resume(&mut self, from: Resume) -> Result<()> {
        self.is_checkpointed = true;
        if let Resume::From(bookmark) | Resume::Savepoint(bookmark) = from {
            let Mark { format, to } = bookmark.read()?;
            if format > FORMAT {
                return Err(Error::State("the state of the sink to Redis is of a newer tidewheel".into()));
            }
            (self.saved, self.is_known) = (bookmark.attachments().first().cloned(), to == self.redis.name);
            if let Some(saved) = &self.saved {
                let values: Vec<(K, Arc<T>)> = wire::from_bytes(&saved.read()?)?;
                self.values = Arc::new(BTreeMap::from_iter(values));
            }
        }
        Ok(())
    }

    fn open(&mut self) -> Result<()> {
        let way = (self.redis.name.clone(), self.redis.health.clone(), self.is_known);
        let keys = self.keys.take().expect("it is opened once");
        Courier::start(keys, way, Default::default()).map(|courier| self.courier = Some(courier))
    }

    fn write(&mut self, Upsert { key, value }: Upsert<K, T>) -> Result<()> {
        let values = Arc::make_mut(&mut self.values);
        match value {
            Some(value) => values.insert(key, Arc::new(value)),
            None => values.remove(&key),
        };
        self.saved = None;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.is_checkpointed { Ok(()) } else { self.dispatch()() }
    }

    fn awaits_commits(&self) -> bool {
        self.saved.is_none() && !self.values.is_empty()
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        if self.awaits_commits() {
            self.saved = Some(Attachment::new(wire::to_bytes(&Vec::from_iter(self.values()))?));
        }
        let bookmark = Bookmark::new(&Mark { format: FORMAT, to: self.redis.name.clone() })?;
        Ok(bookmark.with(Vec::from_iter(self.saved.clone())).then(self.dispatch()))
    }

    fn end_run(&mut self, is_finished: bool) -> Result<()> {
        self.is_finished = is_finished;
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.is_finished = true;
        self.flush()
    }
}
