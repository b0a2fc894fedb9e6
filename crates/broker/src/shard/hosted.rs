//! A queue as its shard holds it.

use std::sync::Arc;

use leveret_queue::{Disposal, Queue, Rules, Surroundings};
use leveret_storage::{QueueImage, Ticket};
use leveret_topology::{QueueEntry, Topology};

use super::Deferred;
use crate::inbox::Link;
use crate::{QueueId, Settings};

/// What the topology says about a queue. That of a delayed exchange has no entry.
pub(crate) struct Charter(Option<Arc<QueueEntry>>);

impl Charter {
    /// None unless `id` is that of a queue or a delayed exchange.
    pub fn of(topology: &Topology, id: QueueId) -> Option<Self> {
        let is_delayed = || topology.exchange_with_id(id).is_some_and(|it| it.is_delayed);
        let entry = topology.queue(id).cloned();
        (entry.is_some() || is_delayed()).then_some(Self(entry))
    }

    fn rules(&self, settings: &Settings) -> Rules {
        let Some(entry) = &self.0 else {
            return Rules { disposal: Disposal::Release, ..Rules::default() };
        };
        let rules = entry.rules();
        Rules { ack_timeout: rules.ack_timeout.or(Some(settings.ack_timeout)), ..rules }
    }
}

pub(crate) struct Hosted {
    pub queue: Queue<Link>,
    pub(super) entry: Option<Arc<QueueEntry>>,
    /// It stays only until its dead letters have left.
    pub(super) is_deleted: bool,
    /// Its last advance left it over its limit. Publishers' receipts wait until one does not.
    pub(super) is_behind: bool,
    pub(super) held_back: Vec<(Ticket, Deferred)>,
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
        charter: Charter,
        settings: &Settings,
        now: u64,
    ) -> Result<Box<Self>, postcard::Error> {
        let durable = charter.0.as_ref().is_none_or(|entry| entry.spec.survives_restart());
        let queue = Queue::new(image, durable, charter.rules(settings), settings.windows, now)?;
        let (is_deleted, is_behind, held_back, touched, wake_at, has_dropped) = Default::default();
        Ok(Box::new(Self {
            queue,
            entry: charter.0,
            is_deleted,
            is_behind,
            held_back,
            touched,
            wake_at,
            has_dropped,
        }))
    }

    /// Notes it, once, for the advance at the end of this round.
    pub(super) fn touch(&mut self, id: QueueId, touched: &mut Vec<QueueId>) {
        if !std::mem::replace(&mut self.touched, true) {
            touched.push(id);
        }
    }

    pub(super) fn amend(&mut self, charter: Charter, settings: &Settings, env: &Surroundings) {
        self.queue.set_rules(charter.rules(settings), env);
        (self.entry, self.has_dropped) = (charter.0, false);
    }
}
