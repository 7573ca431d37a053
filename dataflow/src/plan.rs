//! What a pipeline has been told to do, and the checks made before it does.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::rc::Rc;
use std::sync::Arc;

use crate::checkpoint::{Description, PartKind, PartPlan};
use crate::lineage::{OperatorInput, Producer, StatefulProducer, StreamLineage};
use crate::runtime::{Assembly, Job, OpenSink, PortId, ProcessPart, Step, check_workers};
use crate::source::{Pace, Progress};
use crate::{Deployment, Era, Error, Result, Span, Tally, Timing, monitor};

/// Shared by a pipeline and its streams.
#[derive(Clone, Default)]
pub(crate) struct Plan(Rc<RefCell<Parts>>);

/// Opens a source, given how many partitions earlier ones have, and whether there is a cluster.
type OpenSource = Box<dyn FnOnce(&mut usize, bool) -> Result<OpenedSource>>;

pub(crate) struct OpenedSource {
    pub source: Arc<dyn ProcessPart>,
    /// What each of its partitions is.
    pub identities: Vec<Option<String>>,
    pub is_live: bool,
}

#[derive(Default)]
struct Parts {
    nodes: Vec<Node>,
    /// The node that steps and ports are being added to.
    current: Option<usize>,
    ports: Vec<PortPlan>,
    steps: Vec<(usize, Step)>,
    /// What checkpoints hold, each with its node. The next three go by their places here.
    stored: Vec<(usize, PartPlan)>,
    sources: Vec<(usize, Progress, OpenSource)>,
    sinks: Vec<(usize, OpenSink)>,
    tallies: Vec<(usize, Tally)>,
    settings: Vec<Setting>,
    /// Streams that are read as final only because their sources allow no lateness.
    zero_lateness_dependents: Vec<PortId>,
    /// A node whose state cannot be saved, and why.
    unsaved: Option<(usize, &'static str)>,
    pace: Arc<Pace>,
    mistake: Option<String>,
}

/// An operator as the user sees it, which may take many steps to build.
struct Node {
    name: String,
    era: Era,
    is_stateful: bool,
    inputs: Vec<PortId>,
}

/// A value that a checkpoint is valid only under.
struct Setting {
    /// `None` for a setting of the whole pipeline.
    node: Option<usize>,
    name: String,
    value: String,
    scope: SettingScope,
}

/// When a setting may change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SettingScope {
    /// Only with a new state.
    State,
    /// Also when a savepoint is restored.
    Savepoint,
}

struct PortPlan {
    node: usize,
    lineage: StreamLineage,
    /// If this operator has pre-aggregated the stream: the input of that step.
    pre_aggregation_input: Option<OperatorInput>,
    /// What to call its rows, as long as they need a reader and have none.
    unread: Option<&'static str>,
}

impl Node {
    /// The other nodes that this one, whose number is `own`, reads.
    fn feeders(&self, own: usize, ports: &[PortPlan]) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|port| ports[port.0].node).filter(move |from| *from != own)
    }

    fn full_name(&self) -> String {
        if self.era == Era::Live { self.name.clone() } else { format!("{} in hindsight", self.name) }
    }
}

impl Plan {
    /// Makes all that `build` adds one operator, unless it is part of a larger one.
    pub fn operator<R>(&self, name: &str, era: Era, build: impl FnOnce() -> R) -> R {
        let outer = self.0.borrow().current;
        if outer.is_none() {
            let mut parts = self.0.borrow_mut();
            parts.current = Some(parts.nodes.len());
            parts.nodes.push(Node { name: name.into(), era, is_stateful: false, inputs: Vec::new() });
        }
        let built = build();
        self.0.borrow_mut().current = outer;
        built
    }

    fn current(&self) -> usize {
        self.0.borrow().current.expect("an operator is being built")
    }

    pub fn step(&self, step: impl Fn(&mut Assembly<'_>) -> Result<()> + Send + Sync + 'static) {
        let node = self.current();
        self.0.borrow_mut().steps.push((node, Box::new(step)));
    }

    /// A port that something must read, unless `rows` is `None`.
    pub fn new_port(&self, rows: Option<&'static str>) -> PortId {
        let (node, mut parts) = (self.current(), self.0.borrow_mut());
        parts.ports.push(PortPlan {
            node,
            lineage: StreamLineage::default(),
            pre_aggregation_input: None,
            unread: rows,
        });
        PortId(parts.ports.len() - 1)
    }

    pub fn read(&self, port: PortId) -> PortId {
        let (node, mut parts) = (self.current(), self.0.borrow_mut());
        parts.nodes[node].inputs.push(port);
        parts.ports[port.0].unread = None;
        port
    }

    /// Records that the stream at `to` derives from the one at `from`.
    pub fn connect(&self, from: PortId, to: PortId) {
        let mut parts = self.0.borrow_mut();
        let [from_plan, to_plan] =
            parts.ports.get_disjoint_mut([from.0, to.0]).expect("two ports of this plan");
        to_plan.lineage.inputs.push(from);
        to_plan.lineage.sources.extend(&from_plan.lineage.sources);
        to_plan.pre_aggregation_input =
            from_plan.pre_aggregation_input.filter(|_| from_plan.node == to_plan.node);
    }

    pub fn set_source(&self, port: PortId, part: usize) {
        let lineage = &mut self.0.borrow_mut().ports[port.0].lineage;
        (lineage.producer, lineage.sources) = (Producer::Source(part), [part].into());
    }

    /// Records that the step which reads `input` pre-aggregates it.
    pub fn set_pre_aggregation(&self, input: OperatorInput) {
        self.0.borrow_mut().ports[input.reader.0].pre_aggregation_input.get_or_insert(input);
    }

    /// Records that the step which reads `input` keeps state in the checkpoint part `part`.
    pub fn set_stateful(&self, input: OperatorInput, part: usize) {
        let port = &mut self.0.borrow_mut().ports[input.reader.0];
        let input = port.pre_aggregation_input.take().unwrap_or(input);
        port.lineage.producer =
            Producer::Stateful(StatefulProducer { part, input, lookback: Span::ZERO, warm_up: None });
    }

    /// Modifies the step that emits `port`, if it keeps state.
    pub fn update_producer(&self, port: PortId, update: impl FnOnce(&mut StatefulProducer)) {
        if let Producer::Stateful(producer) = &mut self.0.borrow_mut().ports[port.0].lineage.producer {
            update(producer);
        }
    }

    /// Records that the stream at `port` is read as final, which holds only without lateness.
    pub fn require_zero_lateness(&self, port: PortId) {
        self.0.borrow_mut().zero_lateness_dependents.push(port);
    }

    pub fn keeps_state(&self) {
        let node = self.current();
        self.0.borrow_mut().nodes[node].is_stateful = true;
    }

    pub fn rename(&self, port: PortId, name: &str) {
        let mut parts = self.0.borrow_mut();
        let node = parts.ports[port.0].node;
        // Within an operator, a name belongs to a part of it, which has none of its own.
        if parts.current != Some(node) {
            parts.nodes[node].name = name.into();
        }
    }

    pub fn name_of(&self, port: PortId) -> String {
        let parts = self.0.borrow();
        parts.nodes[parts.ports[port.0].node].full_name()
    }

    /// Whether the stream at `port` comes directly from a source.
    pub fn is_source(&self, port: PortId) -> bool {
        matches!(self.0.borrow().ports[port.0].lineage.producer, Producer::Source(_))
    }

    pub fn is(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }

    /// Adds something that checkpoints hold to the operator being built, and returns its number.
    pub fn add_part(&self, label: &str, version: u32) -> usize {
        let (node, mut parts) = (self.current(), self.0.borrow_mut());
        let part = PartPlan { name: label.into(), operator: String::new(), version, kind: PartKind::Other };
        parts.stored.push((node, part));
        parts.stored.len() - 1
    }

    pub fn set_optional(&self, part: usize) {
        self.0.borrow_mut().stored[part].1.kind = PartKind::OptionalState;
    }

    pub fn cannot_be_saved<T>(&self, why: &'static str) -> Option<T> {
        let node = self.current();
        self.0.borrow_mut().unsaved.get_or_insert((node, why));
        None
    }

    /// Adds a source, whose part has been added.
    pub fn add_source(&self, part: usize, timing: Timing, progress: Progress, open: OpenSource) {
        let mut parts = self.0.borrow_mut();
        parts.stored[part].1.kind = PartKind::Source(timing);
        parts.sources.push((part, progress, open));
    }

    pub fn add_sink(&self, input: PortId, open: OpenSink) -> usize {
        let part = self.add_part("sink", 1);
        let mut parts = self.0.borrow_mut();
        parts.stored[part].1.kind = PartKind::Sink(input);
        parts.sinks.push((part, open));
        part
    }

    pub fn add_tally(&self, tally: &Tally) {
        if !self.0.borrow().tallies.iter().any(|(_, other)| other.is(tally)) {
            let part = self.add_part("tally", 1);
            self.0.borrow_mut().tallies.push((part, tally.clone()));
        }
    }

    pub fn add_setting(&self, name: &str, value: String, scope: SettingScope) {
        self.0.borrow_mut().settings.push(Setting { node: None, name: name.into(), value, scope });
    }

    pub fn add_operator_setting(&self, name: &str, value: String, scope: SettingScope) {
        let node = Some(self.current());
        self.0.borrow_mut().settings.push(Setting { node, name: name.into(), value, scope });
    }

    /// A description that has only the settings of the whole pipeline.
    pub fn describe_own_settings(&self) -> Description {
        let parts = self.0.borrow();
        let own = || parts.settings.iter().filter(|setting| setting.node.is_none());
        let adjustable = own().filter(|setting| setting.scope == SettingScope::Savepoint);
        Description {
            settings: own().map(|setting| (setting.name.clone(), setting.value.clone())).collect(),
            adjustable_settings: BTreeSet::from_iter(adjustable.map(|setting| setting.name.clone())),
            ..Description::default()
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        self.0.borrow().sources.iter().map(|(_, progress, _)| progress.clone()).collect()
    }

    pub fn pace(&self) -> Arc<Pace> {
        Arc::clone(&self.0.borrow().pace)
    }

    /// Notes a mistake to report later, so that building a pipeline needs no `?` at every step.
    pub fn refuse(&self, mistake: String) {
        self.0.borrow_mut().mistake.get_or_insert(mistake);
    }

    pub fn check(&self) -> Result<()> {
        let parts = self.0.borrow();
        let mut names: Vec<_> =
            parts.nodes.iter().filter(|node| node.is_stateful).map(Node::full_name).collect();
        names.sort();
        let twice = names.windows(2).find(|pair| pair[0] == pair[1]).map(|pair| {
            format!("two stateful operators are named `{}`; follow one with `.named(\"...\")`", pair[0])
        });
        let unread = parts.ports.iter().find_map(|port| {
            let (rows, name) = (port.unread?, parts.nodes[port.node].full_name());
            Some(format!(
                "nothing reads the {rows} of `{name}`; `.write(...)` them to a sink, or `.discard()` them"
            ))
        });
        parts.mistake.clone().or(twice).or(unread).map_or(Ok(()), |mistake| Err(Error::Plan(mistake)))
    }

    /// Checks the plan, and opens its sources.
    pub fn open(&self, deployment: &Deployment) -> Result<Job> {
        check_workers(deployment.workers)?;
        self.check()?;
        let Parts {
            nodes,
            ports,
            steps,
            stored,
            sources,
            sinks,
            tallies,
            mut settings,
            zero_lateness_dependents,
            unsaved,
            ..
        } = self.0.take();
        let operators = numbered(nodes.iter().map(Node::full_name));
        if let Some((node, why)) = unsaved.filter(|_| deployment.state.is_some()) {
            return Err(Error::Plan(format!("`{}` cannot be checkpointed: {why}", operators[node])));
        }
        let mut process_parts: BTreeMap<_, _> = tallies
            .into_iter()
            .map(|(part, tally)| (part, Arc::new(tally) as Arc<dyn ProcessPart>))
            .collect();
        let (mut earlier_partitions, mut is_any_live, mut progresses) = (0, false, Vec::new());
        for (part, progress, open) in sources {
            let (OpenedSource { source, identities, is_live }, node) =
                (open(&mut earlier_partitions, deployment.cluster.is_some())?, Some(stored[part].0));
            process_parts.insert(part, source);
            progresses.push((operators[stored[part].0].clone(), progress));
            is_any_live |= is_live;
            let create_setting = |name, value| Setting { node, name, value, scope: SettingScope::State };
            if !is_live {
                settings
                    .push(create_setting("the number of partitions".into(), identities.len().to_string()));
            }
            let identified =
                identities.into_iter().enumerate().filter_map(|(at, identity)| Some((at, identity?)));
            settings
                .extend(identified.map(|(at, identity)| create_setting(format!("partition {at}"), identity)));
        }
        let names =
            numbered(stored.iter().map(|(node, part)| format!("{}: {}", operators[*node], part.name)));
        let named = |((node, part), name): ((usize, _), _)| PartPlan {
            name,
            operator: operators[node].clone(),
            ..part
        };
        let get_full_name = |Setting { node, name, .. }: &Setting| {
            node.map_or_else(|| name.clone(), |node| format!("{name} of `{}`", operators[node]))
        };
        let adjustable = settings.iter().filter(|setting| setting.scope == SettingScope::Savepoint);
        let dependents =
            zero_lateness_dependents.into_iter().map(|port| (port, operators[ports[port.0].node].clone()));
        let shown = |(index, (node, name)): (usize, (&Node, &String))| monitor::Node {
            name: name.clone(),
            is_stateful: node.is_stateful,
            inputs: node.feeders(index, &ports).collect(),
        };
        Ok(Job {
            operators: nodes.iter().zip(&operators).enumerate().map(shown).collect(),
            sources: progresses,
            steps: steps.into_iter().map(|(node, step)| (nodes[node].full_name().into(), step)).collect(),
            description: Description {
                settings: settings.iter().map(|it| (get_full_name(it), it.value.clone())).collect(),
                adjustable_settings: adjustable.map(get_full_name).collect(),
                streams: ports.iter().map(|port| port.lineage.clone()).collect(),
                zero_lateness_dependents: dependents.collect(),
                parts: stored.into_iter().zip(names).map(named).collect(),
                is_live: is_any_live,
            },
            process_parts,
            sinks,
        })
    }

    pub fn mermaid(&self) -> String {
        let (parts, mut chart) = (self.0.borrow(), String::from("flowchart TD\n"));
        let plain = |letter: char| match letter.is_alphanumeric() || " _-/.,:".contains(letter) {
            true => letter.to_string(),
            false => format!("#{};", u32::from(letter)),
        };
        for (index, node) in parts.nodes.iter().enumerate() {
            let (open, close) = if node.is_stateful { ("[(", ")]") } else { ("[", "]") };
            let label: String = node.full_name().chars().map(plain).collect();
            writeln!(chart, "  n{index}{open}\"{label}\"{close}").expect("writing to memory");
            for from in node.feeders(index, &parts.ports) {
                writeln!(chart, "  n{from} --> n{index}").expect("writing to memory");
            }
        }
        chart
    }
}

/// The names, with a number after each that has come before.
fn numbered(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeMap::new();
    let number = |name: String| match *seen.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
        1 => name,
        count => format!("{name} {count}"),
    };
    names.map(number).collect()
}
