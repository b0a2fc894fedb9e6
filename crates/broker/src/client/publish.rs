//! Publishing: the checks on a message, and routing it.

use leveret_message::{Facts, Message, Properties, Table, TableRef, Value};
use leveret_topology::{Principal, Sender, Topology, check_ttl};
use smallvec::{SmallVec, smallvec};

use super::{Client, Serial, Transaction};
use crate::outgoing::Outgoing;
use crate::router::find_vhost;
use crate::{DIRECT_REPLY_TO, Refusal, RefusalKind, ReplyAddress};

/// The routing key and those in `CC` and `BCC` together.
const MAX_ROUTING_KEYS: usize = 1024;

#[derive(Debug)]
pub enum Published {
    Routed,
    /// With the message's properties, if the broker changed them.
    Unroutable(Option<Vec<u8>>),
}

/// What a protocol knows about a message that it publishes.
pub struct Publication<'a> {
    pub properties: &'a Properties<'a>,
    pub reply_address: Option<&'a ReplyAddress>,
    pub transaction: Option<&'a mut Transaction>,
    /// Names the message in [`Event::Refused`](crate::Event::Refused).
    pub token: u64,
    /// Roughly how many bytes of messages the caller already has behind this one.
    pub following: usize,
}

/// What checking the properties found.
#[derive(Default)]
struct Checked {
    ttl: Option<u64>,
    /// Those of `CC` and `BCC`, as in [`Facts::keys`].
    keys: Vec<u8>,
    /// New properties, if they must change.
    changed: Option<Vec<u8>>,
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

    #[inline]
    pub fn publish(
        &mut self,
        message: &Message<'_>,
        Publication { properties, reply_address, transaction, token, following }: Publication<'_>,
    ) -> Result<Published, Refusal> {
        self.check_size(message.body.len() as u64)?;
        let topology =
            &self.definitions.get_or_insert_with(|| self.broker.definitions.read_arc()).topology;
        let (outgoing, following) = match transaction {
            Some(transaction) => (&mut transaction.outgoing, 0),
            None => (&mut self.outgoing, following),
        };
        let (exchange, persistent) = (message.exchange, properties.is_persistent());
        let Properties { headers, expiration, user_id, reply_to, .. } = properties;
        if headers.is_none() && expiration.or(*user_id).or(*reply_to).is_none() {
            let keys = [message.routing_key];
            let route = self.router.route(topology, &self.vhost, exchange, &keys, properties)?;
            let timed;
            let message = if route.needs_arrival {
                let facts = Outgoing::facts_for(route, Facts::default(), &mut self.facts);
                timed = Message { facts, ..*message };
                &timed
            } else {
                message
            };
            let routed = outgoing.add(route, &keys, persistent, message, token, following);
            return Ok(if routed { Published::Routed } else { Published::Unroutable(None) });
        }
        // A bad exchange is reported first.
        let Checked { ttl, keys, changed } =
            check(properties, topology, &self.user.principal, reply_address).or_else(
                |refusal| {
                    find_vhost(topology, &self.vhost)?
                        .enter(&self.user.principal, exchange, Sender::Client)
                        .and(Err(refusal))
                },
            )?;
        let facts = Facts { ttl, keys: &keys, ..Facts::default() };
        let mut keys: SmallVec<[&[u8]; 2]> = smallvec![message.routing_key];
        keys.extend(facts.keys().map(|(key, _)| key));
        let reparsed = changed.as_deref().and_then(|changed| Properties::parse(changed).ok());
        let properties = reparsed.as_ref().unwrap_or(properties);
        let route = self.router.route(topology, &self.vhost, exchange, &keys, properties)?;
        let message = Message {
            properties: changed.as_deref().unwrap_or(message.properties),
            facts: Outgoing::facts_for(route, facts, &mut self.facts),
            ..*message
        };
        let routed = outgoing.add(route, &keys, persistent, &message, token, following);
        Ok(if routed { Published::Routed } else { Published::Unroutable(changed) })
    }

    /// Sends a message from a queue on to `exchange` with `key`, whatever it shows, and returns
    /// whether it goes anywhere. It keeps its properties and its history. A full queue refuses it,
    /// whatever its rules, and so anything else in the same batch.
    pub fn republish(
        &mut self,
        message: &Message<'_>,
        [exchange, key]: [&[u8]; 2],
        token: u64,
    ) -> Result<bool, Refusal> {
        let topology =
            &self.definitions.get_or_insert_with(|| self.broker.definitions.read_arc()).topology;
        let properties = Properties::parse(message.properties).unwrap_or_default();
        let route = self.router.route(topology, &self.vhost, exchange, &[key], &properties)?;
        let facts = Facts {
            deaths_since_move: Some(0),
            origin: None,
            keys: &[],
            ..Facts::parse(message.facts)
        };
        let message =
            Message { facts: Outgoing::facts_for(route, facts, &mut self.facts), ..*message };
        self.outgoing.is_move = true;
        // With no keys it cannot pass for a direct reply, which might never be read.
        Ok(self.outgoing.add(route, &[], properties.is_persistent(), &message, token, 0))
    }
}

#[inline]
fn check(
    properties: &Properties<'_>,
    topology: &Topology,
    who: &Principal,
    reply_address: Option<&ReplyAddress>,
) -> Result<Checked, Refusal> {
    let refuse = |text| RefusalKind::PreconditionFailed.because(text);
    let mut checked = Checked::default();
    if let Some(expiration) = properties.expiration {
        let text = String::from_utf8_lossy(expiration);
        let ttl = parse_expiration(&text);
        checked.ttl =
            Some(ttl.map_err(|detail| refuse(format!("invalid expiration '{text}': {detail}")))?);
    }
    let headers = properties.headers.unwrap_or_default();
    let has_bcc = add_header_keys(headers, &mut checked.keys).map_err(refuse)?;
    let user = who.name();
    let may_pretend = || {
        let account =
            topology.user(user).filter(|account| account.tags.contains(&"impersonator".into()));
        *who == Principal::Node || account.is_some()
    };
    if let Some(claimed) = properties.user_id.filter(|&id| id != user.as_bytes() && !may_pretend())
    {
        let claimed = String::from_utf8_lossy(claimed);
        return Err(refuse(format!(
            "user_id property set to '{claimed}' but authenticated user was '{user}'"
        )));
    }
    let wants_reply = properties.reply_to == Some(DIRECT_REPLY_TO.as_bytes());
    if !has_bcc && !wants_reply {
        return Ok(checked);
    }
    let mut changed: Properties<'_> = *properties;
    if wants_reply {
        let address =
            reply_address.ok_or_else(|| refuse("fast reply consumer does not exist".into()))?;
        changed.reply_to = Some(address.name());
    }
    let visible = has_bcc.then(|| Table::from_iter(headers.filter(|key| key != b"BCC")));
    changed.headers = visible.as_ref().map(Table::view).or(changed.headers);
    Ok(Checked { changed: Some(changed.to_bytes()), ..checked })
}

/// Returns whether there is a `BCC` header.
fn add_header_keys(headers: TableRef<'_>, keys: &mut Vec<u8>) -> Result<bool, String> {
    let (mut has_bcc, mut count) = (false, 1);
    for (name, value) in headers.filter(|name| matches!(name, b"CC" | b"BCC")) {
        let Value::Array(items) = value else {
            let (name, kind) = (String::from_utf8_lossy(name), value.type_name());
            return Err(format!(
                "invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}"
            ));
        };
        has_bcc |= name == b"BCC";
        for key in items.iter().filter_map(|item| item.as_string()) {
            count += 1;
            // No binding or queue has a longer name, and matching costs by the word.
            if key.len() <= 255 {
                Facts::write_key(key, name == b"BCC", keys);
            }
        }
    }
    if count > MAX_ROUTING_KEYS {
        return Err(format!(
            "invalid message: more than {MAX_ROUTING_KEYS} routing keys in CC and BCC"
        ));
    }
    Ok(has_bcc)
}

fn parse_expiration(text: &str) -> Result<u64, String> {
    let sign = usize::from(text.starts_with(['+', '-']));
    let digits = text[sign..].bytes().take_while(u8::is_ascii_digit).count();
    match text.split_at(sign + digits) {
        _ if digits == 0 => Err("no_integer".into()),
        (number, "") => {
            let millis = number.parse().unwrap_or(i128::MAX);
            check_ttl(millis).map(|()| millis as u64)
        }
        (_, rest) => Err(format!("{{leftover_string,{rest:?}}}")),
    }
}
