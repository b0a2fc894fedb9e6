//! Methods with their usual arguments. Struct update syntax changes the rest.

use super::*;

pub const OPEN: channel::Open = channel::Open {};
pub const CONFIRM: confirm::Select = confirm::Select { nowait: false };
pub const TX: tx::Select = tx::Select {};
pub const COMMIT: tx::Commit = tx::Commit {};
pub const ROLLBACK: tx::Rollback = tx::Rollback {};
pub const RECOVER: basic::Recover = basic::Recover { requeue: true };

pub fn close_channel() -> channel::Close {
    channel::Close { reply_code: 200, ..Default::default() }
}

pub fn close_connection() -> connection::Close {
    connection::Close { reply_code: 200, ..Default::default() }
}

pub fn declare(name: &str) -> queue::Declare {
    queue::Declare { queue: name.into(), ..Default::default() }
}

pub fn declare_with(name: &str, arguments: FieldTable) -> queue::Declare {
    queue::Declare { arguments, ..declare(name) }
}

pub fn durable(name: &str) -> queue::Declare {
    queue::Declare { durable: true, ..declare(name) }
}

pub fn durable_with(name: &str, arguments: FieldTable) -> queue::Declare {
    queue::Declare { arguments, ..durable(name) }
}

pub fn exclusive(name: &str) -> queue::Declare {
    queue::Declare { exclusive: true, ..declare(name) }
}

pub fn auto_delete(name: &str) -> queue::Declare {
    queue::Declare { auto_delete: true, ..declare(name) }
}

pub fn passive(name: &str) -> queue::Declare {
    queue::Declare { passive: true, ..declare(name) }
}

pub fn delete(name: &str) -> queue::Delete {
    queue::Delete { queue: name.into(), ..Default::default() }
}

pub fn purge(name: &str) -> queue::Purge {
    queue::Purge { queue: name.into(), nowait: false }
}

pub fn bind(queue: &str, exchange: &str, key: &str) -> queue::Bind {
    let (queue, exchange, routing_key) = (queue.into(), exchange.into(), key.into());
    queue::Bind { queue, exchange, routing_key, ..Default::default() }
}

pub fn unbind(queue: &str, exchange: &str, key: &str) -> queue::Unbind {
    let (queue, exchange, routing_key) = (queue.into(), exchange.into(), key.into());
    queue::Unbind { queue, exchange, routing_key, ..Default::default() }
}

pub fn declare_exchange(name: &str, kind: &str) -> exchange::Declare {
    exchange::Declare { exchange: name.into(), kind: kind.into(), ..Default::default() }
}

pub fn exchange_with(name: &str, kind: &str, arguments: FieldTable) -> exchange::Declare {
    exchange::Declare { arguments, ..declare_exchange(name, kind) }
}

pub fn durable_exchange(name: &str, kind: &str) -> exchange::Declare {
    exchange::Declare { durable: true, ..declare_exchange(name, kind) }
}

pub fn passive_exchange(name: &str) -> exchange::Declare {
    exchange::Declare { passive: true, ..declare_exchange(name, "") }
}

pub fn delete_exchange(name: &str) -> exchange::Delete {
    exchange::Delete { exchange: name.into(), ..Default::default() }
}

pub fn bind_exchange(destination: &str, source: &str, key: &str) -> exchange::Bind {
    let (destination, source, routing_key) = (destination.into(), source.into(), key.into());
    exchange::Bind { destination, source, routing_key, ..Default::default() }
}

pub fn unbind_exchange(destination: &str, source: &str, key: &str) -> exchange::Unbind {
    let (destination, source, routing_key) = (destination.into(), source.into(), key.into());
    exchange::Unbind { destination, source, routing_key, ..Default::default() }
}

pub fn publish(exchange: &str, key: &str, body: impl AsRef<[u8]>) -> Publish {
    let (exchange, routing_key) = (exchange.into(), key.into());
    let method = basic::Publish { exchange, routing_key, ..Default::default() };
    Publish { method, properties: BasicProperties::default(), body: body.as_ref().to_vec() }
}

pub fn consume(queue: &str, tag: &str) -> basic::Consume {
    basic::Consume { queue: queue.into(), consumer_tag: tag.into(), ..Default::default() }
}

pub fn consume_no_ack(queue: &str, tag: &str) -> basic::Consume {
    basic::Consume { no_ack: true, ..consume(queue, tag) }
}

pub fn cancel(tag: &str) -> basic::Cancel {
    basic::Cancel { consumer_tag: tag.into(), nowait: false }
}

pub fn get(queue: &str) -> basic::Get {
    basic::Get { queue: queue.into(), no_ack: false }
}

pub fn get_no_ack(queue: &str) -> basic::Get {
    basic::Get { no_ack: true, ..get(queue) }
}

pub fn qos(prefetch_count: u16) -> basic::Qos {
    basic::Qos { prefetch_count, global: false }
}

pub fn global_qos(prefetch_count: u16) -> basic::Qos {
    basic::Qos { prefetch_count, global: true }
}

pub fn ack(delivery_tag: u64) -> basic::Ack {
    basic::Ack { delivery_tag, multiple: false }
}

pub fn ack_up_to(delivery_tag: u64) -> basic::Ack {
    basic::Ack { delivery_tag, multiple: true }
}

pub fn requeue(delivery_tag: u64) -> basic::Reject {
    basic::Reject { delivery_tag, requeue: true }
}

pub fn discard(delivery_tag: u64) -> basic::Reject {
    basic::Reject { delivery_tag, requeue: false }
}

pub fn nack(delivery_tag: u64, multiple: bool, requeue: bool) -> basic::Nack {
    basic::Nack { delivery_tag, multiple, requeue }
}
