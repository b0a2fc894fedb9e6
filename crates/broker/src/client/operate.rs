//! What operators do to single messages. Queues give them out as [`Reply::Messages`](crate::Reply).

use leveret_storage::Word;
use leveret_topology::{Access, Command as Change};

use super::Client;
use crate::mail::Request;
use crate::{Browsed, Outcome, QueueId, Refusal, RefusalKind, Source, Standing};

impl Client {
    /// A queue whose messages the client may read.
    pub fn readable_queue(&mut self, name: &str) -> Result<QueueId, Refusal> {
        Ok(self.find_entry(name, Some(Access::Read))?.id)
    }

    /// The same for the queue in which a delayed exchange holds its messages.
    pub fn delayed_messages(&mut self, exchange: &str, access: Access) -> Result<QueueId, Refusal> {
        let holder = self.inspect(|scope| Ok(scope.exchange(exchange, Some(access))?.holder))?;
        holder.ok_or_else(|| {
            RefusalKind::PreconditionFailed
                .because(format_args!("exchange '{exchange}' is not of type x-delayed-message"))
        })
    }

    /// The reply has up to `limit` messages from number `from` on, and none only at the end.
    pub fn request_browse(&mut self, queue: QueueId, standing: Standing, from: u64, limit: usize) {
        self.request(queue, Request::Browse { standing, from, limit });
    }

    /// The reply has those that no consumer has taken meanwhile. Discarded ones will not come back;
    /// the others must go to [`Self::settle_each`].
    pub fn request_withdraw(&mut self, queue: QueueId, chosen: Vec<Browsed>, discard: bool) {
        self.request(queue, Request::Withdraw { chosen, discard });
    }

    /// For messages that were withdrawn or got.
    pub fn settle_each(
        &mut self,
        queue: QueueId,
        seqs: impl IntoIterator<Item = u64>,
        outcome: Outcome,
    ) {
        let source = Source { queue, consumer: None };
        seqs.into_iter().for_each(|seq| self.add_settlement(source, Word::of(seq), outcome));
        self.flush();
    }

    pub fn pause(&mut self, queue: &str, paused: bool) -> Result<(), Refusal> {
        self.change(|scope| {
            let entry = scope.queue(queue, Some(Access::Configure))?;
            Ok(((entry.paused != paused).then_some(Change::Pause { id: entry.id, paused }), true))
        })
    }
}
