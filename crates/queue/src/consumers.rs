//! A queue's consumers, and whose turn it is. Only those that may have room are in the ring, so
//! blocked consumers cost nothing per message.

use std::collections::VecDeque;

use foldhash::HashMap;

/// Unique on the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConsumerId(pub std::num::NonZeroU64);

#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    /// The most unsettled messages that the consumer may hold.
    pub prefetch: Option<u64>,
    pub exclusive: bool,
}

/// An exclusive consumer and any other cannot share a queue.
#[derive(Debug)]
pub struct ExclusiveUse;

#[derive(Debug)]
pub(crate) struct Consumer<O> {
    pub outlet: O,
    /// How many more messages its prefetch allows. At zero it is neither in the ring nor parked.
    pub credit: u64,
}

/// How a consumer's turn ended.
pub(crate) enum Turn {
    Served,
    OutletFull,
}

#[derive(Debug)]
pub(crate) struct Consumers<O> {
    all: HashMap<ConsumerId, Consumer<O>>,
    /// These two may name consumers that have gone.
    ring: VecDeque<ConsumerId>,
    parked: Vec<ConsumerId>,
    exclusive: bool,
}

impl<O> Default for Consumers<O> {
    fn default() -> Self {
        Self {
            all: HashMap::default(),
            ring: VecDeque::new(),
            parked: Vec::new(),
            exclusive: false,
        }
    }
}

impl<O> Consumers<O> {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn add(&mut self, id: ConsumerId, outlet: O, terms: Terms) -> Result<(), ExclusiveUse> {
        if !self.all.is_empty() && (self.exclusive || terms.exclusive) {
            return Err(ExclusiveUse);
        }
        self.exclusive = terms.exclusive;
        self.all.insert(id, Consumer { outlet, credit: terms.prefetch.unwrap_or(u64::MAX) });
        self.ring.push_back(id);
        Ok(())
    }

    pub fn remove(&mut self, id: ConsumerId) -> Option<O> {
        let consumer = self.all.remove(&id)?;
        if self.ring.len() + self.parked.len() > self.all.len() * 2 {
            self.ring.retain(|id| self.all.contains_key(id));
            self.parked.retain(|id| self.all.contains_key(id));
        }
        Some(consumer.outlet)
    }

    pub fn credit(&mut self, id: ConsumerId, count: u64) {
        let Some(consumer) = self.all.get_mut(&id).filter(|_| count > 0) else { return };
        if consumer.credit == 0 {
            self.ring.push_back(id);
        }
        consumer.credit = consumer.credit.saturating_add(count);
    }

    pub fn unpark(&mut self) {
        self.ring.extend(self.parked.drain(..));
    }

    pub fn any_waiting(&self) -> bool {
        !self.ring.is_empty()
    }

    /// Gives the next consumer its turn; `serve` is told whether others are waiting for theirs.
    pub fn take_turn(&mut self, serve: impl FnOnce(&mut Consumer<O>, bool) -> Turn) {
        let Some(id) = self.ring.pop_front() else { return };
        let Some(consumer) = self.all.get_mut(&id) else { return };
        match serve(consumer, !self.ring.is_empty()) {
            Turn::OutletFull => self.parked.push(id),
            Turn::Served if consumer.credit > 0 => self.ring.push_back(id),
            Turn::Served => {}
        }
    }

    pub fn into_outlets(self) -> impl Iterator<Item = O> {
        self.all.into_values().map(|consumer| consumer.outlet)
    }
}
