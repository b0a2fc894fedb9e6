//! The headers that tell a dead letter's history.

use serde::{Deserialize, Serialize};

use crate::wire::Field;
use crate::{ArrayRef, Facts, Message, TableRef, Value};

const HISTORY: &[u8] = b"x-death";
const FIRST: [&[u8]; 3] =
    [b"x-first-death-exchange", b"x-first-death-queue", b"x-first-death-reason"];
const LAST: [&[u8]; 3] = [b"x-last-death-exchange", b"x-last-death-queue", b"x-last-death-reason"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub const ALL: [Self; 4] =
        [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    fn text(self) -> Value<'static> {
        Value::String(match self {
            Self::Rejected => b"rejected",
            Self::Expired => b"expired",
            Self::MaxLength => b"maxlen",
            Self::DeliveryLimit => b"delivery_limit",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    pub queue: &'a [u8],
    pub reason: Reason,
    /// Of Unix time.
    pub seconds: u64,
}

/// Keeps its buffers from message to message.
#[derive(Debug, Default)]
pub struct DeathWriter {
    keys: Vec<u8>,
    entry: Vec<u8>,
    history: Vec<u8>,
    headers: Vec<u8>,
}

impl DeathWriter {
    /// The `headers` of `message` after `death`. A history that a client sent is replaced unread.
    pub fn record(
        &mut self,
        message: &Message<'_>,
        headers: TableRef<'_>,
        death: Death<'_>,
    ) -> TableRef<'_> {
        let facts = Facts::parse(message.facts);
        let earlier = || entries(if facts.has_died { headers } else { TableRef::default() });
        let (queue, reason) = (Value::String(death.queue), death.reason.text());
        let is_same = |entry: &TableRef<'_>| {
            entry.get("queue") == Some(queue) && entry.get("reason") == Some(reason)
        };
        self.entry.clear();
        match earlier().find(is_same) {
            Some(same) => same.iter().for_each(|(key, value)| match (key, value) {
                (b"count", Value::I64(count)) => put(&mut self.entry, key, Value::I64(count + 1)),
                _ => put(&mut self.entry, key, value),
            }),
            None => self.write_first_entry(message, &facts, death),
        }
        self.history.clear();
        let others = earlier().filter(|entry| !is_same(entry));
        for entry in [TableRef(&self.entry)].into_iter().chain(others) {
            Value::Table(entry).write(&mut self.history);
        }

        let replaced = [&LAST, &FIRST];
        let replaced = &replaced[..if facts.has_died { 1 } else { 2 }];
        let stays = |key: &[u8]| key != HISTORY && !replaced.iter().any(|keys| keys.contains(&key));
        self.headers.clear();
        headers.filter(stays).for_each(|(key, value)| put(&mut self.headers, key, value));
        put(&mut self.headers, HISTORY, Value::Array(ArrayRef(&self.history)));
        for keys in replaced.iter().rev() {
            for (key, value) in keys.iter().zip([Value::String(message.exchange), queue, reason]) {
                put(&mut self.headers, key, value);
            }
        }
        TableRef(&self.headers)
    }

    fn write_first_entry(&mut self, message: &Message<'_>, facts: &Facts<'_>, death: Death<'_>) {
        self.keys.clear();
        let shown = facts.keys().filter(|(_, hidden)| !hidden).map(|(key, _)| key);
        for key in [message.routing_key].into_iter().chain(shown) {
            Value::String(key).write(&mut self.keys);
        }
        let entry = &mut self.entry;
        if let Some(ttl) = facts.ttl {
            put(entry, b"original-expiration", Value::String(ttl.to_string().as_bytes()));
        }
        put(entry, b"count", Value::I64(1));
        put(entry, b"reason", death.reason.text());
        put(entry, b"queue", Value::String(death.queue));
        put(entry, b"time", Value::Timestamp(death.seconds));
        put(entry, b"exchange", Value::String(message.exchange));
        put(entry, b"routing-keys", Value::Array(ArrayRef(&self.keys)));
    }
}

/// The queues that a dead letter has died in since a client last rejected it. Going to one of them
/// again would be a loop that nobody can end.
pub fn automatic_deaths(headers: TableRef<'_>) -> impl Iterator<Item = &[u8]> {
    entries(headers)
        .take_while(|entry| entry.get("reason") != Some(Reason::Rejected.text()))
        .filter_map(|entry| entry.get("queue")?.as_string())
}

/// Where a dead letter last died: the queue, and the exchange and key that had led it there.
pub fn last_death(headers: TableRef<'_>) -> Option<[&[u8]; 3]> {
    let entry = entries(headers).next()?;
    let Value::Array(keys) = entry.get("routing-keys")? else { return None };
    let found = [entry.get("queue")?, entry.get("exchange")?, keys.iter().next()?];
    let [queue, exchange, key] =
        found.map(|name| name.as_string().filter(|name| name.len() <= 255));
    Some([queue?, exchange?, key?])
}

/// Newest first.
fn entries(headers: TableRef<'_>) -> impl Iterator<Item = TableRef<'_>> {
    let history = match headers.get(HISTORY) {
        Some(Value::Array(history)) => history,
        _ => ArrayRef::default(),
    };
    history
        .iter()
        .filter_map(|item| if let Value::Table(entry) = item { Some(entry) } else { None })
}

#[inline]
fn put(table: &mut Vec<u8>, key: &[u8], value: Value<'_>) {
    key.write(table);
    value.write(table);
}
