//! The service's two archives, and how a run writes to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tidewheel_connectors::Health;
use tidewheel_connectors::archive::{Archive, Archiving, Writing};
use tidewheel_dataflow::checkpoint::{Manifest, Store};
use tidewheel_dataflow::{Error, EventTime, Result, Span, Stream};
use tidewheel_leaderboard::archive::{Archived, CountsTable, ViewsTable};
use tidewheel_leaderboard::{Cell, Repairs};

use crate::ingest::SOURCE;
use crate::{Options, job_id};

/// The name of the secret that session ids are fingerprinted with.
pub const SESSION_KEY: &str = "sessions";
/// The directories of the two archives in the state.
pub const ARCHIVE: &str = "archive";
pub const COUNTS: &str = "counts";

pub struct Archives {
    pub views: Archive,
    pub counts: Archive,
    pub secret: Vec<u8>,
    /// Those of the two.
    pub health: [Health; 2],
    /// A job that ran without archives has counted records up to here.
    complete_from: EventTime,
}

/// What reconciliation has of one run of the pipeline.
#[derive(Clone)]
pub struct Run {
    pub views: Archiving,
    pub counts: Archiving,
    pub repairs: Repairs,
}

/// Where in its job's input an archive ends, so that another job can go on from there.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct End {
    pub input: String,
    pub brokers: Vec<String>,
    pub bookmarks: BTreeMap<usize, Value>,
}

impl Archives {
    pub fn open(
        location: &str,
        store: &Store,
        newest: Option<&Manifest>,
        is_rebuilding: bool,
    ) -> Result<Self> {
        let (job, counts) = (job_id(store)?, store.location_of(COUNTS));
        let latest =
            newest.map(|newest| newest.source_counts(SOURCE)).transpose()?.and_then(|counts| counts.latest);
        let views = Archive::of_job(location, &job)?;
        let (complete_from, views) = match is_rebuilding {
            true => (views.complete_from(), views.adopt_files()),
            false => (latest.map_or(EventTime::MIN, |latest| latest + Span::MILLISECOND), views),
        };
        Ok(Self {
            views,
            counts: Archive::of_job(&counts, &job)?,
            secret: store.secret(SESSION_KEY)?,
            health: Default::default(),
            complete_from,
        })
    }

    pub fn write(
        &self,
        (views, counts): (Stream<Box<Archived>>, Stream<Cell>),
        repairs: Repairs,
        (options, store): (&Options, &Store),
    ) -> Run {
        let (store, input, brokers) = (store.clone(), options.input.to_string(), options.input.brokers());
        let end = move || {
            let newest = store.newest()?.ok_or(Error::State("the checkpoint just taken is gone".into()))?;
            let bookmarks = newest.partition_bookmarks(SOURCE)?.into_iter();
            let bookmarks = bookmarks.map(|(number, it)| Ok((number, it.read()?))).collect::<Result<_>>()?;
            let end = End { input: input.clone(), brokers: brokers.clone(), bookmarks };
            serde_json::to_value(end).map_err(Error::connector)
        };
        let of_views = Writing {
            name: "archive",
            every: options.refresh.duration().max(options.checkpoint_every),
            complete_from: self.complete_from,
            end: Some(Arc::new(end)),
            health: self.health[0].clone(),
        };
        let of_counts = Writing {
            name: "archive of counts",
            end: None,
            health: self.health[1].clone(),
            ..of_views.clone()
        };
        let table = ViewsTable { horizon: options.horizon };
        Run {
            views: self.views.write(views, table, of_views),
            counts: self.counts.write(counts, CountsTable, of_counts),
            repairs,
        }
    }
}
