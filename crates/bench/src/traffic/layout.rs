//! Which publisher feeds which queue, and which consumer reads it.
//!
//! A *flow* is the messages of one publisher to one queue, or to all of them in a fanout: the unit
//! whose order a broker must keep. Flows and subscriptions are dealt out like cards, as many as it
//! takes for everyone to have one.

use std::iter::StepBy;
use std::ops::Range;

use crate::workload::{Exchange, Workload};

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub publishers: usize,
    pub consumers: usize,
    pub queues: usize,
    fanout: bool,
    priorities: usize,
    /// Messages fall due in an order of their own.
    waits: bool,
    rejects: bool,
}

impl Layout {
    pub fn new(workload: &Workload) -> Self {
        let queues = workload.queues as usize;
        Self {
            publishers: workload.publishers.into(),
            consumers: workload.consumers.map_or(queues, usize::from),
            queues,
            fanout: workload.exchange == Exchange::Fanout,
            priorities: workload.priorities.map_or(1, usize::from),
            waits: workload.longest_wait().is_some(),
            rejects: workload.dead_letter,
        }
    }

    /// How many queues receive each message.
    pub fn copies(&self) -> usize {
        if self.fanout { self.queues } else { 1 }
    }

    /// Which of those copies `queue` receives.
    pub fn copy_in(&self, queue: usize) -> usize {
        if self.fanout { queue } else { 0 }
    }

    fn flows(&self) -> usize {
        if self.fanout { self.publishers } else { self.publishers.max(self.queues) }
    }

    /// The flows that `publisher` sends to in turn.
    pub fn flows_from(&self, publisher: usize) -> StepBy<Range<usize>> {
        (publisher..self.flows()).step_by(self.publishers)
    }

    pub fn flows_into(&self, queue: usize) -> StepBy<Range<usize>> {
        let (first, step) = if self.fanout { (0, 1) } else { (queue, self.queues) };
        (first..self.flows()).step_by(step)
    }

    pub fn publisher_of(&self, flow: usize) -> usize {
        flow % self.publishers
    }

    pub fn queue_of(&self, flow: usize) -> usize {
        flow % self.queues
    }

    pub fn queues_read_by(&self, consumer: usize) -> impl Iterator<Item = usize> + use<> {
        let queues = self.queues;
        let subscriptions = (consumer..self.consumers.max(queues)).step_by(self.consumers);
        subscriptions.map(move |subscription| subscription % queues)
    }

    pub fn has_one_consumer(&self, queue: usize) -> bool {
        queue + self.queues >= self.consumers
    }

    /// How many interleaved series of a flow, one per priority, each arrive from `queue` in order.
    /// None do if messages wait, or if several consumers race to reject them.
    pub fn ordered_series(&self, queue: usize) -> usize {
        let is_shuffled = self.waits || (self.rejects && !self.has_one_consumer(queue));
        if is_shuffled { 0 } else { self.priorities }
    }

    /// How many of `total` messages `publisher` sends.
    pub fn publisher_share(&self, publisher: usize, total: u64) -> u64 {
        share(total, self.publishers, publisher)
    }

    /// How many messages are in `flow` once its publisher has sent `published`.
    pub fn flow_share(&self, flow: usize, published: u64) -> u64 {
        let turns = self.flows_from(self.publisher_of(flow)).len();
        share(published, turns, flow / self.publishers)
    }
}

fn share(total: u64, parts: usize, part: usize) -> u64 {
    total / parts as u64 + u64::from((part as u64) < total % parts as u64)
}
