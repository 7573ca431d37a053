//! A leaderboard in Redis, PostgreSQL and ClickHouse. `docs/stores.md` describes what they hold.

mod clickhouse;
mod following;
mod postgres;
mod redis;

use tidewheel_connectors::Health;
use tidewheel_connectors::stores::{ClickHouse, Postgres, Redis};
use tidewheel_dataflow::Stream;

pub use following::Course;
use following::Following;

use crate::{Cell, Leaderboard, Settings, ViewSchema};

/// The stores that a leaderboard is published to.
#[derive(Clone, Default)]
pub struct Stores {
    /// For the newest boards.
    pub redis: Option<Redis>,
    /// For all revisions.
    pub postgres: Option<Postgres>,
    /// For the counts of each hour, month and year.
    pub clickhouse: Option<ClickHouse>,
}

impl Stores {
    /// Each that there is, by a short name.
    pub fn health(&self) -> impl Iterator<Item = (&'static str, &Health)> {
        let redis = self.redis.as_ref().map(|it| ("redis", it.health()));
        let postgres = self.postgres.as_ref().map(|it| ("postgres", it.health()));
        [redis, postgres, self.clickhouse.as_ref().map(|it| ("clickhouse", it.health()))]
            .into_iter()
            .flatten()
    }

    /// A schema that reads all that they hold: ClickHouse has regions and categories, whatever the boards do.
    pub fn fit(&self, schema: ViewSchema) -> ViewSchema {
        if self.clickhouse.is_some() { schema.with_all_scopes() } else { schema }
    }

    /// Adds their sinks. `counts` is from [`Views::count`](crate::Views::count).
    pub fn publish(&self, board: &Leaderboard, counts: &Stream<Cell>, settings: &Settings, course: &Course) {
        let (timing, series) = (board.revisions.timing(), &settings.series);
        if let Some(redis) = &self.redis {
            let sink = Following::new(redis::sink(redis, series), series, timing, course);
            board.revisions.clone().operator("redis", |revisions| revisions.write(sink));
        }
        if let Some(postgres) = &self.postgres {
            let sink = Following::new(postgres::sink(postgres, series), series, timing, course);
            board.revisions.clone().operator("postgres", |revisions| revisions.write(sink));
        }
        self.clickhouse.iter().for_each(|store| clickhouse::write(store, counts.clone(), &settings.timezone));
    }
}
