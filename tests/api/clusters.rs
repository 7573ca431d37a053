//! Two members of a cluster, as threads.

use std::net::TcpListener;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use tidewheel::prelude::*;
use tidewheel::state::State;
use tidewheel::{Cluster, Deployment, Operator, Output, Row};

use crate::{FallsSilent, at, minute_counts};

/// Each member's error.
fn fail_in_cluster(build: impl Fn(&Pipeline) + Sync) -> [String; 2] {
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let peers: Vec<_> = listeners.iter().map(|listener| listener.local_addr().unwrap().to_string()).collect();
    let run = |process, listener| {
        let (pipeline, mut deployment) = (Pipeline::new(Span::seconds(1)), Deployment::new(2));
        build(&pipeline);
        deployment.cluster.insert(Cluster::new(peers.clone(), process, b"secret".into())).listener =
            Some(listener);
        pipeline.run_with(deployment).unwrap_err().to_string()
    };
    let [first, second] = listeners;
    std::thread::scope(|threads| {
        let second = threads.spawn(|| run(1, second));
        [run(0, first), second.join().unwrap()]
    })
}

#[test]
fn an_idle_partition_follows_one_in_another_process() {
    let [first, second] = fail_in_cluster(|pipeline| {
        let partitions =
            vec![FallsSilent(Some([5].into_iter().collect())), FallsSilent(Some((0..100).collect()))];
        let watermarks = Watermarks::default().idle_after(Duration::from_millis(20));
        let numbers = pipeline.read(partitions).event_time(at, watermarks).fail_on_rejects();
        // The input never ends, so the first result ends the run.
        minute_counts(numbers).fail(|count| format!("counted {}", count.value));
    });
    assert!(first == "counted 61" && second.ends_with("failed: counted 61"), "{first}, {second}");
}

#[test]
fn a_panic_in_one_process_ends_all_and_names_the_operator() {
    let [first, second] = fail_in_cluster(|pipeline| {
        let numbers = pipeline.read(in_memory([vec![1], vec![2]])).without_event_time().fail_on_rejects();
        numbers.map(|number| assert_ne!(number, 2)).named("picky").discard();
    });
    assert!(second.starts_with("operator `picky` panicked"), "{second}");
    assert!(first.starts_with("process 1 at 127.0.0.1:") && first.ends_with(&second), "{first}");
}

#[test]
fn a_record_that_would_arrive_as_another_ends_the_run() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Price(#[serde(deserialize_with = "in_cents")] u64);
    fn in_cents<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        u64::deserialize(deserializer).map(|whole| whole * 100)
    }
    let errors = fail_in_cluster(|pipeline| {
        pipeline.read(in_memory([vec![], vec![Price(2)]])).without_event_time().fail_on_rejects().collect();
    });
    assert!(
        errors.iter().all(|error| error.contains("Price") && error.contains("another value")),
        "{errors:?}"
    );
}

#[test]
fn an_operator_that_cannot_be_saved_is_refused_only_with_a_state() {
    #[derive(Default)]
    struct Nothing;
    impl State for Nothing {
        const VERSION: u32 = 1;
    }
    impl Operator for Nothing {
        type In = u8;
        type Out = u8;
        type State = Self;
        fn apply(&self, _: &mut Self, _: Vec<Row<u8>>, _: &mut Output<u8>) -> Result<()> {
            Ok(())
        }
    }
    let run = |state: Option<&str>| {
        let (pipeline, mut deployment) = (Pipeline::new(Span::seconds(1)), Deployment::new(1));
        pipeline
            .read(in_memory([vec![1]]))
            .without_event_time()
            .fail_on_rejects()
            .apply("own", Nothing)
            .discard();
        deployment.state = state.map(String::from);
        pipeline.run_with(deployment)
    };
    run(None).unwrap();
    assert!(run(Some("never made")).unwrap_err().to_string().starts_with("`own` cannot be checkpointed"));
}
