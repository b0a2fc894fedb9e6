//! The state, and how commands change it. Applying never fails, so a stored command means the same
//! to every later version, whatever its checks refuse.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use leveret_message::Table;
use leveret_queue::Filter;

use crate::routing::Bindings;
use crate::{
    Binding, Command, Destination, ExchangeKind, ExchangeSpec, Name, QueueId, QueueSpec, Resource,
};

/// Name, type and whether it is internal.
const BUILT_IN: [(&str, ExchangeKind, bool); 6] = [
    ("amq.direct", ExchangeKind::Direct, false),
    ("amq.fanout", ExchangeKind::Fanout, false),
    ("amq.topic", ExchangeKind::Topic, false),
    ("amq.headers", ExchangeKind::Headers, false),
    ("amq.match", ExchangeKind::Headers, false),
    ("amq.rabbitmq.trace", ExchangeKind::Topic, true),
];

/// Roughly the memory of a queue, exchange or binding, without its arguments and key.
const OBJECT_WEIGHT: usize = 512;

#[derive(Debug, Default)]
pub struct Topology {
    /// How many commands have been applied.
    version: u64,
    last_queue_id: u64,
    vhosts: HashMap<Name, Vhost>,
    queues: HashMap<QueueId, QueueEntry>,
    /// The exchanges that have an id.
    numbered: HashMap<QueueId, ExchangeRef>,
    /// Those that were deleted since [`Self::take_ended`].
    ended: Vec<QueueId>,
    weight: usize,
}

#[derive(Debug, Default)]
pub struct Vhost {
    pub(crate) name: Name,
    pub(crate) exchanges: HashMap<Name, Exchange>,
    pub(crate) queues: HashMap<Name, QueueId>,
    /// Each destination with each exchange that is bound to it.
    sources: BTreeSet<(Destination, Name)>,
    /// The queues that need a time of arrival, and those that may refuse a message.
    pub(crate) timing: HashSet<QueueId>,
    pub(crate) refusing: HashSet<QueueId>,
    /// The ids of exchanges that the current command has deleted.
    ended: Vec<QueueId>,
}

#[derive(Debug)]
pub(crate) struct Exchange {
    pub spec: ExchangeSpec,
    pub alternate: Option<Name>,
    pub bindings: Bindings,
    id: Option<QueueId>,
    /// The queue that holds its delayed messages.
    pub holder: Option<QueueId>,
    pub filter: Option<Filter>,
}

/// An exchange that has an id.
#[derive(Clone, Debug)]
pub struct ExchangeRef {
    pub vhost: Name,
    pub name: Name,
    /// A queue with that id holds its messages.
    pub is_delayed: bool,
}

#[derive(Clone, Debug)]
pub struct QueueEntry {
    pub id: QueueId,
    pub vhost: Name,
    pub name: Name,
    pub spec: QueueSpec,
}

fn weight(arguments: &Table, key: &str) -> usize {
    // Each word of a topic key may be a node of the trie.
    OBJECT_WEIGHT + arguments.view().as_bytes().len() + key.split('.').count() * OBJECT_WEIGHT / 4
}

impl Topology {
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Roughly the memory that the definitions take.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn next_queue_id(&self) -> QueueId {
        QueueId(self.last_queue_id + 1)
    }

    pub fn vhost(&self, name: &str) -> Option<&Vhost> {
        self.vhosts.get(name)
    }

    pub fn queue(&self, id: QueueId) -> Option<&QueueEntry> {
        self.queues.get(&id)
    }

    pub fn queues(&self) -> impl Iterator<Item = &QueueEntry> {
        self.queues.values()
    }

    pub fn exchange_with_id(&self, id: QueueId) -> Option<&ExchangeRef> {
        self.numbered.get(&id)
    }

    /// Names a queue or exchange for the log.
    pub fn describe(&self, id: QueueId) -> String {
        let exchange = self.exchange_with_id(id).map(|it| Resource::exchange(&it.vhost, &it.name));
        let resource = self.queue(id).map(QueueEntry::resource).or(exchange);
        resource.map_or_else(|| "a deleted queue".into(), |resource| resource.to_string())
    }

    /// The ids of all queues, and of the exchanges that hold messages as a queue does.
    pub fn holders(&self) -> impl Iterator<Item = QueueId> {
        let delayed = self.numbered.iter().filter(|(_, exchange)| exchange.is_delayed);
        self.queues.keys().chain(delayed.map(|(id, _)| id)).copied()
    }

    /// The ids of the exchanges that have been deleted since the last call.
    pub fn take_ended(&mut self) -> Vec<QueueId> {
        std::mem::take(&mut self.ended)
    }

    /// Applies `command`, and returns the record that [`Self::replay`] takes.
    pub fn apply(&mut self, command: Command) -> Vec<u8> {
        self.version += 1;
        let record = encode(&(self.version, &command));
        self.change(command);
        record
    }

    /// Applies a stored command, unless the snapshot held it already.
    pub fn replay(&mut self, record: &[u8]) -> Result<(), postcard::Error> {
        let (version, command) = postcard::from_bytes(record)?;
        if version > self.version {
            self.version = version;
            self.change(command);
        }
        Ok(())
    }

    pub fn snapshot(&self) -> Vec<u8> {
        let mut commands =
            Vec::from_iter(self.vhosts.keys().map(|name| Command::AddVhost { name: name.clone() }));
        commands.extend(self.queues().cloned().map(|QueueEntry { id, vhost, name, spec }| {
            Command::DeclareQueue { vhost, name, id, spec }
        }));
        let exchanges = || {
            let vhosts = self.vhosts.iter();
            vhosts.flat_map(|(vhost, contents)| {
                contents.exchanges.iter().map(move |entry| (vhost, entry))
            })
        };
        commands.extend(exchanges().map(|(vhost, (name, exchange))| Command::DeclareExchange {
            vhost: vhost.clone(),
            name: name.clone(),
            id: exchange.id,
            spec: exchange.spec.clone(),
        }));
        for (vhost, (source, exchange)) in exchanges() {
            let bind =
                |binding| Command::Bind { vhost: vhost.clone(), source: source.clone(), binding };
            commands.extend(exchange.bindings.iter().cloned().map(bind));
        }
        encode(&(self.version, self.last_queue_id, commands))
    }

    /// `history` is a snapshot followed by records, or empty.
    pub fn restore(history: &[Vec<u8>]) -> Result<Self, postcard::Error> {
        let Some((snapshot, records)) = history.split_first() else { return Ok(Self::default()) };
        let (version, last_queue_id, commands): (_, _, Vec<Command>) =
            postcard::from_bytes(snapshot)?;
        let mut topology = Self { version, last_queue_id, ..Self::default() };
        commands.into_iter().for_each(|command| _ = topology.change(command));
        records.iter().try_for_each(|record| topology.replay(record))?;
        Ok(topology)
    }

    /// `None` if the command names something that is missing, which only a repair can cause.
    fn change(&mut self, command: Command) -> Option<()> {
        match command {
            Command::AddVhost { name } => {
                let vhost =
                    self.vhosts.entry(name.clone()).or_insert(Vhost { name, ..Vhost::default() });
                for (name, kind, internal) in BUILT_IN {
                    let arguments = Table::default();
                    let spec = ExchangeSpec {
                        kind,
                        durable: true,
                        auto_delete: false,
                        internal,
                        arguments,
                    };
                    self.weight += vhost.add_exchange(name.into(), None, spec);
                }
            }
            Command::DeclareExchange { vhost, name, id, spec } => {
                self.last_queue_id = self.last_queue_id.max(id.map_or(0, |id| id.0));
                let is_delayed = spec.kind == ExchangeKind::Delayed;
                self.weight += self.vhosts.get_mut(&vhost)?.add_exchange(name.clone(), id, spec);
                self.numbered.extend(id.map(|id| (id, ExchangeRef { vhost, name, is_delayed })));
            }
            Command::DeleteExchange { vhost, name } => {
                self.weight -= self.vhosts.get_mut(&vhost)?.remove(Destination::Exchange(name));
                self.note_ended(&vhost);
            }
            Command::DeclareQueue { vhost, name, id, spec } => {
                self.last_queue_id = self.last_queue_id.max(id.0);
                if let Some(&namesake) = self.vhosts.get(&vhost)?.queues.get(&name) {
                    self.change(Command::DeleteQueue { id: namesake });
                }
                let entry = QueueEntry { id, vhost, name, spec };
                let (vhost, rules) = (self.vhosts.get_mut(&entry.vhost)?, entry.rules());
                vhost.queues.insert(entry.name.clone(), id);
                vhost.timing.extend(rules.needs_arrival().then_some(id));
                vhost.refusing.extend(rules.may_refuse().then_some(id));
                self.weight += weight(&entry.spec.arguments, "");
                self.queues.insert(id, entry);
            }
            Command::DeleteQueue { id } => {
                let entry = self.queues.remove(&id)?;
                let vhost = self.vhosts.get_mut(&entry.vhost)?;
                vhost.queues.remove(&entry.name);
                vhost.timing.remove(&id);
                vhost.refusing.remove(&id);
                self.weight -=
                    weight(&entry.spec.arguments, "") + vhost.remove(Destination::Queue(id));
                self.note_ended(&entry.vhost);
            }
            Command::Bind { vhost, source, binding } => {
                let vhost = self.vhosts.get_mut(&vhost)?;
                let name = match &binding.destination {
                    Destination::Queue(id) => self.queues.get(id)?.name.clone(),
                    Destination::Exchange(name) => vhost.exchanges.get_key_value(name)?.0.clone(),
                };
                let (destination, added) =
                    (binding.destination.clone(), weight(&binding.arguments, &binding.key));
                vhost.exchanges.get_mut(&source)?.bindings.insert(binding, name).then_some(())?;
                vhost.sources.insert((destination, source));
                self.weight += added;
            }
            Command::Unbind { vhost: name, source, binding } => {
                let vhost = self.vhosts.get_mut(&name)?;
                let mut unused = Vec::new();
                self.weight -= vhost.unbind(&source, &binding, &mut unused);
                self.weight -= unused.pop().map_or(0, |exchange| vhost.remove(exchange));
                self.note_ended(&name);
            }
        }
        Some(())
    }

    fn note_ended(&mut self, vhost: &str) {
        for id in self.vhosts.get_mut(vhost).into_iter().flat_map(|vhost| vhost.ended.drain(..)) {
            self.numbered.remove(&id);
            self.ended.push(id);
        }
    }
}

/// Each method returns the weight that it added or removed.
impl Vhost {
    fn add_exchange(&mut self, name: Name, id: Option<QueueId>, spec: ExchangeSpec) -> usize {
        if self.exchanges.contains_key(&name) {
            return 0;
        }
        let added = weight(&spec.arguments, "");
        let exchange = Exchange {
            alternate: spec.alternate(),
            bindings: Bindings::new(&spec),
            id,
            holder: id.filter(|_| spec.kind == ExchangeKind::Delayed),
            filter: id.and_then(|id| spec.filter(id)),
            spec,
        };
        self.exchanges.insert(name, exchange);
        added
    }

    /// Adds `source` to `unused` if it is auto-delete and this was its last binding.
    fn unbind(&mut self, source: &Name, binding: &Binding, unused: &mut Vec<Destination>) -> usize {
        let Some(exchange) = self.exchanges.get_mut(source) else { return 0 };
        if !exchange.bindings.remove(binding) {
            return 0;
        }
        if exchange.bindings.to(&binding.destination).next().is_none() {
            self.sources.remove(&(binding.destination.clone(), source.clone()));
        }
        if exchange.spec.auto_delete && exchange.bindings.is_empty() {
            unused.push(Destination::Exchange(source.clone()));
        }
        weight(&binding.arguments, &binding.key)
    }

    /// Removes the bindings to `first`, the exchange itself if it is one, and in turn every
    /// auto-delete exchange that this leaves without bindings.
    fn remove(&mut self, first: Destination) -> usize {
        let (mut doomed, mut removed) = (vec![first], 0);
        while let Some(destination) = doomed.pop() {
            if let Destination::Exchange(name) = &destination
                && let Some(exchange) = self.exchanges.remove(name)
            {
                removed += weight(&exchange.spec.arguments, "");
                self.ended.extend(exchange.id);
                for binding in exchange.bindings.iter() {
                    self.sources.remove(&(binding.destination.clone(), name.clone()));
                    removed += weight(&binding.arguments, &binding.key);
                }
            }
            let sources = self.sources.range((destination.clone(), Name::default())..);
            let bindings: Vec<_> = sources
                .take_while(|(bound, _)| *bound == destination)
                .filter_map(|(_, source)| Some((source, self.exchanges.get(source)?)))
                .flat_map(|(source, exchange)| {
                    exchange
                        .bindings
                        .to(&destination)
                        .map(|binding| (source.clone(), binding.clone()))
                })
                .collect();
            for (source, binding) in bindings {
                removed += self.unbind(&source, &binding, &mut doomed);
            }
        }
        removed
    }
}

fn encode(value: &impl serde::Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises into a vector")
}
