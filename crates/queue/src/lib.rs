//! One queue. It sees no socket, file or clock: it appends to the log's buffer, hands deliveries to
//! [`Outlet`]s, and asks for the spans that it needs read.
//!
//! Each message has a sequence number. It is *live* until it is settled, and *ready* while it is
//! live and no consumer holds it. Requeueing makes it ready again, so it keeps its place.

mod cache;
mod consumers;
mod dispatch;
mod paging;

use std::collections::VecDeque;

pub use cache::CHUNK_OVERHEAD;
pub use consumers::{ConsumerId, ExclusiveUse, Terms};
pub use dispatch::{Delivery, Outlet};
use leveret_storage::{Log, Parcel, QueueId, QueueImage, SeqSet, Shelf, ShelfId, Ticket, Word};
pub use paging::LoadRequest;
use smallvec::SmallVec;

use crate::cache::Cache;
use crate::consumers::Consumers;
use crate::paging::Paging;

/// What a consumer decided about messages that it held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Accept,
    Reject,
    Requeue,
}

/// How many bytes of messages a queue keeps in memory before it leaves new ones on disk.
#[derive(Clone, Copy, Debug)]
pub struct Windows {
    /// For ready transient messages, in a queue with consumers. Persistent ones get a third of
    /// it, since they are written anyway.
    pub consumed: u64,
    /// The same without consumers, where persistent messages get a 64th.
    pub idle: u64,
    /// For delivered messages that are on disk, in case they are requeued.
    pub unsettled: u64,
}

impl Default for Windows {
    fn default() -> Self {
        Self { consumed: 48 << 20, idle: 1 << 20, unsettled: 4 << 20 }
    }
}

pub struct Queue<O> {
    id: QueueId,
    durable: bool,
    windows: Windows,
    next_seq: u64,
    undelivered_from: u64,
    ready: SeqSet,
    /// Transient messages, then persistent ones.
    shelves: [Shelf; 2],
    cache: Cache,
    paging: Paging,
    consumers: Consumers<O>,
    /// Requests for a single message, in order.
    getters: VecDeque<O>,
}

impl<O: Outlet> Queue<O> {
    pub fn new(image: QueueImage, durable: bool, windows: Windows) -> Self {
        Self {
            id: image.id,
            durable,
            windows,
            next_seq: image.next_seq,
            undelivered_from: image.undelivered_from,
            ready: image.persistent.live().clone(),
            shelves: [Shelf::default(), image.persistent],
            cache: Cache::default(),
            paging: Paging::default(),
            consumers: Consumers::default(),
            getters: VecDeque::new(),
        }
    }

    pub fn image(&mut self) -> QueueImage {
        self.shelves.iter_mut().for_each(Shelf::trim);
        let [transient, persistent] = self.shelves.clone();
        let Self { id, next_seq, undelivered_from, .. } = *self;
        QueueImage { id, next_seq, undelivered_from, persistent, transient }
    }

    pub fn ready_count(&self) -> u64 {
        self.ready.len()
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    fn unsettled_count(&self) -> u64 {
        self.shelves.iter().map(|shelf| shelf.live().len()).sum::<u64>() - self.ready.len()
    }

    fn shelf_id(&self, persistent: bool) -> ShelfId {
        ShelfId { queue: self.id, persistent }
    }

    /// Returns the ticket that the publisher's confirm must wait for. `arrival` orders runs across
    /// queues: see [`Self::unwritten`].
    pub fn enqueue(&mut self, parcel: Parcel, persistent: bool, arrival: u64, log: &Log) -> Ticket {
        let persistent = persistent && self.durable;
        let first = self.next_seq;
        self.next_seq += u64::from(parcel.run.count());
        let keep = self.has_room_for(&parcel.run, persistent);
        self.ready.insert_range(first..self.next_seq);
        self.shelves[usize::from(persistent)].add(first..self.next_seq);
        let write = persistent || !keep;
        let ticket =
            if write { self.write(first, &parcel, persistent, log) } else { Ticket::default() };
        if keep {
            self.cache.insert(first, parcel, (!write).then_some(arrival));
        }
        ticket
    }

    pub fn settle(&mut self, by: Option<ConsumerId>, words: &[Word], outcome: Outcome, log: &Log) {
        if let Some(consumer) = by {
            self.consumers.credit(consumer, words.iter().map(|word| word.count()).sum());
        }
        match outcome {
            Outcome::Accept | Outcome::Reject => self.discard(words, log),
            Outcome::Requeue => words.iter().for_each(|&word| self.ready.insert(word)),
        }
    }

    /// Discards the ready messages, and returns the ticket after which they will not come back.
    pub fn purge(&mut self, log: &Log) -> Ticket {
        let ready = std::mem::take(&mut self.ready);
        self.discard(&Vec::from_iter(ready.words()), log);
        // An earlier purge that left nothing for this one may not be durable yet.
        if self.durable { log.latest() } else { Ticket::default() }
    }

    /// The messages must not be ready.
    fn discard(&mut self, words: &[Word], log: &Log) {
        let mut logged = SmallVec::<[Word; 8]>::new();
        for &word in words {
            let [transient, persistent] = &mut self.shelves;
            transient.settle(word);
            logged.extend(Some(persistent.settle(word)).filter(|settled| settled.bits != 0));
        }
        let is_live = |seqs: std::ops::Range<u64>| {
            self.shelves.iter().any(|shelf| shelf.live().any_in(seqs.clone()))
        };
        for stretch in words.chunk_by(|earlier, later| earlier.index + 1 == later.index) {
            if let (Some(first), Some(last)) = (stretch.first(), stretch.last()) {
                self.cache.retain_in(first.bounds().start..last.bounds().end, is_live);
            }
        }
        if !logged.is_empty() {
            log.append_settled(self.id, &logged);
        }
    }

    pub fn subscribe(
        &mut self,
        id: ConsumerId,
        outlet: O,
        terms: Terms,
    ) -> Result<(), ExclusiveUse> {
        self.consumers.add(id, outlet, terms)
    }

    /// What the consumer holds stays unsettled.
    pub fn cancel(&mut self, id: ConsumerId) -> Option<O> {
        let outlet = self.consumers.remove(id);
        if self.consumers.len() == 0 && self.cache.bytes() > self.windows.idle {
            self.evict_written();
        }
        outlet
    }

    /// Asks for one message: the next dispatch answers through [`Outlet::answer`].
    pub fn get(&mut self, outlet: O) {
        self.getters.push_back(outlet);
    }

    /// Tries again the consumers whose outlets had no room.
    pub fn unpark(&mut self) {
        self.consumers.unpark();
    }

    /// Ends the queue, and returns its consumers.
    pub fn into_consumers(mut self) -> impl Iterator<Item = O> {
        self.getters.iter_mut().for_each(|getter| _ = getter.answer(None, 0));
        self.consumers.into_outlets()
    }
}
