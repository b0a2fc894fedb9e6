//! Routing one message after another. Most go the same way as the one before.

use std::sync::atomic::Ordering;

use leveret_message::Properties;
use leveret_topology::{Access, Entrance, Envelope, Principal, Route, Sender, Topology, Vhost};
use smallvec::SmallVec;

use crate::{Refusal, RefusalKind};

pub(crate) fn find_vhost<'a>(topology: &'a Topology, name: &str) -> Result<&'a Vhost, Refusal> {
    topology
        .vhost(name)
        .ok_or_else(|| RefusalKind::NotAllowed.because(format_args!("vhost {name} not found")))
}

/// For one sender in one virtual host.
pub(crate) struct Router {
    who: Principal,
    sender: Sender,
    route: Route,
    /// How many queues `route` has.
    copies: u64,
    entered: Option<Entered>,
    /// The key that `route` answers, if another message could reuse it.
    key: Option<SmallVec<[u8; 40]>>,
    /// The work done so far.
    pub steps: usize,
}

/// The last exchange, which the sender may use until the topology changes.
struct Entered {
    version: u64,
    exchange: SmallVec<[u8; 24]>,
    entrance: Entrance,
    /// What its [`Traffic`](leveret_topology::Traffic) has yet to be told.
    received: u64,
    routed: u64,
}

impl Entered {
    fn report(&mut self) {
        if self.received > 0 {
            let traffic = &self.entrance.traffic;
            traffic.received.fetch_add(std::mem::take(&mut self.received), Ordering::Relaxed);
            traffic.routed.fetch_add(std::mem::take(&mut self.routed), Ordering::Relaxed);
        }
    }
}

impl Router {
    pub fn new(who: Principal, sender: Sender) -> Self {
        Self { who, sender, route: Route::default(), copies: 0, entered: None, key: None, steps: 0 }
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
        if let (Some(entered), Some(known), [key]) = (&mut self.entered, &self.key, keys)
            && entered.version == topology.version()
            && same(known, key)
            && same(&entered.exchange, exchange)
        {
            entered.received += 1;
            entered.routed += self.copies;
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
        self.key = None;
        let (vhost, version) = (find_vhost(topology, vhost)?, topology.version());
        let entered = match &mut self.entered {
            Some(entered) if entered.version == version && same(&entered.exchange, exchange) => {
                entered
            }
            other => {
                other.iter_mut().for_each(Entered::report);
                let entrance = vhost.enter(&self.who, exchange, self.sender)?;
                other.insert(Entered {
                    version,
                    exchange: SmallVec::from_slice(exchange),
                    entrance,
                    received: 0,
                    routed: 0,
                })
            }
        };
        for key in envelope.keys.iter().filter(|_| entered.entrance.checks_topics) {
            let [exchange, key] = [exchange, key].map(String::from_utf8_lossy);
            vhost.authorize_topic(&self.who, Access::Write, &exchange, &key)?;
        }
        vhost.route(exchange, self.sender, envelope, &mut self.route)?;
        self.steps += self.route.steps;
        self.copies = self.route.all_queues().count() as u64;
        entered.received += 1;
        entered.routed += self.copies;
        if let ([key], true) = (envelope.keys, self.route.is_repeatable) {
            self.key = Some(SmallVec::from_slice(key));
        }
        Ok(&self.route)
    }

    /// Ends a batch.
    pub fn report(&mut self) {
        self.steps = 0;
        self.entered.iter_mut().for_each(Entered::report);
    }
}

/// Comparing no bytes through a dangling pointer can take a slow path in `memcmp`.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}
