//! Puts load on a live service. It shares the cores with it, so it does as little as it can.

mod batches;
mod posting;

use std::error::Error;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use rdkafka::ClientConfig;
use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

#[derive(Parser)]
enum Command {
    /// Post the records of a file over and over, as new ones that are stamped now, and print the answers' totals
    Post(posting::Load),
    /// Run a mock broker with the topic `views`, and print its address. It ends with standard input
    Broker {
        partitions: i32,
        /// Fill the topic with the lines of this file, in turn
        file: Option<PathBuf>,
    },
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Post(load) => load.run(),
        Command::Broker { partitions, file } => {
            let cluster = MockCluster::new(1)?;
            cluster.create_topic("views", partitions, 1)?;
            let mut config = ClientConfig::new();
            config.set("bootstrap.servers", cluster.bootstrap_servers()).set("compression.type", "lz4");
            let producer: BaseProducer = config.set("linger.ms", "500").create()?;
            let lines = file.map(std::fs::read_to_string).transpose()?.unwrap_or_default();
            for (line, partition) in lines.lines().zip((0..partitions).cycle()) {
                while producer
                    .send(BaseRecord::<str, _>::to("views").payload(line).partition(partition))
                    .is_err()
                {
                    producer.poll(Duration::from_millis(10));
                }
            }
            producer.flush(Duration::from_secs(60))?;
            println!("{}", cluster.bootstrap_servers());
            Ok(std::io::stdin().read_to_end(&mut Vec::new()).map(drop)?)
        }
    }
}
