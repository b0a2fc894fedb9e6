//! From an exchange and a message's keys and headers to the queues that get it.

mod bindings;
pub(crate) mod headers;
mod targets;
mod topic;

pub(crate) use bindings::Bindings;
use foldhash::HashSet;
use leveret_message::TableRef;
use smallvec::SmallVec;

use crate::state::Exchange;
use crate::{Destination, QueueId, Refusal, RefusalKind, Resource, Vhost};

/// The most work that routing one message may take. Reaching every queue that a node can hold takes
/// less; only contrived patterns and keys take more.
const MAX_STEPS: usize = 4_000_000;

/// What routing may look at.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    /// The routing key, then those of `CC` and `BCC`.
    pub keys: &'a [&'a [u8]],
    pub headers: TableRef<'a>,
}

/// The result of routing, reused from message to message.
#[derive(Debug, Default)]
pub struct Route {
    /// In order, each once.
    pub queues: Vec<QueueId>,
    /// Another message with the same keys may go elsewhere.
    pub depends_on_headers: bool,
    /// The work that it took, in destinations, trie nodes and arguments looked at.
    pub steps: usize,
}

impl Vhost {
    /// Whether clients may publish to the exchange.
    pub fn check_publish(&self, exchange: &[u8]) -> Result<(), Refusal> {
        if exchange.is_empty() { Ok(()) } else { self.public_exchange(exchange).map(drop) }
    }

    fn public_exchange(&self, name: &[u8]) -> Result<&Exchange, Refusal> {
        let found = str::from_utf8(name).ok().and_then(|name| self.exchanges.get(name));
        found.filter(|exchange| !exchange.spec.internal).ok_or_else(|| {
            let name = String::from_utf8_lossy(name);
            let resource = Resource::exchange(&self.name, &name);
            match found {
                Some(_) => RefusalKind::AccessRefused
                    .because(format_args!("cannot publish to internal {resource}")),
                None => resource.not_found(),
            }
        })
    }

    pub fn route(
        &self,
        exchange: &[u8],
        envelope: Envelope<'_>,
        route: &mut Route,
    ) -> Result<(), Refusal> {
        route.queues.clear();
        route.depends_on_headers = false;
        route.steps = envelope.keys.len();
        if exchange.is_empty() {
            let named = |key: &&[u8]| self.queues.get(str::from_utf8(key).ok()?);
            route.queues.extend(envelope.keys.iter().filter_map(named));
        } else {
            self.follow(self.public_exchange(exchange)?, envelope, route);
        }
        if route.steps > MAX_STEPS {
            route.queues = Vec::new();
            let text = format_args!("routing the message takes more than {MAX_STEPS} steps");
            return Err(RefusalKind::PreconditionFailed.because(text));
        }
        route.queues.sort_unstable();
        route.queues.dedup();
        Ok(())
    }

    /// Visits each exchange that the message reaches once, so cycles are harmless.
    fn follow(&self, first: &Exchange, envelope: Envelope<'_>, route: &mut Route) {
        let mut waiting = SmallVec::<[&str; 4]>::new();
        let mut seen = None::<HashSet<*const Exchange>>;
        let mut next = Some(first);
        while let Some(exchange) = next.filter(|_| route.steps <= MAX_STEPS) {
            let mut matched = false;
            route.depends_on_headers |= exchange.bindings.reads_headers();
            exchange.bindings.matching(envelope, &mut route.steps, |destination| {
                matched = true;
                match destination {
                    Destination::Queue(id) => route.queues.push(*id),
                    Destination::Exchange(name) => waiting.push(name),
                }
            });
            waiting.extend(exchange.alternate.as_deref().filter(|_| !matched));
            next = std::iter::from_fn(|| waiting.pop())
                .filter_map(|name| self.exchanges.get(name))
                .find(|&found| {
                    !std::ptr::eq(found, first) && seen.get_or_insert_default().insert(found)
                });
        }
    }
}
