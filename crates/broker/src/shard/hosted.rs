//! A queue as its shard holds it.

use leveret_queue::{Disposal, Queue, Rules};
use leveret_storage::QueueImage;
use leveret_topology::Topology;

use crate::inbox::Link;
use crate::{QueueId, Settings};

/// What the topology says about a queue.
pub(crate) struct Charter {
    durable: bool,
    auto_delete: bool,
    rules: Rules,
}

impl Charter {
    /// None unless `id` is that of a queue or a delayed exchange.
    pub fn of(topology: &Topology, id: QueueId) -> Option<Self> {
        if let Some(entry) = topology.queue(id) {
            let (durable, auto_delete) = (entry.spec.survives_restart(), entry.spec.auto_delete);
            return Some(Self { durable, auto_delete, rules: entry.rules() });
        }
        let rules = Rules { disposal: Disposal::Release, ..Rules::default() };
        let is_delayed = topology.exchange_with_id(id)?.is_delayed;
        is_delayed.then_some(Self { durable: true, auto_delete: false, rules })
    }
}

pub(crate) struct Hosted {
    pub queue: Queue<Link>,
    pub(super) auto_delete: bool,
    /// Whether it is in [`Shard::touched`](super::Shard::touched).
    pub(super) touched: bool,
    /// Its entry in [`Shard::timers`](super::Shard::timers).
    pub(super) wake_at: Option<u64>,
    /// So that dropped dead letters are reported once.
    pub(super) has_dropped: bool,
}

impl Hosted {
    pub fn new(
        image: QueueImage,
        Charter { durable, auto_delete, mut rules }: Charter,
        settings: &Settings,
        now: u64,
    ) -> Result<Box<Self>, postcard::Error> {
        rules.ack_timeout = rules.ack_timeout.or(Some(settings.ack_timeout));
        let queue = Queue::new(image, durable, rules, settings.windows, now)?;
        Ok(Box::new(Self { queue, auto_delete, touched: false, wake_at: None, has_dropped: false }))
    }
}
