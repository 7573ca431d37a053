//! Prometheus metrics: their encoding, and those that any pipeline has.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::MetricType::{self, Counter, Gauge};
use prometheus_client::registry::Registry;
use tidewheel_dataflow::source::{Counts, PartitionStatus, Progress};
use tidewheel_dataflow::{EventTime, Monitor};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// One metric's values at this moment, each with its labels.
#[derive(Debug)]
pub struct Family {
    kind: MetricType,
    name: &'static str,
    help: &'static str,
    samples: Vec<(Labels, f64)>,
}

type Labels = Vec<(&'static str, String)>;

#[derive(Debug, Default)]
pub struct Families(Vec<Family>);

pub fn seconds_since(time: EventTime) -> f64 {
    EventTime::now().millis().saturating_sub(time.millis()) as f64 / 1000.0
}

impl Families {
    pub fn add(
        &mut self,
        (kind, name): (MetricType, &'static str),
        help: &'static str,
        samples: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        // The encoder writes labels as they are.
        let escape = |(name, text): (_, String)| {
            (name, text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"))
        };
        let samples =
            samples.into_iter().map(|(labels, value)| (labels.into_iter().map(escape).collect(), value));
        self.0.push(Family { kind, name, help, samples: samples.collect() });
    }

    /// Adds samples to the family `name`, which has been added.
    pub fn extend(&mut self, name: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        self.0
            .iter_mut()
            .find(|family| family.name == name)
            .expect("it has been added")
            .samples
            .extend(samples);
    }

    pub fn add_one(&mut self, metric: (MetricType, &'static str), help: &'static str, value: Option<f64>) {
        self.add(metric, help, value.map(|value| (Vec::new(), value)));
    }

    /// The metrics of any pipeline, as far as this process has a part in it.
    pub fn of_pipeline(monitor: &Monitor) -> Self {
        let (status, mut all) = (monitor.status(), Self::default());
        let by_source = |value: &dyn Fn(&Progress) -> f64| -> Vec<_> {
            status
                .sources
                .iter()
                .map(|(name, source)| (vec![("source", name.clone())], value(source)))
                .collect()
        };
        let by_partition = |value: &dyn Fn(&PartitionStatus) -> Option<f64>| -> Vec<_> {
            let partitions = status
                .sources
                .iter()
                .flat_map(|(name, source)| source.partitions().into_iter().map(move |it| (name, it)));
            let sample = |(name, it): (&String, PartitionStatus)| {
                Some((vec![("source", name.clone()), ("partition", it.number.to_string())], value(&it)?))
            };
            partitions.filter_map(sample).collect()
        };
        let rejects = status.sources.iter().flat_map(|(name, source)| {
            let Counts { invalid, future, late, .. } = source.in_this_run();
            [("invalid", invalid), ("future", future), ("late", late)].map(|(reason, count)| {
                (vec![("source", name.clone()), ("reason", reason.into())], count as f64)
            })
        });
        let last = status.checkpoints.back();
        let states = last.iter().flat_map(|last| &last.bytes);
        let states = states.map(|(operator, bytes)| (vec![("operator", operator.clone())], *bytes as f64));

        all.add_one((Gauge, "running"), "Whether the pipeline is running", Some(status.is_running.into()));
        all.add((Counter, "records_read"), "Records read", by_source(&|it| it.in_this_run().read as f64));
        all.add((Counter, "records_rejected"), "Records that were invalid, future, late or too old", rejects);
        all.add(
            (Counter, "backpressure_seconds"),
            "Time in which a source was not read because the operators were busy",
            by_source(&|it| it.held_back().as_secs_f64()),
        );
        all.add(
            (Gauge, "watermark_lag_seconds"),
            "How far a partition's watermark is behind the wall clock",
            by_partition(&|it| it.watermark.map(seconds_since)),
        );
        all.add(
            (Gauge, "partition_backlog_seconds"),
            "How long the oldest unread record of a live partition may have waited",
            by_partition(&|it| it.read_up_to.map(seconds_since)),
        );
        all.add(
            (Gauge, "partition_idle"),
            "Whether a partition is idle",
            by_partition(&|it| Some(it.is_idle.into())),
        );
        all.add(
            (Gauge, "state_bytes"),
            "An operator's size in the last checkpoint, in all processes",
            states,
        );
        all.add_one(
            (Gauge, "memory_bytes"),
            "The resident memory of this process",
            monitor.resident_bytes().map(|it| it as f64),
        );
        all.add_one((Gauge, "checkpoint_number"), "The last checkpoint", last.map(|it| it.number as f64));
        all.add_one(
            (Gauge, "checkpoint_age_seconds"),
            "The time since it",
            last.map(|it| seconds_since(it.taken_at)),
        );
        all.add_one(
            (Gauge, "checkpoint_duration_seconds"),
            "How long it took",
            last.map(|it| it.took.as_secs_f64()),
        );
        all
    }

    pub fn into_text(self) -> String {
        let (mut registry, mut page) = (Registry::with_prefix("tidewheel"), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut page, &registry).expect("writing to memory");
        page
    }
}

impl Collector for Families {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for Family { kind, name, help, samples } in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            for (labels, value) in samples {
                let write = |sample: &mut prometheus_client::encoding::MetricEncoder<'_>| match kind {
                    Counter => {
                        sample.encode_counter::<prometheus_client::encoding::NoLabelSet, _, f64>(value, None)
                    }
                    _ => sample.encode_gauge(value),
                };
                if labels.is_empty() {
                    write(&mut family)
                } else {
                    write(&mut family.encode_family(labels)?)
                }?;
            }
        }
        Ok(())
    }
}
