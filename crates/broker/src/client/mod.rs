//! One connection's handle on the broker. Publishes and settlements gather here until
//! [`Client::flush`]; a method named `request_…` is answered by one [`Event::Reply`].

mod admission;
mod affinity;
mod consume;
mod declare;
mod publish;
mod receipts;
mod transaction;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Context;

pub use admission::Admission;
pub use consume::PrefetchLimit;
pub use declare::{Binder, QueueRef};
use foldhash::HashMap;
use leveret_storage::{Hold, Ticket};
use leveret_topology::{Command as Change, Owner, Sender};
use parking_lot::{ArcRwLockReadGuard, RawRwLock};
pub use publish::{Publication, Published};
pub use receipts::Serial;
pub use transaction::Transaction;

use self::affinity::Affinity;
use self::consume::Subscription;
use self::receipts::Receipts;
use crate::definitions::Definitions;
use crate::inbox::{Inbox, output_cost};
use crate::mail::{Command, Request, Settlement};
use crate::outgoing::Outgoing;
use crate::router::Router;
use crate::{Broker, ConsumerId, Event, Name, QueueId, Refusal, RefusalKind, Reply, User};

/// Dropping it cancels its consumers and deletes its exclusive queues. Messages that it has passed
/// on are the caller's to settle first.
pub struct Client {
    broker: Arc<Broker>,
    id: Owner,
    user: User,
    vhost: Name,
    inbox: Arc<Inbox>,
    /// Held from the first publish of a batch to its flush: one lock for all its messages.
    definitions: Option<ArcRwLockReadGuard<RawRwLock, Definitions>>,
    router: Router,
    /// For the facts of one message after another.
    facts: Vec<u8>,
    outgoing: Outgoing,
    settlements: Vec<Settlement>,
    receipts: Receipts,
    affinity: Affinity,
    consumers: HashMap<ConsumerId, Subscription>,
    /// Some may have been deleted since.
    exclusive_queues: Vec<QueueId>,
    /// Covers the durable declarations that this client has made or relied on.
    declared: Ticket,
    /// The part of the output window that deliveries already passed on have taken.
    output_taken: i64,
    /// What is left of the bytes that may be published during an alarm.
    grace: usize,
    /// See [`Self::count_buffered`].
    buffered: usize,
}

impl Broker {
    pub fn connect(self: &Arc<Self>, user: User, vhost: &str) -> Result<Client, Refusal> {
        if self.definitions.read().topology.vhost(vhost).is_none() {
            return Err(RefusalKind::NotAllowed.because(format_args!("vhost {vhost} not found")));
        }
        let (id, inbox) = (self.next_id().get(), Arc::new(Inbox::new()));
        let mut clients = self.clients.lock();
        if let Some(limit) =
            self.settings.max_connections.filter(|&limit| clients.inboxes.len() >= limit)
        {
            let text =
                format_args!("connection refused: node connection limit ({limit}) is reached");
            return Err(RefusalKind::NotAllowed.because(text));
        }
        if clients.dismissed {
            return Err(
                RefusalKind::NotAllowed.because("connection refused: the node is shutting down")
            );
        }
        clients.inboxes.insert(id, inbox.clone());
        Ok(Client {
            broker: self.clone(),
            id: Owner(id),
            user,
            vhost: vhost.into(),
            inbox,
            definitions: None,
            router: Router::new(Sender::Client),
            facts: Vec::new(),
            outgoing: Outgoing::default(),
            settlements: Vec::new(),
            receipts: Receipts::default(),
            affinity: Affinity::default(),
            consumers: HashMap::default(),
            exclusive_queues: Vec::new(),
            declared: Ticket::default(),
            output_taken: 0,
            grace: admission::ALARM_GRACE,
            buffered: 0,
        })
    }
}

impl Client {
    /// Takes what has happened, and wakes the caller when there is more.
    pub fn events(&mut self, cx: &mut Context<'_>) -> Vec<Event> {
        let events = self.inbox.events.take(cx);
        for event in &events {
            match event {
                Event::Delivery { queue, delivery, .. } => {
                    self.output_taken += output_cost(&delivery.run);
                    self.affinity.note(self.broker.shard_of(*queue));
                    self.watch_acks(delivery.ack_by);
                }
                Event::Reply(Reply::Got { delivery: Some(delivery), .. }) => {
                    self.watch_acks(delivery.ack_by)
                }
                Event::DirectReply { run, .. } => self.output_taken += output_cost(run),
                Event::Stored(serial) => {
                    self.update_receipts(|receipts| receipts.part_stored(*serial))
                }
                _ => {}
            }
        }
        events
    }

    /// Says that every delivery taken so far has left for the peer, which lets more come.
    pub fn output_drained(&mut self) {
        if self.output_taken > 0 {
            let next = self.inbox.output.release(std::mem::take(&mut self.output_taken));
            self.broker.wake(&self.inbox.output, next);
        }
    }

    /// The shard that nearly all of this client's traffic involves. The client is served fastest
    /// from that shard's thread.
    pub fn preferred_shard(&self) -> Option<usize> {
        self.affinity.favourite()
    }

    /// Hands over what has gathered. Call it before every pause: from its first publish until now
    /// the client keeps the topology from changing.
    pub fn flush(&mut self) {
        (self.definitions, self.router.steps, self.facts) = Default::default();
        if self.outgoing.is_used() || !self.settlements.is_empty() {
            let (outgoing, settlements) =
                (self.outgoing.take(), std::mem::take(&mut self.settlements));
            self.hand_over(outgoing, settlements, None);
        }
    }

    fn hand_over(
        &mut self,
        outgoing: Outgoing,
        settlements: Vec<Settlement>,
        hold: Option<Arc<Hold>>,
    ) {
        let (wants_receipt, weight) = (outgoing.is_used() || hold.is_some(), outgoing.weight());
        let mut batches = outgoing.into_batches(&self.broker);
        for settlement in settlements {
            batches[self.broker.shard_of(settlement.source.queue)].settlements.push(settlement);
        }
        let mut parts = 0;
        for (shard, mut batch) in batches.into_iter().enumerate() {
            if batch.publishes.is_empty() && batch.settlements.is_empty() {
                continue;
            }
            if hold.is_some() || !batch.publishes.is_empty() {
                batch.receipt = Some((self.inbox.clone(), self.receipts.next()));
                batch.hold.clone_from(&hold);
                parts += 1;
            }
            self.affinity.note(shard);
            self.broker.shards[shard].send(Command::Batch(batch));
        }
        if wants_receipt {
            self.update_receipts(|receipts| receipts.expect(parts, weight));
        }
    }

    /// Keeps the node's total in step.
    fn update_receipts(&mut self, update: impl FnOnce(&mut Receipts)) {
        let before = self.receipts.weight();
        update(&mut self.receipts);
        self.broker
            .unstored
            .fetch_add(self.receipts.weight().wrapping_sub(before), Ordering::Relaxed);
    }

    fn request(&mut self, queue: QueueId, request: Request) {
        self.flush();
        self.affinity.note(self.broker.shard_of(queue));
        self.broker.send_to(queue, Command::Request(queue, request, self.inbox.clone()));
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let consumers = Vec::from_iter(self.consumers.keys().copied());
        consumers.iter().for_each(|&consumer| self.cancel(consumer));
        for event in self.inbox.events.close() {
            match event {
                Event::Delivery { queue, delivery, .. }
                | Event::Reply(Reply::Got { queue, delivery: Some(delivery), .. }) => {
                    self.give_back(queue, &delivery)
                }
                _ => {}
            }
        }
        self.flush();
        consumers.into_iter().for_each(|consumer| self.retire(consumer));
        for &id in &self.exclusive_queues {
            let mut definitions = self.broker.definitions.write();
            if definitions.topology.queue(id).is_some() {
                self.broker.commit(&mut definitions, Change::DeleteQueue { id });
                self.broker.send_to(id, Command::Remove(id));
            }
        }
        _ = self.count_buffered(self.buffered, 0);
        self.update_receipts(|receipts| *receipts = Receipts::default());
        self.broker.clients.lock().inboxes.remove(&self.id.0);
    }
}
