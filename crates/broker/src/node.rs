//! What all clients and workers of one node share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};

use foldhash::HashMap;
use leveret_message::Table;
use leveret_queue::ConsumerId;
use leveret_storage::{Log, Space};
use parking_lot::{Mutex, RwLock};

use crate::announcements::text;
use crate::census::Clients;
use crate::definitions::Definitions;
use crate::gate::Gate;
use crate::inbox::Inbox;
use crate::mail::{Command, Errand, Note};
use crate::mailbox::Mailbox;
use crate::{Attempts, Clock, Event, Figures, QueueId, Settings};

/// Clients choose features by version, so this is the level of RabbitMQ that is implemented.
pub const COMPATIBLE_VERSION: &str = "4.2.5";

/// Why publishers must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Alarm {
    #[error("low on memory")]
    Memory,
    #[error("low on disk")]
    Disk,
}

pub struct Broker {
    pub settings: Settings,
    pub clock: Arc<dyn Clock>,
    pub(crate) definitions: Arc<RwLock<Definitions>>,
    pub(crate) log: Arc<Log>,
    pub space: Arc<Space>,
    pub(crate) shards: Vec<Mailbox<Command>>,
    /// One for each shard.
    pub(crate) loaders: Vec<Mailbox<Errand>>,
    /// Reads to try again at the next tick.
    pub(crate) failed_loads: Mutex<Vec<(usize, Errand)>>,
    pub(crate) checkpoints: Mailbox<Note>,
    pub(crate) clients: Mutex<Clients>,
    pub(crate) reply_addresses: Mutex<HashMap<Box<[u8]>, Caller>>,
    pub(crate) any_blocked: AtomicBool,
    /// See [`Client::count_buffered`](crate::Client::count_buffered).
    pub(crate) buffered: AtomicUsize,
    /// The weight of all that clients have handed over and that is not stored yet.
    pub(crate) unstored: AtomicUsize,
    pub(crate) attempts: Mutex<Attempts>,
    /// See [`Census`](crate::Census).
    pub(crate) churn: [AtomicU64; 7],
    pub(crate) routed: AtomicU64,
    pub(crate) dead_lettered: [AtomicU64; 4],
    /// A bit for each [`ExchangeKind`](crate::ExchangeKind).
    pub(crate) disabled_kinds: AtomicU64,
    pub(crate) events_enabled: AtomicBool,
    pub(crate) events_bound: AtomicBool,
    memory_alarm: AtomicBool,
    last_id: AtomicU64,
}

/// The consumer behind a direct reply-to address.
type Caller = (Arc<Inbox>, ConsumerId);

impl Broker {
    /// How often [`Self::tick`] expects to be called.
    pub const TICK: std::time::Duration = std::time::Duration::from_millis(250);

    pub(crate) fn new(
        settings: Settings,
        clock: Arc<dyn Clock>,
        definitions: Definitions,
        log: Arc<Log>,
        space: Arc<Space>,
    ) -> Self {
        Self {
            definitions: Arc::new(RwLock::new(definitions)),
            log,
            space,
            shards: (0..settings.shards).map(|_| Mailbox::default()).collect(),
            loaders: (0..settings.shards).map(|_| Mailbox::default()).collect(),
            failed_loads: Mutex::default(),
            checkpoints: Mailbox::default(),
            clients: Mutex::default(),
            reply_addresses: Mutex::default(),
            any_blocked: false.into(),
            buffered: 0.into(),
            unstored: 0.into(),
            attempts: Mutex::default(),
            churn: Default::default(),
            routed: 0.into(),
            dead_lettered: Default::default(),
            disabled_kinds: 0.into(),
            events_enabled: true.into(),
            events_bound: false.into(),
            memory_alarm: false.into(),
            last_id: 0.into(),
            settings,
            clock,
        }
    }

    pub(crate) fn next_id(&self) -> std::num::NonZeroU64 {
        std::num::NonZeroU64::MIN.saturating_add(self.last_id.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn shard_of(&self, queue: QueueId) -> usize {
        (queue.0 % self.shards.len() as u64) as usize
    }

    pub(crate) fn send_to(&self, queue: QueueId, command: Command) {
        self.shards[self.shard_of(queue)].send(command);
    }

    /// Gives `next`, if any, its turn at the gate.
    pub(crate) fn wake(&self, gate: &Arc<Gate>, next: Option<QueueId>) {
        if let Some(queue) = next {
            self.send_to(queue, Command::Wake(queue, gate.clone()));
        }
    }

    pub fn alarm(&self) -> Option<Alarm> {
        if self.space.is_low() {
            Some(Alarm::Disk)
        } else {
            self.memory_alarm.load(Ordering::Relaxed).then_some(Alarm::Memory)
        }
    }

    pub fn is_raised(&self, alarm: Alarm) -> bool {
        if alarm == Alarm::Disk {
            self.space.is_low()
        } else {
            self.memory_alarm.load(Ordering::Relaxed)
        }
    }

    /// The global parameter, or else the node's name.
    pub fn cluster_name(&self) -> String {
        let stored = self.inspect(|topology| {
            serde_json::from_str(topology.global_parameters.get("cluster_name")?).ok()
        });
        stored.unwrap_or_else(|| self.settings.node_name.clone())
    }

    /// Those of the queues that still exist, as they are now.
    pub async fn figures(
        &self,
        queues: impl Iterator<Item = QueueId>,
    ) -> HashMap<QueueId, Figures> {
        let mut wanted = vec![Vec::new(); self.shards.len()];
        queues.for_each(|id| wanted[self.shard_of(id)].push(id));
        let mut all = HashMap::with_capacity_and_hasher(
            wanted.iter().map(Vec::len).sum(),
            Default::default(),
        );
        let (answers, mut awaited) = (Arc::new(Mailbox::default()), 0);
        for (shard, ids) in self.shards.iter().zip(wanted).filter(|(_, ids)| !ids.is_empty()) {
            awaited += usize::from(shard.send(Command::Report(ids, answers.clone())));
        }
        while awaited > 0 {
            for part in answers.receive().await {
                all.extend(part);
                awaited -= 1;
            }
        }
        all
    }

    /// Moves time on, and takes the caller's word on memory. It measures the disk, which may block.
    pub fn tick(&self, memory_is_short: bool) {
        let alarms = [(Alarm::Memory, "memory"), (Alarm::Disk, "disk")]
            .map(|(alarm, source)| (alarm, source, self.is_raised(alarm)));
        self.memory_alarm.store(memory_is_short, Ordering::Relaxed);
        self.space.refresh();
        for (_, source, was) in
            alarms.into_iter().filter(|&(alarm, _, was)| was != self.is_raised(alarm))
        {
            let headers = [("source", text(source)), ("node", text(&self.settings.node_name))];
            self.announce(if was { "alarm.cleared" } else { "alarm.set" }, || {
                Table::from_iter(headers)
            });
        }
        if memory_is_short {
            self.shards.iter().for_each(|shard| _ = shard.send(Command::FreeMemory));
        }
        let unblocked = self.alarm().is_none() && self.any_blocked.swap(false, Ordering::SeqCst);
        let now = self.clock.now();
        for inbox in self.clients.lock().inboxes.values() {
            if unblocked {
                inbox.events.send(Event::TryAgain);
            }
            if inbox.acks_due.load(Ordering::Relaxed) < now {
                inbox.acks_due.store(u64::MAX, Ordering::Relaxed);
                inbox.events.send(Event::AcksDue);
            }
        }
        for (shard, errand) in std::mem::take(&mut *self.failed_loads.lock()) {
            self.loaders[shard].send(errand);
        }
        self.log.tick();
        self.checkpoints.send(Note::Tick);
    }

    /// Tells every client to leave, and lets no more in.
    pub fn dismiss_clients(&self) {
        self.clients.lock().dismissed = true;
        self.dismiss("broker forced connection closure with reason 'shutdown'", |_| true);
    }

    /// Has the workers write a last checkpoint and finish, once every client has been dropped.
    pub fn stop(&self) {
        self.checkpoints.send(Note::Stop);
    }
}
