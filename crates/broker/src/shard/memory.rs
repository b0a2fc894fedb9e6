//! Keeps the messages that a shard's queues hold in memory, all together, within a budget.

use foldhash::HashSet;
use leveret_queue::CHUNK_OVERHEAD;

use super::Shard;
use crate::Broker;

impl Shard {
    /// Looks only after enough has arrived to matter, so the cost per message stays constant.
    pub(super) fn keep_budget(&mut self) {
        let budget = self.broker.settings.cache_budget();
        if self.arrived_bytes < budget / 4 {
            return;
        }
        self.arrived_bytes = 0;
        let at_most: u64 = self.queues.values().map(|hosted| hosted.queue.cached_bytes()).sum();
        if at_most > budget && self.distinct_bytes() > budget {
            self.free_memory();
        }
    }

    /// Counts a run that several queues share once.
    fn distinct_bytes(&self) -> u64 {
        let mut seen = HashSet::default();
        let runs = self.queues.values().flat_map(|hosted| hosted.queue.cached_runs());
        runs.map(|run| run.bytes())
            .map(|bytes| {
                CHUNK_OVERHEAD + if seen.insert(bytes.as_ptr()) { bytes.len() as u64 } else { 0 }
            })
            .sum::<u64>()
            + self.queues.values().map(|hosted| hosted.queue.private_bytes()).sum::<u64>()
    }

    pub(super) fn free_memory(&mut self) {
        let mut unwritten = Vec::new();
        for (&id, hosted) in &mut self.queues {
            hosted.queue.evict_written();
            if hosted.queue.spill_timers(&self.env) {
                hosted.touch(id, &mut self.touched);
            }
            unwritten.extend(hosted.queue.unwritten().map(|(arrival, first)| (arrival, id, first)));
        }
        // The reserve is for draining, and with publishers blocked nothing more will arrive.
        if self.broker.space.is_low() {
            return;
        }
        unwritten.sort_unstable();
        let Broker { log, space, .. } = &*self.broker;
        for (_, id, first) in
            unwritten.into_iter().take_while(|_| space.has_room_for(log.unsynced_bytes()))
        {
            self.queues.entry(id).and_modify(|hosted| hosted.queue.spill(first, log));
        }
    }
}
