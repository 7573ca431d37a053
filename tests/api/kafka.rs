//! Pipelines of one's own on Kafka, against librdkafka's mock broker.

use std::assert_matches;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rdkafka::mocking::MockCluster;
use tidewheel::Deployment;
use tidewheel::connectors::kafka::Kafka;
use tidewheel::prelude::*;

use crate::{at, minute_counts};

fn deployment(state: &tempfile::TempDir) -> Deployment {
    let mut deployment = Deployment::new(2);
    deployment.state = Some(state.path().display().to_string());
    deployment
}

fn fill(kafka: &Kafka, seconds: std::ops::Range<i64>, deployment: Deployment) -> Result<()> {
    let pipeline = Pipeline::new(Span::seconds(1));
    let seconds = pipeline.read(in_memory([seconds.collect()])).without_event_time().fail_on_rejects();
    seconds.write(kafka.json_sink("seconds"));
    pipeline.run_with(deployment)
}

/// Counts by the minute until `wanted` results have come, and stops.
fn count(kafka: &Kafka, deployment: Deployment, wanted: usize) -> Vec<u64> {
    let pipeline = Pipeline::new(Span::seconds(1));
    let source = pipeline.read(kafka.json::<i64>("seconds").idle_after(Duration::from_millis(100)));
    let counts = minute_counts(source.event_time(at, Watermarks::default()).fail_on_rejects()).collect();
    let (stop, began) = (deployment.stop.clone(), Instant::now());
    let watcher = std::thread::spawn(move || {
        let mut found = Vec::new();
        while found.len() < wanted && began.elapsed() < Duration::from_secs(60) {
            found.extend(counts.take().iter().map(|count| count.value));
            std::thread::sleep(Duration::from_millis(10));
        }
        stop.store(true, Ordering::Relaxed);
        found
    });
    assert_matches!(pipeline.run_with(deployment), Err(Error::Stopped(_)));
    watcher.join().unwrap()
}

#[test]
fn a_run_that_ends_has_delivered_all_once_and_a_live_one_goes_on_from_its_offsets() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("seconds", 1, 1).unwrap();
    let kafka = Kafka::new(cluster.bootstrap_servers());
    let [writing, reading] = [(); 2].map(|()| tempfile::tempdir().unwrap());

    fill(&kafka, 0..120, Deployment::new(2)).unwrap();
    // No record is after the second minute, so only the passing of time closes it.
    assert_eq!(count(&kafka, deployment(&reading), 2), [60, 60]);
    for _ in 0..2 {
        fill(&kafka, 230..240, deployment(&writing)).unwrap();
    }
    assert_eq!(count(&kafka, deployment(&reading), 1), [10]);
}

#[test]
fn a_message_that_no_broker_takes_fails_the_run() {
    let cluster = MockCluster::new(1).unwrap();
    cluster.create_topic("texts", 1, 1).unwrap();
    let pipeline = Pipeline::new(Span::seconds(1));
    let texts =
        pipeline.read(in_memory([vec!["x".repeat(2_000_000)]])).without_event_time().fail_on_rejects();
    texts.write(Kafka::new(cluster.bootstrap_servers()).json_sink("texts"));
    let error = pipeline.run(1).unwrap_err().to_string();
    assert!(error.starts_with("cannot deliver to the topic texts") && error.contains("too large"), "{error}");
}
