//! The flags of `tidewheel serve` for Kafka.

use std::sync::Arc;

use clap::Args;
use clap::builder::NonEmptyStringValueParser;
use tidewheel::connectors::Encoding;
use tidewheel::connectors::kafka::{Kafka, Start};
use tidewheel::{Error, Result};
use tidewheel_server::{Input, Topics};

#[derive(Args)]
#[command(next_help_heading = "Kafka")]
pub struct KafkaFlags {
    /// The brokers to start from
    #[arg(long, env = "TIDEWHEEL_KAFKA", value_name = "HOST:PORT,...", value_parser = NonEmptyStringValueParser::new())]
    kafka: Option<String>,

    /// Read views from this topic, and produce posted ones to it, in place of the embedded log
    #[arg(long, env = "TIDEWHEEL_TOPIC", value_name = "NAME", value_parser = topic, conflicts_with = "demo")]
    topic: Option<String>,

    /// Read its messages as Avro in the Confluent wire format, by the schemas in this registry
    #[cfg(feature = "avro")]
    #[arg(long, env = "TIDEWHEEL_SCHEMA_REGISTRY", hide_env_values = true, value_name = "URL")]
    schema_registry: Option<String>,

    /// Where a new job starts in it: earliest, latest or a time
    #[arg(long, env = "TIDEWHEEL_START", value_name = "WHERE", default_value = "earliest")]
    start: Start,

    /// Publish each revision once to this topic, keyed by its board
    #[arg(long, env = "TIDEWHEEL_OUTPUT_TOPIC", value_name = "NAME", value_parser = topic)]
    output_topic: Option<String>,

    /// Publish each invalid, future or late record once to this topic
    #[arg(long, env = "TIDEWHEEL_REJECTS_TOPIC", value_name = "NAME", value_parser = topic)]
    rejects_topic: Option<String>,

    /// Any librdkafka property, such as security.protocol=SASL_SSL; repeatable [env: TIDEWHEEL_KAFKA_OPTION]
    #[arg(long, value_name = "NAME=VALUE")]
    kafka_option: Vec<String>,

    // These two are apart so that one property on the command line does not undo the others.
    #[arg(long, hide = true, env = "TIDEWHEEL_KAFKA_OPTION", value_delimiter = '\n')]
    environment_kafka_option: Vec<String>,

    #[arg(long, hide = true)]
    config_kafka_option: Vec<String>,
}

fn topic(name: &str) -> Result<String, &'static str> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    (is_plain && (1..=249).contains(&name.len()))
        .then(|| name.into())
        .ok_or("a topic's name has letters, digits, `.`, `_` and `-`")
}

impl KafkaFlags {
    fn cluster(&self) -> Result<Option<Kafka>> {
        let topics: Vec<_> =
            [&self.topic, &self.output_topic, &self.rejects_topic].into_iter().flatten().collect();
        let mistake = match &self.kafka {
            None if topics.is_empty() => return Ok(None),
            None => "a topic needs --kafka BROKERS",
            Some(_) if topics.is_empty() => "--kafka needs --topic NAME, or a topic to publish to",
            Some(_) if self.topic.as_ref().is_some_and(|input| topics[1..].contains(&input)) => {
                "--topic must differ from the topics that are published to"
            }
            Some(brokers) => {
                let options = [&self.config_kafka_option, &self.environment_kafka_option, &self.kafka_option];
                let mut options = options.into_iter().flatten().filter(|option| !option.trim().is_empty());
                let set = |kafka: Kafka, option: &String| {
                    option.split_once('=').map(|(name, value)| kafka.set(name.trim(), value))
                };
                match options.try_fold(Kafka::new(brokers), set) {
                    Some(kafka) => return Ok(Some(kafka)),
                    None => "write each --kafka-option as NAME=VALUE",
                }
            }
        };
        Err(Error::Plan(mistake.into()))
    }

    /// A topic takes the `protobuf` for its own.
    #[cfg_attr(not(feature = "avro"), expect(unused_variables))]
    pub fn input(&self, protobuf: &mut Option<Arc<dyn Encoding>>, is_resumed: bool) -> Result<Option<Input>> {
        let input = self.cluster()?.zip(self.topic.clone());
        let encoding = protobuf.take_if(|_| input.is_some());
        #[cfg(feature = "avro")]
        let encoding = match self.schema_registry.as_deref().filter(|_| encoding.is_none()) {
            Some(_) if input.is_none() => {
                return Err(Error::Plan("--schema-registry needs --topic NAME".into()));
            }
            Some(url) if is_resumed => Some(Arc::new(tidewheel::connectors::SchemaRegistry::new(url)?) as _),
            Some(url) => Some(Arc::new(tidewheel::connectors::SchemaRegistry::connect(url)?) as _),
            None => encoding,
        };
        Ok(input.map(|(kafka, topic)| Input::Topic(kafka, topic, self.start, encoding)))
    }

    pub fn outputs(&self) -> Result<Option<Topics>> {
        Ok(self.cluster()?.map(|kafka| Topics {
            kafka,
            output: self.output_topic.clone(),
            rejects: self.rejects_topic.clone(),
        }))
    }
}
