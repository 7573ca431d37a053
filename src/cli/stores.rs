//! The flags for Redis, ClickHouse and PostgreSQL.

use clap::Args;
use tidewheel::connectors::stores::{ClickHouse, Owner, Postgres, Redis};
use tidewheel::leaderboard::stores::Stores;
use tidewheel::{Error, Result};

#[derive(Args)]
#[command(next_help_heading = "Stores")]
pub struct StoreFlags {
    /// Keep the newest boards in Redis: redis://USER:PASSWORD@HOST:PORT/DATABASE, or rediss://…
    #[arg(
        long,
        env = "TIDEWHEEL_REDIS",
        value_name = "URL",
        hide_env_values = true,
        hide_default_value = true
    )]
    redis: Option<String>,

    /// Keep the views of each hour, month and year in ClickHouse: http://USER:PASSWORD@HOST:PORT/DATABASE, or https://…
    #[arg(
        long,
        env = "TIDEWHEEL_CLICKHOUSE",
        value_name = "URL",
        hide_env_values = true,
        hide_default_value = true
    )]
    clickhouse: Option<String>,

    /// Keep all revisions in PostgreSQL: postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(
        long,
        env = "TIDEWHEEL_POSTGRES",
        value_name = "URL",
        hide_env_values = true,
        hide_default_value = true
    )]
    postgres: Option<String>,

    /// A prefix for this job's keys and tables, so that it can share a store with another
    #[arg(long, env = "TIDEWHEEL_NAME")]
    name: Option<String>,
}

impl StoreFlags {
    /// `job` is asked for the job's id only if there is a store.
    pub fn stores(&self, job: impl FnOnce() -> Result<String>) -> Result<Stores> {
        let has_any = [&self.redis, &self.clickhouse, &self.postgres].iter().any(|url| url.is_some());
        let owner = Owner::new(if has_any { job()? } else { String::new() });
        let owner = match &self.name {
            Some(name) => owner.named(name).map_err(|error| Error::Plan(format!("--name: {error}")))?,
            None => owner,
        };
        Ok(Stores {
            redis: self.redis.as_deref().map(|url| Redis::new(url, &owner)).transpose()?,
            clickhouse: self.clickhouse.as_deref().map(|url| ClickHouse::new(url, &owner)).transpose()?,
            postgres: self.postgres.as_deref().map(|url| Postgres::new(url, &owner)).transpose()?,
        })
    }
}
