//! Moves between queues. The targets append a message to the log before its source settles it, and
//! the log is in one order, so no crash finds it in neither.

use std::sync::Arc;

use leveret_queue::{Departure, Farewell};

use super::Shard;
use crate::Broker;
use crate::forwarding::Forwarding;
use crate::mail::{Announcement, Command, Move};

/// Above the backlog at which publishers wait, so that they cannot hold moves up.
const LOG_BACKLOG: usize = 24 << 20;
/// In milliseconds, when the log is behind.
const RETRY: u64 = 2;

impl Shard {
    pub(super) fn pace_moves(&mut self) {
        let Broker { log, space, settings, .. } = &*self.broker;
        let pending = log.unsynced_bytes() + self.moving_bytes as usize;
        self.env.moves_from = if self.halted {
            u64::MAX
        } else if !space.allows_moves() {
            self.env.now + Broker::TICK.as_millis() as u64
        } else if pending > LOG_BACKLOG
            || !space.has_room_for(pending + settings.windows.timers as usize)
        {
            self.env.now + RETRY
        } else {
            0
        };
    }

    pub(super) fn forward(
        &mut self,
        Departure { reason, run, farewell }: Departure,
        cause: Option<Arc<Move>>,
    ) {
        let definitions = self.broker.definitions.read();
        let (topology, id) = (&definitions.topology, farewell.queue);
        let (exchange, hosted) = (topology.exchange_with_id(id), self.queues.get_mut(&id));
        let entry = hosted.as_ref().and_then(|hosted| hosted.entry.as_deref());
        let vhost = exchange.map(|it| &it.vhost).or(entry.map(|it| &it.vhost));
        let mut forwarding = Forwarding::new(topology, vhost.cloned().unwrap_or_default());
        if let Some(exchange) = exchange {
            forwarding.release(exchange, &run);
        } else if let Some(entry) = entry {
            forwarding.dead_letter(entry, reason, &run, self.env.now);
        }
        if let (Some(fault), Some(hosted)) = (&forwarding.fault, hosted)
            && !std::mem::replace(&mut hosted.has_dropped, true)
        {
            let from = topology.describe(id);
            tracing::warn!(from, reason = fault.text, "dropping messages; this is reported once");
        }
        self.moving_bytes += farewell.bytes;
        let broker = Arc::downgrade(&self.broker);
        self.send(
            forwarding,
            Some(Arc::new(Move { broker, farewell: Some(farewell), _cause: cause })),
        );
        drop(definitions);
        self.pace_moves();
    }

    /// Events are dropped rather than fill a disk that is short.
    pub(super) fn announce(&self, announcement: Announcement) {
        let Broker { settings, space, .. } = &*self.broker;
        if space.allows_moves() && !self.halted {
            self.broker.inspect(|topology| {
                let mut forwarding =
                    Forwarding::new(topology, settings.event_vhost.as_str().into());
                forwarding.announce(announcement, self.env.now);
                self.send(forwarding, None);
            });
        }
    }

    fn send(&self, forwarding: Forwarding<'_>, moved: Option<Arc<Move>>) {
        for (shard, mut batch) in
            self.broker.shards.iter().zip(forwarding.into_batches(&self.broker))
        {
            if !batch.publishes.is_empty() {
                batch.moved.clone_from(&moved);
                shard.send(Command::Batch(batch));
            }
        }
    }

    pub(super) fn departed(&mut self, farewell: Farewell) {
        self.moving_bytes -= farewell.bytes;
        if let Some(queue) = super::touch(&mut self.queues, &mut self.touched, farewell.queue) {
            queue.departed(farewell, &self.broker.log);
        }
    }
}

impl Drop for Move {
    fn drop(&mut self) {
        if let Some((broker, farewell)) = self.broker.upgrade().zip(self.farewell.take()) {
            broker.send_to(farewell.queue, Command::Departed(farewell));
        }
    }
}
