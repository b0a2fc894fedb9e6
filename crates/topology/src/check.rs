//! The rules for declaring. Each check turns a request into the command that carries it out, or
//! into none if there is nothing to do.

use leveret_message::TableRef;

use crate::routing::{headers, spread};
use crate::state::Exchange;
use crate::{
    Binding, Command, Destination, ExchangeKind, ExchangeSpec, Owner, QueueEntry, QueueSpec,
    Refusal, RefusalKind, Resource, Topology, Vhost, arguments,
};

type Checked = Result<Option<Command>, Refusal>;

impl Vhost {
    pub(crate) fn exchange(&self, name: &str) -> Result<&Exchange, Refusal> {
        check_not_default(name)?;
        self.exchanges.get(name).ok_or_else(|| Resource::exchange(&self.name, name).not_found())
    }

    pub fn check_exchange_exists(&self, name: &str) -> Result<(), Refusal> {
        self.exchange(name).map(drop)
    }

    pub fn check_delete_exchange(&self, name: &str, if_unused: bool) -> Checked {
        check_not_default(name)?;
        let resource = Resource::exchange(&self.name, name);
        if resource.check_prefix().is_err() {
            return Err(RefusalKind::AccessRefused
                .because(format_args!("deletion of system {resource} not allowed")));
        }
        match self.exchanges.get(name) {
            Some(exchange) if if_unused && !exchange.bindings.is_empty() => Err(resource.in_use()),
            Some(_) => {
                Ok(Some(Command::DeleteExchange { vhost: self.name.clone(), name: name.into() }))
            }
            None => Ok(None),
        }
    }
}

impl QueueEntry {
    pub fn resource(&self) -> Resource<'_> {
        Resource::queue(&self.vhost, &self.name)
    }

    pub fn check_access(&self, client: Owner) -> Result<&Self, Refusal> {
        match self.spec.exclusive_to {
            Some(owner) if owner != client => Err(self.resource().locked()),
            _ => Ok(self),
        }
    }
}

impl Topology {
    pub fn find_queue(&self, vhost: &Vhost, name: &str) -> Option<&QueueEntry> {
        self.queue(*vhost.queues.get(name)?)
    }

    /// The queue, if it exists and `client` may use it.
    pub fn usable_queue(
        &self,
        vhost: &Vhost,
        name: &str,
        client: Owner,
    ) -> Result<&QueueEntry, Refusal> {
        let missing = || Resource::queue(&vhost.name, name).not_found();
        self.find_queue(vhost, name).ok_or_else(missing)?.check_access(client)
    }

    pub fn check_declare_exchange(&self, vhost: &Vhost, name: &str, spec: ExchangeSpec) -> Checked {
        check_not_default(name)?;
        let resource = Resource::exchange(&vhost.name, name);
        if let Some(Exchange { spec: current, .. }) = vhost.exchanges.get(name) {
            resource.check_same("type", spec.kind, current.kind)?;
            resource.check_same("durable", spec.durable, current.durable)?;
            resource.check_same("auto_delete", spec.auto_delete, current.auto_delete)?;
            resource.check_same("internal", spec.internal, current.internal)?;
            spec.check_equivalent(resource, current)?;
            return Ok(None);
        }
        resource.check_prefix()?;
        spec.check(resource)?;
        let id = spec.needs_id().then(|| self.next_queue_id());
        Ok(Some(Command::DeclareExchange {
            vhost: vhost.name.clone(),
            name: name.into(),
            id,
            spec,
        }))
    }

    /// `server_named` says that the broker chose `name`.
    pub fn check_declare_queue(
        &self,
        vhost: &Vhost,
        name: &str,
        server_named: bool,
        spec: QueueSpec,
    ) -> Checked {
        let resource = Resource::queue(&vhost.name, name);
        if !server_named {
            resource.check_prefix()?;
        }
        if let Some(QueueEntry { spec: current, .. }) = self.find_queue(vhost, name) {
            if spec.exclusive_to != current.exclusive_to {
                return Err(resource.locked());
            }
            resource.check_same("durable", spec.survives_restart(), current.survives_restart())?;
            resource.check_same("auto_delete", spec.auto_delete, current.auto_delete)?;
            arguments::queue::check_equivalent(
                resource,
                spec.arguments.view(),
                current.arguments.view(),
            )?;
            return Ok(None);
        }
        arguments::queue::check(resource, &spec)?;
        let id = self.next_queue_id();
        Ok(Some(Command::DeclareQueue { vhost: vhost.name.clone(), name: name.into(), id, spec }))
    }

    /// `destination` finds the other end, once the source is known to exist.
    pub fn check_bind(
        &self,
        vhost: &Vhost,
        source: &str,
        destination: impl FnOnce() -> Result<Destination, Refusal>,
        key: &str,
        arguments: TableRef<'_>,
    ) -> Checked {
        let exchange = vhost.exchange(source)?;
        let binding = Binding::new(destination()?, key, arguments);
        match exchange.spec.routes_as()? {
            ExchangeKind::Headers => _ = headers::Mode::of(arguments)?,
            ExchangeKind::ConsistentHash => _ = spread::weight(key)?,
            ExchangeKind::LocalRandom => spread::check_local(&binding)?,
            _ => {}
        }
        if exchange.bindings.contains(&binding) {
            return Ok(None);
        }
        Ok(Some(Command::Bind { vhost: vhost.name.clone(), source: source.into(), binding }))
    }

    pub fn check_unbind(
        &self,
        vhost: &Vhost,
        source: &str,
        destination: Option<Destination>,
        key: &str,
        arguments: TableRef<'_>,
    ) -> Checked {
        check_not_default(source)?;
        if let Some(Destination::Exchange(name)) = &destination {
            check_not_default(name)?;
        }
        let binding = destination.map(|destination| Binding::new(destination, key, arguments));
        let exists = |binding: &_| {
            vhost.exchanges.get(source).is_some_and(|exchange| exchange.bindings.contains(binding))
        };
        Ok(binding.filter(exists).map(|binding| Command::Unbind {
            vhost: vhost.name.clone(),
            source: source.into(),
            binding,
        }))
    }
}

impl Binding {
    fn new(destination: Destination, key: &str, arguments: TableRef<'_>) -> Self {
        Self { destination, key: key.into(), arguments: leveret_message::Table::sorted(arguments) }
    }
}

fn check_not_default(exchange: &str) -> Result<(), Refusal> {
    if exchange.is_empty() {
        return Err(
            RefusalKind::AccessRefused.because("operation not permitted on the default exchange")
        );
    }
    Ok(())
}
