//! A batch of publishes and settlements. Whatever names a queue that has been deleted is dropped,
//! as if it had come just before.

use leveret_queue::{Arrival, CHUNK_OVERHEAD};
use leveret_storage::Ticket;

use super::{Deferred, Shard, touch};
use crate::Event;
use crate::mail::{Batch, Publish, Settlement};

impl Shard {
    pub(super) fn store(
        &mut self,
        Batch { publishes, mut settlements, receipt, hold, moved }: Batch,
    ) {
        // A settled message frees its deduplication key for the publishes that came with it.
        let has_keys = |settlement: &mut Settlement| {
            let hosted =
                self.queues.get(&settlement.source.queue).filter(|_| !publishes.is_empty());
            hosted.is_some_and(|hosted| hosted.queue.rules().filter.is_some())
        };
        let early = Vec::from_iter(settlements.extract_if(.., has_keys));
        let _together = (!early.is_empty()).then(|| self.broker.log.hold());
        self.settle(early);

        let (mut ticket, mut refused, mut behind) = (Ticket::default(), Vec::new(), None);
        let mut last_run = std::ptr::null();
        for Publish { queue: id, arrival, tokens } in publishes {
            let bytes = arrival.parcel.run.bytes();
            if std::mem::replace(&mut last_run, bytes.as_ptr()) != last_run {
                self.arrivals += 1;
                self.arrived_bytes += bytes.len() as u64;
            }
            self.arrived_bytes += CHUNK_OVERHEAD;
            let Some(hosted) = self.queues.get_mut(&id).filter(|hosted| !hosted.is_deleted) else {
                continue;
            };
            hosted.touch(id, &mut self.touched);
            behind = behind.or(hosted.is_behind.then_some(id));
            self.routed += u64::from(arrival.parcel.run.count());
            let enqueued =
                hosted.queue.enqueue(Arrival { order: self.arrivals, ..arrival }, &mut self.env);
            ticket = ticket.max(enqueued.ticket);
            let token = |&index: &u32| tokens.as_ref()?.get(index as usize).copied();
            refused.extend(enqueued.refused.iter().filter_map(token));
        }
        self.settle(settlements);
        for departure in std::mem::take(&mut self.env.departures) {
            self.forward(departure, moved.clone());
        }
        self.run_errands();
        let log = &self.broker.log;
        if hold.is_some() {
            // This covers the transaction's settlements. It also makes one that wrote nothing wait,
            // or a stream of those could keep the log held for ever.
            ticket = log.latest();
        }
        let Some((inbox, serial)) = receipt else { return };
        if !refused.is_empty() {
            inbox.events.send(Event::Refused(refused));
        }
        let deferred = (ticket, Deferred::Event(inbox, Event::Stored(serial)));
        match behind.and_then(|id| self.queues.get_mut(&id)) {
            // It must read what it drops, and would otherwise fall ever further behind.
            Some(hosted) => hosted.held_back.push(deferred),
            // Behind the deliveries, so that on one core the consumer's task runs first.
            None if log.is_durable(ticket) => self.deferred.push_front(deferred),
            None => self.deferred.push_back(deferred),
        }
    }

    fn settle(&mut self, settlements: Vec<Settlement>) {
        for Settlement { source, outcome, words } in settlements {
            if let Some(queue) = touch(&mut self.queues, &mut self.touched, source.queue) {
                queue.settle(source.consumer, &words, outcome, &mut self.env);
            }
        }
    }
}
