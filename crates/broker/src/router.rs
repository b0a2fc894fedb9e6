//! Routing one message after another. Most go the same way as the one before.

use leveret_message::Properties;
use leveret_topology::{Envelope, Route, Sender, Topology, Vhost};
use smallvec::SmallVec;

use crate::{Refusal, RefusalKind};

pub(crate) fn find_vhost<'a>(topology: &'a Topology, name: &str) -> Result<&'a Vhost, Refusal> {
    topology
        .vhost(name)
        .ok_or_else(|| RefusalKind::NotAllowed.because(format_args!("vhost {name} not found")))
}

/// For one sender in one virtual host.
pub(crate) struct Router {
    sender: Sender,
    route: Route,
    /// What `route` answers, if another message could reuse it.
    remembered: Option<Remembered>,
    /// The work done so far.
    pub steps: usize,
}

struct Remembered {
    version: u64,
    exchange: SmallVec<[u8; 24]>,
    key: SmallVec<[u8; 40]>,
}

impl Router {
    pub fn new(sender: Sender) -> Self {
        Self { sender, route: Route::default(), remembered: None, steps: 0 }
    }

    /// `keys` begin with the routing key.
    #[inline(always)]
    pub fn route(
        &mut self,
        topology: &Topology,
        vhost: &str,
        exchange: &[u8],
        keys: &[&[u8]],
        properties: &Properties<'_>,
    ) -> Result<&Route, Refusal> {
        if let (Some(known), [key]) = (&self.remembered, keys)
            && known.version == topology.version()
            && same(&known.key, key)
            && same(&known.exchange, exchange)
        {
            return Ok(&self.route);
        }
        self.search(topology, vhost, exchange, Envelope { keys, properties })
    }

    fn search(
        &mut self,
        topology: &Topology,
        vhost: &str,
        exchange: &[u8],
        envelope: Envelope<'_>,
    ) -> Result<&Route, Refusal> {
        self.remembered = None;
        find_vhost(topology, vhost)?.route(exchange, self.sender, envelope, &mut self.route)?;
        self.steps += self.route.steps;
        if let ([key], true) = (envelope.keys, self.route.is_repeatable) {
            let (exchange, key) = (SmallVec::from_slice(exchange), SmallVec::from_slice(key));
            self.remembered = Some(Remembered { version: topology.version(), exchange, key });
        }
        Ok(&self.route)
    }
}

/// Comparing no bytes through a dangling pointer can take a slow path in `memcmp`.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}
