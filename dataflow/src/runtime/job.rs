//! One process's run, from joining the cluster to leaving it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::Value;
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::{AllocatorBuilder, Hooks};
use timely::{CommunicationConfig, WorkerConfig};

use super::{Failure, Reading, Step, worker};
use crate::checkpoint::{Committer, Description, Manifest, Occasion, Share, Store, Uploads};
use crate::cluster::{LinkStream, Mesh, Seat};
use crate::monitor::Node;
use crate::source::Progress;
use crate::{Bookmark, Deployment, Error, KeyGroup, Result, Resume, Stamp};

pub(crate) fn check_workers(workers: usize) -> Result<()> {
    match workers {
        1..=KeyGroup::COUNT => Ok(()),
        _ => Err(Error::Plan(format!("a pipeline runs on 1 to {} workers in all", KeyGroup::COUNT))),
    }
}

/// A part of a checkpoint that the workers of a process share: a source or a tally.
pub(crate) trait ProcessPart: Send + Sync {
    /// Prepares for the run. `marks` are those of all processes of the last one, if it is checkpointed.
    fn start(&self, seat: Seat, marks: Option<&[Value]>) -> Result<()>;

    /// Where it is. No worker is using it.
    fn mark(&self) -> Result<Value>;

    /// In process 0: takes another's last mark, so that totals can be reported after the run.
    fn add_up(&self, mark: &Value) -> Result<()>;

    /// For a source: learns how far another process has read.
    fn hear(&self, _reading: Reading) {}
}

/// Opens a sink, and gives its bookmark if it is told where to resume.
pub(crate) type OpenSink = Box<dyn FnOnce(Option<Resume>) -> Result<Bookmark> + Send>;

/// A plan that has passed its checks, and whose sources are open.
pub(crate) struct Job {
    /// Each step, beside the name of the operator that it is part of.
    pub steps: Vec<(Arc<str>, Step)>,
    pub description: Description,
    /// These two go by the number of their part.
    pub process_parts: BTreeMap<usize, Arc<dyn ProcessPart>>,
    pub sinks: Vec<(usize, OpenSink)>,
    pub operators: Arc<[Node]>,
    pub sources: Vec<(String, Progress)>,
}

/// What the workers of a process share.
pub(super) struct Process {
    pub steps: Vec<(Arc<str>, Step)>,
    pub description: Description,
    pub parts: BTreeMap<usize, Arc<dyn ProcessPart>>,
    pub deployment: Deployment,
    pub seat: Seat,
    pub scratch: PathBuf,
    pub checkpoints: Option<Checkpoints>,
    pub committer: Mutex<Option<Committer>>,
    pub failure: Failure,
    /// How many times one of its workers has frozen for a cut.
    pub freezes: AtomicUsize,
    /// Set when the run has ended well: to the last checkpoint's number if it was stopped.
    pub end: OnceLock<Option<u64>>,
    pub on_drained: Box<dyn Fn(Stamp) + Send + Sync>,
}

pub(super) struct Checkpoints {
    pub store: Store,
    pub resumed: Manifest,
    pub uploads: Uploads,
}

impl Job {
    /// Runs to the end. `on_drained` is told whenever more has reached the sinks.
    pub fn run(
        self,
        mut deployment: Deployment,
        on_drained: impl Fn(Stamp) + Send + Sync + 'static,
    ) -> Result<()> {
        let failure = Failure::default();
        (deployment.monitor).change(|status| {
            (status.operators, status.sources) = (self.operators.clone(), self.sources.clone())
        });
        let Some(cluster) = deployment.cluster.take() else {
            return self.run_in(None, deployment, failure, Box::new(on_drained));
        };
        let mut job = self.description.settings.clone();
        let parts =
            self.description.parts.iter().map(|part| (format!("the state `{}`", part.name), part.version));
        job.extend(parts.map(|(name, version)| (name, format!("of version {version}"))));
        job.insert("the version of tidewheel".into(), env!("CARGO_PKG_VERSION").into());
        job.insert("the number of steps in the pipeline".into(), self.steps.len().to_string());
        job.insert("the number of processes".into(), cluster.peers.len().to_string());
        job.insert("a state".into(), if deployment.state.is_some() { "given" } else { "not given" }.into());
        let report_problem = |problem: &str| {
            (deployment.notify)(problem);
            deployment.monitor.change(|status| status.join_problem = Some(problem.into()));
        };
        let mesh =
            Mesh::join(cluster, (deployment.workers, job), &deployment.stop, &report_problem, &failure)?;
        let peers = mesh.links.iter().flatten().map(|link| link.watch_peer()).collect();
        deployment.monitor.change(|status| (status.peers, status.join_problem) = (peers, None));
        if std::mem::replace(&mut deployment.workers, mesh.workers) != mesh.workers {
            (deployment.notify)(&format!("Using {} workers, as another process does.", mesh.workers));
        }
        let outcome = self.run_in(Some(&mesh), deployment, failure, Box::new(on_drained));
        mesh.leave(outcome.as_ref().err());
        outcome
    }

    fn run_in(
        mut self,
        mesh: Option<&Mesh>,
        deployment: Deployment,
        failure: Failure,
        on_drained: Box<dyn Fn(Stamp) + Send + Sync>,
    ) -> Result<()> {
        let seat = mesh.map_or(Seat { process: 0, processes: 1 }, |mesh| mesh.seat);
        check_workers(deployment.workers * seat.processes)?;
        let store = deployment.state.as_deref().map(Store::create).transpose()?;
        let (committer, resumed) = match mesh.and_then(|mesh| mesh.links[0].as_ref()) {
            Some(first) => {
                let number = crate::wire::from_bytes::<Option<u64>>(&first.listen()?)?;
                let resumed =
                    store.as_ref().zip(number).map(|(store, number)| shared_checkpoint(store, number));
                let resumed = resumed.transpose()?;
                self.start_parts(seat, resumed.as_ref())?;
                (None, resumed)
            }
            None => {
                let committer = self.lead(seat, store.as_ref(), &deployment)?;
                let resumed = committer.as_ref().map(|committer| committer.newest.clone());
                let number = crate::wire::to_bytes(&resumed.as_ref().map(|resumed| resumed.number))?;
                mesh.iter()
                    .flat_map(|mesh| mesh.links.iter().flatten())
                    .try_for_each(|link| link.tell(&number))?;
                (committer, resumed)
            }
        };
        let beside_state = store.as_ref().and_then(Store::directory).map(PathBuf::from);
        let scratch = deployment.scratch.clone().or(beside_state).unwrap_or_else(std::env::temp_dir);
        let checkpoints = store.zip(resumed).map(|(store, resumed)| {
            Uploads::start(&store, &failure).map(|uploads| Checkpoints { store, resumed, uploads })
        });
        let process = Arc::new(Process {
            steps: self.steps,
            description: self.description,
            parts: self.process_parts,
            deployment,
            seat,
            scratch,
            checkpoints: checkpoints.transpose()?,
            committer: Mutex::new(committer),
            failure,
            freezes: AtomicUsize::new(0),
            end: OnceLock::new(),
            on_drained,
        });
        let outcome = run_workers(&process, mesh);
        process.deployment.monitor.change(|status| status.is_running = false);
        outcome.map_err(Error::Start)?;
        match process.end.get() {
            Some(stopped) => stopped.map_or(Ok(()), |number| Err(Error::Stopped(number))),
            None => Err(process.failure.take().expect("workers end for a reason")),
        }
    }

    fn start_parts(&self, seat: Seat, resumed: Option<&Manifest>) -> Result<()> {
        let marks = |part: usize| {
            let stored = resumed?.parts.get(&self.description.parts[part].name);
            Some(stored.map_or(&[][..], |stored| stored.marks()))
        };
        self.process_parts.iter().try_for_each(|(number, part)| part.start(seat, marks(*number)))
    }

    /// Process 0's start: takes the state over, and opens the sinks last, since they may empty files.
    fn lead(
        &mut self,
        seat: Seat,
        store: Option<&Store>,
        deployment: &Deployment,
    ) -> Result<Option<Committer>> {
        let Some(store) = store else {
            self.start_parts(seat, None)?;
            return self.sinks.drain(..).try_for_each(|(_, open)| open(None).map(drop)).map(|()| None);
        };
        let (mut last, mut upgrade_messages, mut previous_settings) = (None, Vec::new(), BTreeMap::new());
        let mut committer = Committer::claim(store, |newest| {
            self.description.accept(newest, store.location())?;
            if newest.restored.is_some() {
                upgrade_messages = self.description.apply_upgrade(newest)?;
            }
            previous_settings = std::mem::replace(&mut newest.settings, self.description.settings.clone());
            last = (!newest.parts.is_empty()).then_some((newest.number, newest.taken_at, newest.occasion));
            Ok(())
        })?;
        let resumed = committer.newest.clone();
        match (&resumed.restored, last) {
            (Some(restored), _) => {
                (deployment.notify)(&format!("Resuming from the savepoint `{}`.", restored.savepoint))
            }
            (None, Some((.., Occasion::Finished))) => (deployment.notify)(&format!(
                "This job has finished already. To run it afresh, delete the state in {}.",
                store.location()
            )),
            (None, Some((number, at, _))) => {
                (deployment.notify)(&format!("Resuming from checkpoint {number} of {at}."))
            }
            (None, None) => {}
        }
        upgrade_messages.iter().for_each(|message| (deployment.notify)(message));
        self.start_parts(seat, Some(&resumed))?;

        let mut parts =
            self.description.parts_of((0..self.description.parts.len()).map(|part| (part, Share::default())));
        parts.extend(resumed.parts.clone());
        let mut durabilities = Vec::new();
        for (part, open) in std::mem::take(&mut self.sinks) {
            let stored = resumed.parts.get(&self.description.parts[part].name);
            let resume = match (stored.and_then(|stored| store.bookmark_in(&stored.share)), &resumed.restored)
            {
                (None, _) => Resume::Start,
                (Some(bookmark), None) => Resume::From(bookmark),
                (Some(bookmark), Some(restored))
                    if restored.is_upgrade
                        && !self.description.has_new_destination(part, &previous_settings) =>
                {
                    Resume::From(Bookmark { is_upgrade: true, ..bookmark })
                }
                (Some(bookmark), Some(_)) => Resume::Savepoint(bookmark),
            };
            let Bookmark { value, durability, .. } = open(Some(resume))?;
            durabilities.push(durability);
            parts
                .entry(self.description.parts[part].name.clone())
                .and_modify(|sink| sink.share.marks = vec![value]);
        }
        // Where the sinks go on must be settled before they do, or a crash would append the same again.
        if resumed.restored.is_some() {
            committer.commit(Occasion::Started, resumed.workers, parts, durabilities, |_| ())?;
        }
        Ok(Some(committer))
    }
}

fn shared_checkpoint(store: &Store, number: u64) -> Result<Manifest> {
    store.checkpoint(number)?.ok_or_else(|| {
        Error::State(format!(
            "{} lacks checkpoint {number}, which process 0 has just written; all must share one state, on S3 or a \
             network file system",
            store.location()
        ))
    })
}

fn run_workers(process: &Arc<Process>, mesh: Option<&Mesh>) -> Result<(), String> {
    let (workers, hooks) = (process.deployment.workers, Hooks::default());
    let allocators = match mesh {
        None if workers == 1 => CommunicationConfig::Thread.try_build()?.0,
        None => CommunicationConfig::Process(workers).try_build()?.0,
        Some(mesh) => {
            let local = ProcessBuilder::new_typed_vector(workers, hooks.refill.clone(), None);
            let links = mesh.links.iter().map(|link| link.clone().map(LinkStream)).collect();
            let (builders, threads) =
                initialize_networking_from_sockets(local, links, mesh.seat.process, workers, hooks)
                    .map_err(|cause| cause.to_string())?;
            // Dropping it would panic if a link has broken. Leaving the mesh waits for the threads instead.
            std::mem::forget(threads);
            builders.into_iter().map(AllocatorBuilder::Tcp).collect()
        }
    };
    let process = Arc::clone(process);
    let work = move |timely: &mut _| worker::work(timely, &process);
    timely::execute::execute_from(allocators, Box::new(()), WorkerConfig::default(), work)?
        .join()
        .into_iter()
        .collect()
}
