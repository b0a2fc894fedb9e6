//! Consuming, getting and settling.

use std::sync::Arc;

use leveret_message::TableRef;
use leveret_storage::Word;
use leveret_topology::check_consumer_arguments;
use smallvec::smallvec;

use super::Client;
use crate::gate::Gate;
use crate::mail::{Command, Request, Settlement};
use crate::{ConsumerId, Delivery, Held, Outcome, QueueId, Refusal, Source, Terms};

const UNLIMITED: i64 = i64::MAX / 2;

/// A limit on the unsettled messages of several consumers together. It counts them while it is
/// unset too, since it may be set at any time.
#[derive(Debug, Default)]
pub struct PrefetchLimit {
    gate: Option<Arc<Gate>>,
    limit: Option<u16>,
    /// Settled, and not yet given back to the gate.
    settled: i64,
}

impl PrefetchLimit {
    fn room(&self) -> i64 {
        self.limit.map_or(UNLIMITED, i64::from)
    }

    pub fn set(&mut self, limit: Option<u16>) {
        let before = self.room();
        self.limit = limit;
        if self.gate.is_some() {
            self.settled += self.room() - before;
        }
    }

    /// Whether [`Client::refresh_limit`] has anything to do.
    pub fn is_stale(&self) -> bool {
        self.settled != 0
    }
}

impl Client {
    /// The reply comes before any delivery.
    pub fn request_consume(
        &mut self,
        queue: &str,
        terms: Terms,
        arguments: TableRef<'_>,
        limit: Option<&mut PrefetchLimit>,
    ) -> Result<ConsumerId, Refusal> {
        let queue = self.with_queue(queue, |entry| {
            check_consumer_arguments(entry.resource(), arguments).map(|()| entry.id)
        })?;
        let consumer = ConsumerId(self.broker.next_id());
        let shared_limit = limit.map(|limit| {
            let room = limit.room();
            limit.gate.get_or_insert_with(|| Arc::new(Gate::new(room))).clone()
        });
        self.consumers.insert(consumer, queue);
        self.request(queue, Request::Consume { consumer, terms, shared_limit });
        Ok(consumer)
    }

    /// [`Event::Ended`](crate::Event::Ended) follows the consumer's last delivery, if it began.
    pub fn cancel(&mut self, consumer: ConsumerId) {
        self.flush();
        if let Some(queue) = self.consumers.remove(&consumer) {
            self.broker.send_to(queue, Command::Cancel(queue, consumer));
        }
    }

    pub fn request_get(&mut self, queue: &str) -> Result<(), Refusal> {
        let queue = self.with_queue(queue, |entry| Ok(entry.id))?;
        self.request(queue, Request::Get);
        Ok(())
    }

    /// `limit` is the one that the message's consumer was given.
    #[inline]
    pub fn settle(&mut self, held: Held, outcome: Outcome, limit: &mut PrefetchLimit) {
        if held.source().consumer.is_some() {
            limit.settled += held.word().count() as i64;
        }
        self.add_settlement(held.source(), held.word(), outcome);
    }

    /// Lets queues use the room that settling or a new value has made.
    pub fn refresh_limit(&mut self, limit: &mut PrefetchLimit) {
        if let Some(gate) = limit.gate.as_ref().filter(|_| limit.is_stale()) {
            // Requeued messages must be back before their room is used.
            self.flush();
            self.broker.wake(gate, gate.release(std::mem::take(&mut limit.settled)));
        }
    }

    /// Settles messages that their receiver does not acknowledge.
    pub fn accept(&mut self, source: Source, delivery: &Delivery) {
        Word::covering(delivery.seqs())
            .for_each(|word| self.add_settlement(source, word, Outcome::Accept));
    }

    /// Requeues messages that came for a receiver who has gone.
    pub fn give_back(&mut self, queue: QueueId, delivery: &Delivery) {
        let source = Source { queue, consumer: None };
        Word::covering(delivery.seqs())
            .for_each(|word| self.add_settlement(source, word, Outcome::Requeue));
    }

    #[inline]
    fn add_settlement(&mut self, source: Source, word: Word, outcome: Outcome) {
        match self.settlements.last_mut() {
            Some(last) if last.source == source && last.outcome == outcome => {
                match last.words.last_mut() {
                    Some(same) if same.index == word.index => same.bits |= word.bits,
                    _ => last.words.push(word),
                }
            }
            _ => self.settlements.push(Settlement { source, outcome, words: smallvec![word] }),
        }
    }
}
