//! Revisions and rejects, as Kafka messages.

use tidewheel_connectors::kafka::{Kafka, Message};
use tidewheel_dataflow::Stream;
use tidewheel_dataflow::source::Reject;
use tidewheel_leaderboard::{Revision, Settings, reject_line, revision_line};

/// A reject's record is cut to this, so that the message stays below what brokers take.
const RECORD_BYTES: usize = 64 << 10;

/// The topics that results go to.
pub struct Topics {
    /// Their cluster.
    pub kafka: Kafka,
    /// For revisions.
    pub output: Option<String>,
    /// For invalid, future and late records.
    pub rejects: Option<String>,
}

impl Topics {
    pub(crate) fn publish(
        &self,
        revisions: &Stream<Revision>,
        rejects: &Stream<Reject>,
        settings: &Settings,
    ) {
        if let Some(topic) = &self.output {
            let series = settings.series.clone();
            let sink = self.kafka.sink(topic, move |revision: Revision| {
                let (board, [region, category]) = (&revision.board, revision.board.group.labels());
                let key = serde_json::json!([series[board.series].name, board.window.end, region, category]);
                Ok(Message {
                    key: Some(key.to_string().into()),
                    value: Some(revision_line(&revision, &series).into()),
                })
            });
            revisions.clone().operator("output topic", |revisions| revisions.write(sink));
        }
        if let Some(topic) = &self.rejects {
            let sink = self.kafka.sink(topic, |mut reject: Reject| {
                reject.record.truncate(reject.record.floor_char_boundary(RECORD_BYTES));
                Ok(Message { key: None, value: Some(reject_line(&reject).into()) })
            });
            rejects.clone().operator("rejects topic", |rejects| rejects.write(sink));
        }
    }
}
