//! Runs the service's pipeline again whenever it ends, until it is told to stop or cannot go on.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use tidewheel::job::{Runtime, is_member, stop_on_signals};
use tidewheel::{Error, Monitor, Pipeline, Result};
use tidewheel_server::Service;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

fn drain_and_stop_on_signals(service: &Arc<Service>, stop: &Arc<AtomicBool>) -> Result<()> {
    let (signalled, service, stop) =
        (Arc::<AtomicBool>::default(), Arc::downgrade(service), Arc::clone(stop));
    stop_on_signals(&signalled)?;
    std::thread::spawn(move || {
        while !signalled.load(Ordering::Relaxed) {
            std::thread::sleep(FIRST_PAUSE);
        }
        service.upgrade().inspect(|service| service.drain());
        stop.store(true, Ordering::Relaxed);
    });
    Ok(())
}

pub fn keep_running(
    runtime: &Runtime,
    service: &Arc<Service>,
    monitor: &Monitor,
    blank_pipeline: impl Fn() -> Pipeline,
) -> Result<()> {
    let (stop, mut pause) = (Arc::<AtomicBool>::default(), FIRST_PAUSE);
    drain_and_stop_on_signals(service, &stop)?;
    loop {
        let (mut launch, pipeline, started) = (runtime.launch()?, blank_pipeline(), Instant::now());
        let deployment = launch.deployment();
        (deployment.stop, deployment.monitor) = (Arc::clone(&stop), monitor.clone());
        deployment.notify = Arc::new(|message| match message.strip_prefix("warning: ") {
            Some(warning) => tracing::warn!("{warning}"),
            None => tracing::info!("{message}"),
        });
        if let Some(cluster) = deployment.cluster.as_mut().filter(|cluster| cluster.listener.is_none()) {
            tracing::info!(peers = cluster.peers.join(","), "waiting for all peers");
            cluster.patience = None;
        }
        service.build(&pipeline);
        let Err(error) = launch.run_once(pipeline) else { return Ok(()) };

        let has_worked = !monitor.status().checkpoints.is_empty();
        let may_pass = match &error {
            Error::Plan(_) | Error::Input(_) | Error::Fenced(_) | Error::Overflow | Error::Panic { .. } => {
                false
            }
            Error::PeerLost { .. } | Error::Stopped(_) => true,
            // At a first start, a wrong address is likelier than an outage.
            Error::Unreachable(_) | Error::Cluster(_) | Error::Storage(_) | Error::Write { .. } => {
                has_worked || service.is_resumed()
            }
            _ => has_worked,
        };
        if is_member() || !may_pass && !stop.load(Ordering::Relaxed) {
            return Err(service.explain(error));
        }
        pause = if started.elapsed() > LONGEST_PAUSE { FIRST_PAUSE } else { LONGEST_PAUSE.min(pause * 2) };
        if !stop.load(Ordering::Relaxed) {
            let error = if let Error::Stopped(_) = error {
                Error::Cluster("another process was stopped".into())
            } else {
                service.explain(error)
            };
            tracing::warn!(
                "the pipeline has stopped, and will start again; boards are stale meanwhile: {error}"
            );
            service.report(&error);
        }
        let again = Instant::now() + pause;
        while Instant::now() < again && !stop.load(Ordering::Relaxed) {
            std::thread::sleep(FIRST_PAUSE);
        }
        if stop.load(Ordering::Relaxed) {
            tracing::info!("stopped; the same command goes on from here");
            return Ok(());
        }
    }
}
