//! Publishing: the checks on a message, and routing it.

use leveret_message::{Message, Properties, Table, TableRef, Value};
use leveret_topology::{Envelope, Route, Vhost, check_ttl};
use parking_lot::{ArcRwLockReadGuard, RawRwLock};
use smallvec::{SmallVec, smallvec};

use super::direct_reply::{self, DIRECT_REPLY_TO};
use super::{Client, ReplyAddress, Serial, Transaction};
use crate::definitions::Definitions;
use crate::{Refusal, RefusalKind};

/// The routing key and those in `CC` and `BCC` together.
const MAX_ROUTING_KEYS: usize = 1024;

#[derive(Debug)]
pub enum Published {
    Routed,
    /// With the message's properties, if the broker changed them.
    Unroutable(Option<Vec<u8>>),
}

#[derive(Default)]
pub(super) struct Router {
    /// Held from the first publish of a batch to its flush: one lock for all its messages.
    definitions: Option<ArcRwLockReadGuard<RawRwLock, Definitions>>,
    route: Route,
    /// What `route` answers, if another message could reuse it.
    remembered: Option<Remembered>,
    pub steps: usize,
}

struct Remembered {
    version: u64,
    exchange: SmallVec<[u8; 24]>,
    key: SmallVec<[u8; 40]>,
}

impl Router {
    pub fn release(&mut self) {
        self.definitions = None;
        self.steps = 0;
    }
}

impl Client {
    #[inline]
    pub fn check_size(&self, size: u64) -> Result<(), Refusal> {
        let max = self.broker.settings.max_message_size;
        if size <= max as u64 {
            return Ok(());
        }
        Err(RefusalKind::PreconditionFailed
            .because(format_args!("message size {size} is larger than configured max size {max}")))
    }

    /// The batch that a message published now is part of.
    pub fn current_batch(&self) -> Serial {
        self.receipts.next()
    }

    /// Every message of this batch and those before it is safe in every queue that it reached.
    pub fn stored_through(&self) -> Serial {
        self.receipts.stored_through()
    }

    /// `properties` are those of `message`. `expected` is roughly how many bytes of messages the
    /// caller already has behind this one.
    #[inline]
    pub fn publish(
        &mut self,
        message: Message<'_>,
        properties: &Properties<'_>,
        reply_address: Option<&ReplyAddress>,
        transaction: Option<&mut Transaction>,
        expected: usize,
    ) -> Result<Published, Refusal> {
        self.check_size(message.body.len() as u64)?;
        let Router { definitions, route, remembered, steps } = &mut self.router;
        let topology =
            &definitions.get_or_insert_with(|| self.broker.definitions.read_arc()).topology;
        let vhost = || super::declare::find_vhost(topology, &self.vhost);

        let mut keys: SmallVec<[&[u8]; 2]> = smallvec![message.routing_key];
        let mut changed = None;
        if properties.headers.is_some()
            || properties.expiration.is_some()
            || properties.user_id.is_some()
            || properties.reply_to.is_some()
        {
            let checked = check_and_rewrite(properties, &self.user.name, reply_address, &mut keys);
            // A bad exchange is reported first.
            changed = checked
                .or_else(|refusal| vhost()?.check_publish(message.exchange).and(Err(refusal)))?;
        }
        let stored =
            Message { properties: changed.as_deref().unwrap_or(message.properties), ..message };

        let known = remembered.as_ref().is_some_and(|known| {
            known.version == topology.version()
                && same(&known.key, message.routing_key)
                && same(&known.exchange, message.exchange)
        });
        if !known || keys.len() > 1 {
            *remembered = None;
            let headers = if changed.is_some() {
                Properties::parse(stored.properties).unwrap_or_default().headers
            } else {
                properties.headers
            };
            let envelope = Envelope { keys: &keys, headers: headers.unwrap_or_default() };
            Vhost::route(vhost()?, message.exchange, envelope, route)?;
            *steps += route.steps;
            if keys.len() == 1 && !route.depends_on_headers {
                let (exchange, key) = (
                    SmallVec::from_slice(message.exchange),
                    SmallVec::from_slice(message.routing_key),
                );
                *remembered = Some(Remembered { version: topology.version(), exchange, key });
            }
        }

        let (outgoing, expected) = match transaction {
            Some(transaction) => (&mut transaction.outgoing, 0),
            None => (&mut self.outgoing, expected),
        };
        outgoing.push(&route.queues, properties.is_persistent(), &stored, expected);
        let mut routed = !route.queues.is_empty();
        if message.exchange.is_empty() && keys.iter().any(|key| direct_reply::is_address(key)) {
            outgoing.push_reply(
                keys.iter().copied().filter(|key| direct_reply::is_address(key)),
                &stored,
            );
            routed = true;
        }
        Ok(if routed { Published::Routed } else { Published::Unroutable(changed) })
    }
}

/// Comparing no bytes through a dangling pointer can take a slow path in `memcmp`.
#[inline]
fn same(a: &[u8], b: &[u8]) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

/// Adds the keys of `CC` and `BCC` to `keys`, and returns new properties if they must change.
fn check_and_rewrite<'a>(
    properties: &Properties<'a>,
    user: &str,
    reply_address: Option<&ReplyAddress>,
    keys: &mut SmallVec<[&'a [u8]; 2]>,
) -> Result<Option<Vec<u8>>, Refusal> {
    let refuse = |text| RefusalKind::PreconditionFailed.because(text);
    if let Some(expiration) = properties.expiration {
        let text = String::from_utf8_lossy(expiration);
        check_expiration(&text)
            .map_err(|detail| refuse(format!("invalid expiration '{text}': {detail}")))?;
    }
    let headers = properties.headers.unwrap_or_default();
    let has_bcc = add_header_keys(headers, keys).map_err(refuse)?;
    if let Some(claimed) = properties.user_id.filter(|&claimed| claimed != user.as_bytes()) {
        let claimed = String::from_utf8_lossy(claimed);
        return Err(refuse(format!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )));
    }
    let wants_reply = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
    if !has_bcc && !wants_reply {
        return Ok(None);
    }
    let mut changed: Properties<'_> = *properties;
    if wants_reply {
        let address =
            reply_address.ok_or_else(|| refuse("fast reply consumer does not exist".into()))?;
        changed.reply_to = Some(address.name());
    }
    let visible = has_bcc.then(|| Table::from_iter(headers.filter(|key| key != b"BCC")));
    changed.headers = visible.as_ref().map(Table::view).or(changed.headers);
    Ok(Some(changed.to_bytes()))
}

/// Returns whether there is a `BCC` header.
fn add_header_keys<'a>(
    headers: TableRef<'a>,
    keys: &mut SmallVec<[&'a [u8]; 2]>,
) -> Result<bool, String> {
    let mut has_bcc = false;
    for (name, value) in headers.filter(|name| matches!(name, b"CC" | b"BCC")) {
        let Value::Array(items) = value else {
            let (name, kind) = (String::from_utf8_lossy(name), value.type_name());
            return Err(format!(
                "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}"
            ));
        };
        has_bcc |= name == b"BCC";
        keys.extend(
            items
                .iter()
                .filter_map(|item| if let Value::String(key) = item { Some(key) } else { None }),
        );
    }
    if keys.len() > MAX_ROUTING_KEYS {
        return Err(format!(
            "invalid message: more than {MAX_ROUTING_KEYS} routing keys in CC and BCC"
        ));
    }
    if keys.len() > 1 {
        // No binding or queue has a longer name, and matching costs by the word.
        keys.retain(|key| key.len() <= 255);
        keys.sort_unstable();
        keys.dedup();
    }
    Ok(has_bcc)
}

fn check_expiration(text: &str) -> Result<(), String> {
    let sign = usize::from(text.starts_with(['+', '-']));
    let digits = text[sign..].bytes().take_while(u8::is_ascii_digit).count();
    match text.split_at(sign + digits) {
        _ if digits == 0 => Err("no_integer".into()),
        (number, "") => check_ttl(number.parse().unwrap_or(i128::MAX)),
        (_, rest) => Err(format!("{{leftover_string,{rest:?}}}")),
    }
}
