//! Takes views in: checks them, and makes them durable where the pipeline reads.

mod body;
mod scope_forecast;
mod screening;
#[cfg(feature = "kafka")]
mod topic;

use std::sync::Arc;

use serde::Serialize;
use tidewheel_connectors::log::{Log, Refusal};
use tidewheel_dataflow::checkpoint::Manifest;
use tidewheel_dataflow::{EventTime, LatenessSchedule, Result, Tick};
use tidewheel_leaderboard::ScopeAdmission;
use tokio::sync::oneshot;
use utoipa::ToSchema;

pub use body::{MOST_RECORDS, Unusable};
use scope_forecast::{RefusedScopes, ScopeForecast};
use screening::Screen;
pub use screening::{Rejected, Screened};

use crate::catalog::Catalog;
use crate::options::Deadline;
use crate::{Input, Options};

/// The name of the operator that reads views.
pub const SOURCE: &str = "read";

pub struct Ingest {
    screen: Screen,
    scope_forecast: Option<ScopeForecast>,
    destination: Destination,
    pub(crate) deadline: Deadline,
}

enum Destination {
    Log(Log),
    /// Views are to be sent elsewhere, as this says.
    Elsewhere(&'static str),
    #[cfg(feature = "kafka")]
    Topic(topic::Topic),
}

/// What became of the records of a request.
pub type Outcome = Result<Receipt, Refusal>;

/// What became of the records.
#[derive(Serialize, ToSchema)]
#[schema(as = Acknowledgement)]
pub struct Receipt {
    /// How many are durable.
    pub accepted: usize,
    /// How many of those are so old that they may count only after reconciliation.
    pub late: usize,
    pub rejected: Vec<Rejected>,
    #[serde(rename = "refusedScopes", skip_serializing_if = "Option::is_none")]
    pub refused_scopes: Option<RefusedScopes>,
}

impl Ingest {
    /// Fails if the log is not as `newest` has left it.
    pub fn open(
        options: &Options,
        newest: Option<&Manifest>,
        lateness: LatenessSchedule,
        scopes: Option<Arc<ScopeAdmission>>,
    ) -> Result<Self> {
        let destination = match &options.input {
            Input::Log(folder, retention) if options.seat.0 == 0 => {
                let expected =
                    newest.map(|newest| newest.partition_bookmark(SOURCE, 0)).transpose()?.flatten();
                Destination::Log(Log::open(folder, *retention, expected.as_ref())?)
            }
            Input::Log(..) => {
                Destination::Elsewhere("process 0 of this cluster has the log; send views there")
            }
            // JSON in such a topic would break all that read it.
            #[cfg(feature = "kafka")]
            Input::Topic(.., Some(_)) => Destination::Elsewhere(
                "this service reads a topic of Avro or Protobuf; produce views to that",
            ),
            #[cfg(feature = "kafka")]
            Input::Topic(kafka, topic, ..) => Destination::Topic(topic::Topic::new(kafka, topic)?),
        };
        let min_tick = newest.map_or(Ok(Tick::MIN), |newest| newest.get_source_tick(SOURCE))?;
        Ok(Self {
            screen: Screen::new(options),
            scope_forecast: scopes.map(|scopes| ScopeForecast::new(options, scopes)),
            destination,
            deadline: Deadline::new(options, lateness, min_tick),
        })
    }

    pub fn log(&self) -> Option<&Log> {
        if let Destination::Log(log) = &self.destination { Some(log) } else { None }
    }

    /// Where views are to be sent instead, if not here.
    pub fn elsewhere(&self) -> Option<&'static str> {
        if let Destination::Elsewhere(advice) = self.destination { Some(advice) } else { None }
    }

    pub fn screen(&self, body: &[u8], catalog: &Catalog) -> Result<Screened, Unusable> {
        let screened = self.screen.screen(&body::lines(body)?, catalog);
        // A line may hold several records.
        if screened.taken.len() + screened.rejected.len() > MOST_RECORDS {
            Err(Unusable::TooMany)
        } else {
            Ok(screened)
        }
    }

    /// Makes the records that were taken durable. `held` is dropped once they no longer take up memory.
    pub fn store(&self, screened: Screened, held: impl Send + 'static) -> oneshot::Receiver<Outcome> {
        let (Screened { lines, taken, rejected }, (answer, outcome)) = (screened, oneshot::channel());
        let (deadline, accepted) = (self.deadline.clone(), taken.len());
        let times: Vec<_> =
            taken.iter().filter(|record| !record.is_short).map(|record| record.time).collect();
        let scopes = taken.iter().filter(|record| !record.is_short).map(|record| &record.scope);
        let refused_scopes =
            self.scope_forecast.as_ref().and_then(|forecast| forecast.predict_refusals(scopes));
        let finish = move |received: Result<EventTime, Refusal>| {
            drop(held);
            let late = |open_from| times.iter().filter(|time| **time < open_from).count();
            answer
                .send(received.map(|at| Receipt {
                    accepted,
                    late: late(deadline.open_from(at)),
                    rejected,
                    refused_scopes,
                }))
                .ok();
        };
        match &self.destination {
            Destination::Log(log) => log.append(lines, move |_, received| finish(received)),
            Destination::Elsewhere(advice) => finish(Err(Refusal::Failed((*advice).into()))),
            #[cfg(feature = "kafka")]
            Destination::Topic(topic) => {
                topic.send(&lines, &taken, move |sent| finish(sent.map(|()| EventTime::now())))
            }
        }
        outcome
    }
}
