//! A shard: the queues of one event loop. It takes every waiting command, and only then delivers
//! and wakes the log, so that the busier it is, the larger its batches.

mod memory;
mod requests;

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use foldhash::HashMap;
use leveret_queue::{LoadRequest, Queue};
use leveret_storage::{Loaded, QueueImage, Ticket};
use leveret_topology::QueueSpec;

use crate::inbox::{Inbox, Link};
use crate::mail::{Batch, Command, Errand, Note, Publish, Settlement};
use crate::{Broker, Event, QueueId, Reply};

struct Hosted {
    queue: Queue<Link>,
    auto_delete: bool,
    /// Whether it is in [`Shard::touched`].
    touched: bool,
}

/// Something that waits for a sync.
enum Deferred {
    Event(Arc<Inbox>, Event),
    Load(LoadRequest),
}

pub(crate) struct Shard {
    broker: Arc<Broker>,
    index: usize,
    queues: HashMap<QueueId, Box<Hosted>>,
    /// Queues that may have something to deliver.
    touched: Vec<QueueId>,
    deferred: VecDeque<(Ticket, Deferred)>,
    /// Counts runs, and the bytes that may have come into memory since the budget was checked.
    arrivals: u64,
    arrived_bytes: u64,
    finished: bool,
}

impl Shard {
    pub fn new(broker: Arc<Broker>, index: usize) -> Self {
        let (queues, touched, deferred) = Default::default();
        Self {
            broker,
            index,
            queues,
            touched,
            deferred,
            arrivals: 0,
            arrived_bytes: 0,
            finished: false,
        }
    }

    pub fn add_queue(&mut self, image: QueueImage, spec: &QueueSpec) {
        let id = image.id;
        let queue = Queue::new(image, spec.survives_restart(), self.broker.settings.windows);
        self.queues
            .insert(id, Box::new(Hosted { queue, auto_delete: spec.auto_delete, touched: false }));
    }

    pub async fn run(mut self) {
        poll_fn(|cx| self.poll(cx)).await;
    }

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        for command in self.broker.shards[self.index].take(cx) {
            self.handle(command);
            if self.finished {
                return Poll::Ready(());
            }
        }
        let mut touched = std::mem::take(&mut self.touched);
        touched.drain(..).for_each(|id| self.dispatch(id));
        self.touched = touched;
        self.keep_budget();
        self.broker.log.submit();
        while let Some(&(ticket, _)) = self.deferred.front()
            && (self.broker.log.is_durable(ticket)
                || self.broker.log.poll_durable(ticket, cx).is_ready())
            && let Some((_, deferred)) = self.deferred.pop_front()
        {
            self.carry_out(deferred);
        }
        Poll::Pending
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::Batch(batch) => self.store(batch),
            Command::Request(id, request, inbox) => self.answer(id, request, inbox),
            Command::Sync(ticket, inbox) => self.reply_after(ticket, inbox, Reply::Done),
            Command::Cancel(id, consumer) => self.cancel(id, consumer),
            Command::Wake(id, gate) => {
                self.queues.entry(id).and_modify(|hosted| hosted.queue.unpark());
                self.dispatch(id);
                self.broker.wake(&gate, gate.pass_turn());
            }
            Command::Create(id, spec) => self.add_queue(QueueImage::empty(id), &spec),
            Command::Remove(id) => self.remove(id),
            Command::Loaded(request, runs) => self.loaded(request, runs),
            Command::Survey { last } => {
                let images = self.queues.values_mut().map(|hosted| hosted.queue.image()).collect();
                self.broker.checkpoints.send(Note::Images(images));
                self.finished = last;
            }
            Command::Relocated(relocation) => {
                for (shelf, spans) in relocation.moved {
                    if let Some(hosted) = self.queues.get_mut(&shelf.queue) {
                        hosted.queue.relocate(shelf.persistent, &relocation.sources, spans);
                    }
                }
            }
            Command::FreeMemory => self.free_memory(),
        }
    }

    /// Whatever names a queue that has been deleted is dropped, as if it had come just before.
    fn store(&mut self, Batch { publishes, settlements, receipt, hold }: Batch) {
        let log = &self.broker.log;
        let mut ticket = Ticket::default();
        let mut last_run = std::ptr::null();
        for Publish { queue, persistent, parcel } in publishes {
            if std::mem::replace(&mut last_run, parcel.run.bytes().as_ptr()) != last_run {
                self.arrivals += 1;
                self.arrived_bytes += parcel.run.bytes().len() as u64;
            }
            self.arrived_bytes += leveret_queue::CHUNK_OVERHEAD;
            if let Some(queue) = touch(&mut self.queues, &mut self.touched, queue) {
                ticket = ticket.max(queue.enqueue(parcel, persistent, self.arrivals, log));
            }
        }
        for Settlement { source, outcome, words } in settlements {
            if let Some(queue) = touch(&mut self.queues, &mut self.touched, source.queue) {
                queue.settle(source.consumer, &words, outcome, log);
            }
        }
        if hold.is_some() {
            // This covers the transaction's settlements. It also makes one that wrote nothing wait,
            // or a stream of those could keep the log held for ever.
            ticket = log.latest();
        }
        if let Some((inbox, serial)) = receipt {
            // Behind the deliveries, so that on one core the consumer's task runs first.
            let deferred = (ticket, Deferred::Event(inbox, Event::Stored(serial)));
            if log.is_durable(ticket) {
                self.deferred.push_front(deferred)
            } else {
                self.deferred.push_back(deferred)
            }
        }
    }

    fn dispatch(&mut self, id: QueueId) {
        let Some(hosted) = self.queues.get_mut(&id) else { return };
        hosted.touched = false;
        if let Some(request) = hosted.queue.dispatch() {
            let log = &self.broker.log;
            let ticket =
                if log.is_written(&request.span) { Ticket::default() } else { log.latest() };
            self.after(ticket, Deferred::Load(request));
        }
    }

    fn loaded(&mut self, request: LoadRequest, runs: Loaded) {
        let Some(queue) = touch(&mut self.queues, &mut self.touched, request.shelf.queue) else {
            return;
        };
        self.arrived_bytes += runs.iter().map(|(_, run)| run.bytes().len() as u64).sum::<u64>();
        let lost = queue.loaded(&request, runs, &self.broker.log);
        if lost > 0 {
            let LoadRequest { shelf, span } = request;
            if let Some(entry) = self.broker.definitions.read().topology.queue(shelf.queue) {
                let (queue, file, offset) = (entry.resource().to_string(), span.file, span.offset);
                tracing::error!(
                    ?queue,
                    "lost {lost} messages: {file} is missing, or damaged after offset {offset}"
                );
            }
            self.broker.loaders[self.index].send(Errand::SetAside(span));
        }
    }

    fn reply_after(&mut self, ticket: Ticket, inbox: Arc<Inbox>, reply: Reply) {
        self.after(ticket, Deferred::Event(inbox, Event::Reply(reply)));
    }

    fn after(&mut self, ticket: Ticket, deferred: Deferred) {
        if self.broker.log.is_durable(ticket) {
            self.carry_out(deferred);
        } else {
            self.deferred.push_back((ticket, deferred));
        }
    }

    fn carry_out(&self, deferred: Deferred) {
        match deferred {
            Deferred::Event(inbox, event) => inbox.events.send(event),
            Deferred::Load(request) => self.broker.loaders[self.index].send(Errand::Load(request)),
        };
    }
}

/// The queue, noted for the dispatch at the end of this round.
fn touch<'a>(
    queues: &'a mut HashMap<QueueId, Box<Hosted>>,
    touched: &mut Vec<QueueId>,
    id: QueueId,
) -> Option<&'a mut Queue<Link>> {
    let hosted = queues.get_mut(&id)?;
    if !std::mem::replace(&mut hosted.touched, true) {
        touched.push(id);
    }
    Some(&mut hosted.queue)
}
