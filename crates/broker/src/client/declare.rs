//! Declaring, binding and deleting. A change is in force when its call returns; the reply that
//! promises it will survive a crash follows [`Client::request_durability`].

use std::borrow::Cow;

use leveret_message::TableRef;
use leveret_topology::{
    Command as Change, Destination, QueueEntry, QueueSpec, Resource, Topology, Vhost,
};

use super::Client;
use crate::mail::{Command, Request};
use crate::router::find_vhost;
use crate::{ExchangeKind, ExchangeSpec, Name, QueueId, Refusal, RefusalKind, Reply, random_name};

/// A queue that was declared or looked up.
#[derive(Clone, Debug)]
pub struct QueueRef {
    pub name: Name,
    /// None for the names of direct reply-to.
    id: Option<QueueId>,
}

/// What a binding leads to.
#[derive(Clone, Copy, Debug)]
pub enum Binder<'a> {
    Queue(&'a str),
    Exchange(&'a str),
}

/// RabbitMQ removes line breaks from the names that it is asked to declare, bind or delete.
fn cleaned(name: &str) -> Cow<'_, str> {
    if name.contains(['\r', '\n']) { name.replace(['\r', '\n'], "").into() } else { name.into() }
}

impl Client {
    fn inspect<T>(
        &mut self,
        look: impl FnOnce(&Topology, &Vhost) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        self.flush();
        let topology = &self.broker.definitions.read().topology;
        look(topology, find_vhost(topology, &self.vhost)?)
    }

    pub(super) fn with_queue<T>(
        &mut self,
        name: &str,
        look: impl FnOnce(&QueueEntry) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let client = self.id;
        self.inspect(|topology, vhost| look(topology.usable_queue(vhost, name, client)?))
    }

    /// `decide` gives the command, if one is needed, and whether what was asked for must survive a
    /// restart. If so the reply waits even when nothing changes: another client's equal request may
    /// not be synced yet.
    fn change(
        &mut self,
        decide: impl FnOnce(&Topology, &Vhost) -> Result<(Option<Change>, bool), Refusal>,
    ) -> Result<(), Refusal> {
        self.flush();
        let mut definitions = self.broker.definitions.write();
        let (change, durable) =
            decide(&definitions.topology, find_vhost(&definitions.topology, &self.vhost)?)?;
        if let Some(change) = change {
            let budget = self.broker.settings.definitions_budget();
            if change.adds() && definitions.topology.weight() >= budget {
                return Err(RefusalKind::PreconditionFailed.because(format_args!(
                    "queues, exchanges and bindings have reached their limit of {budget} bytes"
                )));
            }
            let owned = match &change {
                Change::DeclareQueue { id, spec, .. } => spec.exclusive_to.map(|_| *id),
                _ => None,
            };
            self.broker.commit(&mut definitions, change);
            if let Some(id) = owned {
                let owned = &mut self.exclusive_queues;
                if owned.len() == owned.capacity() {
                    owned.retain(|&id| definitions.topology.queue(id).is_some());
                    owned.reserve(owned.len());
                }
                owned.push(id);
            }
        }
        if durable || self.must_await_changes() {
            self.declared = definitions.ticket;
        }
        Ok(())
    }

    /// Whether the disk is so far behind, or so full, that every change must wait for its sync,
    /// even one that needs no reply.
    pub fn must_await_changes(&self) -> bool {
        self.broker.log.unsynced_bytes() > super::admission::LOG_BACKLOG
            || self.broker.space.is_low()
    }

    pub fn request_durability(&mut self) {
        if self.broker.log.is_durable(self.declared) {
            self.inbox.reply(Reply::Done);
        } else {
            self.broker.shards[self.affinity.favourite().unwrap_or(0)]
                .send(Command::Sync(self.declared, self.inbox.clone()));
        }
    }

    pub fn declare_exchange(&mut self, name: &str, spec: ExchangeSpec) -> Result<(), Refusal> {
        if !self.broker.settings.local_random_exchanges
            && spec.routes_as() == Ok(ExchangeKind::LocalRandom)
        {
            return Err(RefusalKind::PreconditionFailed
                .because("x-local-random exchange is disabled by configuration"));
        }
        let durable = spec.durable;
        self.change(|topology, vhost| {
            Ok((topology.check_declare_exchange(vhost, &cleaned(name), spec)?, durable))
        })
    }

    pub fn find_exchange(&mut self, name: &str) -> Result<(), Refusal> {
        self.inspect(|_, vhost| vhost.check_exchange_exists(&cleaned(name)))
    }

    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<(), Refusal> {
        self.change(|_, vhost| Ok((vhost.check_delete_exchange(&cleaned(name), if_unused)?, true)))
    }

    /// An empty name asks the broker to choose one.
    pub fn declare_queue(
        &mut self,
        name: &str,
        durable: bool,
        exclusive: bool,
        auto_delete: bool,
        arguments: TableRef<'_>,
    ) -> Result<QueueRef, Refusal> {
        if self.broker.reply_name_is_live(name).is_some() {
            return self.find_queue(name);
        }
        let name = cleaned(name);
        let server_named = name.is_empty();
        let name = Name::from(if server_named { random_name("amq.gen-").into() } else { name });
        let exclusive_to = exclusive.then_some(self.id);
        let spec = QueueSpec { durable, auto_delete, exclusive_to, arguments: arguments.into() };
        let mut id = None;
        self.change(|topology, vhost| {
            let durable = spec.survives_restart();
            id = Some(
                topology
                    .find_queue(vhost, &name)
                    .map_or(topology.next_queue_id(), |entry| entry.id),
            );
            Ok((topology.check_declare_queue(vhost, &name, server_named, spec)?, durable))
        })?;
        Ok(QueueRef { name, id })
    }

    pub fn find_queue(&mut self, name: &str) -> Result<QueueRef, Refusal> {
        match self.broker.reply_name_is_live(name) {
            Some(true) => Ok(QueueRef { name: name.into(), id: None }),
            Some(false) => Err(Resource::queue(&self.vhost, name).not_found()),
            None => self.with_queue(&cleaned(name), |entry| {
                Ok(QueueRef { name: entry.name.clone(), id: Some(entry.id) })
            }),
        }
    }

    /// The reply also does what [`Self::request_durability`] does.
    pub fn request_counts(&mut self, queue: &QueueRef) {
        match queue.id {
            Some(id) => self.request(id, Request::Counts(self.declared)),
            None => _ = self.inbox.reply(Reply::Counts { messages: 0, consumers: 1 }),
        }
    }

    /// Keeps the queue from expiring, as [`Self::request_counts`] does.
    pub fn note_use(&mut self, queue: &QueueRef) {
        queue.id.into_iter().for_each(|id| self.broker.send_to(id, Command::NoteUse(id)));
    }

    pub fn request_purge(&mut self, name: &str) -> Result<(), Refusal> {
        let queue = self.with_queue(name, |entry| Ok(entry.id))?;
        self.request(queue, Request::Purge);
        Ok(())
    }

    pub fn request_delete_queue(
        &mut self,
        name: &str,
        if_unused: bool,
        if_empty: bool,
    ) -> Result<(), Refusal> {
        match self.with_queue(&cleaned(name), |entry| Ok(entry.id)) {
            Ok(queue) => self.request(queue, Request::Delete { if_unused, if_empty }),
            Err(refusal) if refusal.kind == RefusalKind::NotFound => {
                self.change(|_, _| Ok((None, true)))?;
                self.request_durability();
            }
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    pub fn bind(
        &mut self,
        source: &str,
        to: Binder<'_>,
        key: &str,
        arguments: TableRef<'_>,
    ) -> Result<(), Refusal> {
        let client = self.id;
        self.change(|topology, vhost| {
            let mut durable = true;
            let destination = || match to {
                Binder::Queue(name) => {
                    let entry = topology.usable_queue(vhost, &cleaned(name), client)?;
                    durable = entry.spec.survives_restart();
                    Ok(Destination::Queue(entry.id))
                }
                Binder::Exchange(name) => {
                    let name = cleaned(name);
                    vhost.check_exchange_exists(&name).map(|()| Destination::Exchange(name.into()))
                }
            };
            let change =
                topology.check_bind(vhost, &cleaned(source), destination, key, arguments)?;
            Ok((change, durable))
        })
    }

    pub fn unbind(
        &mut self,
        source: &str,
        to: Binder<'_>,
        key: &str,
        arguments: TableRef<'_>,
    ) -> Result<(), Refusal> {
        let client = self.id;
        self.change(|topology, vhost| {
            let (queue, destination) = match to {
                Binder::Queue(name) => {
                    let entry = topology.find_queue(vhost, &cleaned(name));
                    (entry, entry.map(|entry| Destination::Queue(entry.id)))
                }
                Binder::Exchange(name) => (None, Some(Destination::Exchange(cleaned(name).into()))),
            };
            let change =
                topology.check_unbind(vhost, &cleaned(source), destination, key, arguments)?;
            queue
                .filter(|_| change.is_some())
                .map(|entry| entry.check_access(client))
                .transpose()?;
            Ok((change, queue.is_none_or(|entry| entry.spec.survives_restart())))
        })
    }
}
