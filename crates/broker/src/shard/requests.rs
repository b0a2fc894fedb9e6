//! Requests that need a queue's state to answer.

use std::sync::Arc;

use leveret_queue::ExclusiveUse;
use leveret_storage::Ticket;
use leveret_topology::{Command, Resource};

use super::{Shard, touch};
use crate::inbox::{Inbox, Link};
use crate::mail::Request;
use crate::{ConsumerId, Event, QueueId, Refusal, RefusalKind, Reply, Source};

impl Shard {
    pub(super) fn answer(&mut self, id: QueueId, request: Request, inbox: Arc<Inbox>) {
        // Counts must not include what a waiting consumer was about to get.
        self.advance(id);
        let Some(queue) = touch(&mut self.queues, &mut self.touched, id) else {
            inbox.reply(Reply::Gone);
            return;
        };
        let (mut messages, consumers) = (queue.ready_count(), queue.consumer_count() as u64);
        match request {
            Request::Counts(_) if queue.is_trimming() => {
                return self.postponed.push((id, request, inbox));
            }
            Request::Counts(_) => queue.note_use(self.env.now),
            _ => messages += queue.waiting_count(),
        }
        let counts = Reply::Counts { messages, consumers };
        let link = |consumer, shared_limit| Link {
            inbox: inbox.clone(),
            source: Source { queue: id, consumer },
            shared_limit,
        };
        let (ticket, reply) = match request {
            Request::Counts(ticket) => (ticket, counts),
            Request::Purge => (queue.purge(&self.broker.log), counts),
            Request::Get => return queue.get(link(None, None), self.env.now),
            Request::Consume { consumer, terms, shared_limit } => {
                match queue.subscribe(consumer, link(Some(consumer), shared_limit), terms) {
                    Ok(()) => (Ticket::default(), Reply::Done),
                    Err(ExclusiveUse) => self.refuse(id, |queue| {
                        RefusalKind::AccessRefused.because(format_args!("{queue} in exclusive use"))
                    }),
                }
            }
            Request::Delete { if_empty: true, .. } if messages > 0 => self.refuse(id, |queue| {
                RefusalKind::PreconditionFailed.because(format_args!("{queue} not empty"))
            }),
            Request::Delete { if_unused: true, .. } if consumers > 0 => {
                self.refuse(id, |queue| queue.in_use())
            }
            Request::Delete { .. } => (self.delete(id), counts),
        };
        self.reply_after(ticket, inbox, reply);
    }

    fn refuse(
        &self,
        id: QueueId,
        refusal: impl FnOnce(Resource<'_>) -> Refusal,
    ) -> (Ticket, Reply) {
        let topology = &self.broker.definitions.read().topology;
        let reply = topology
            .queue(id)
            .map_or(Reply::Gone, |entry| Reply::Refused(refusal(entry.resource())));
        (Ticket::default(), reply)
    }

    pub(super) fn cancel(&mut self, id: QueueId, consumer: ConsumerId) {
        let Some(hosted) = self.queues.get_mut(&id) else { return };
        let Some(link) = hosted.queue.cancel(consumer, self.env.now) else { return };
        if hosted.auto_delete && hosted.queue.consumer_count() == 0 {
            self.delete(id);
        }
        touch(&mut self.queues, &mut self.touched, id);
        link.inbox.events.send(Event::Ended(consumer));
    }

    /// Returns the ticket after which the queue will not come back.
    pub(super) fn delete(&mut self, id: QueueId) -> Ticket {
        let mut definitions = self.broker.definitions.write();
        let durable =
            definitions.topology.queue(id).is_some_and(|entry| entry.spec.survives_restart());
        self.broker.commit(&mut definitions, Command::DeleteQueue { id });
        let ticket = if durable { definitions.ticket } else { Ticket::default() };
        drop(definitions);
        self.remove(id);
        ticket
    }

    pub(super) fn remove(&mut self, id: QueueId) {
        let Some(hosted) = self.queues.remove(&id) else { return };
        if let Some(time) = hosted.wake_at {
            self.timers.remove(&(time, id));
        }
        for link in hosted.queue.into_consumers() {
            if let Some(consumer) = link.source.consumer {
                link.inbox.events.send(Event::Ended(consumer));
            }
        }
    }
}
