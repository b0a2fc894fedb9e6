//! Direct reply-to: replies go straight to the caller's connection, through no queue.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use leveret_message::Run;

use crate::inbox::{Inbox, output_cost};
use crate::names::RANDOM_LEN;
use crate::{Broker, ConsumerId, Event, random_name};

/// The name that a caller consumes from and puts in `reply_to`.
pub const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
const ADDRESS_PREFIX: &str = "amq.rabbitmq.reply-to.";
/// Replies are dropped once this many bytes wait for a caller that does not read.
const MAX_UNREAD: i64 = 256 << 20;

/// Where one caller gets its replies, until this is dropped.
pub struct ReplyAddress {
    broker: Arc<Broker>,
    name: Box<[u8]>,
    pub consumer: ConsumerId,
}

impl ReplyAddress {
    pub(crate) fn name(&self) -> &[u8] {
        &self.name
    }
}

impl Drop for ReplyAddress {
    fn drop(&mut self) {
        self.broker.reply_addresses.lock().remove(&self.name);
    }
}

/// Whether `key` is, or once was, a caller's address.
#[inline]
pub(crate) fn is_address(key: &[u8]) -> bool {
    key.len() == ADDRESS_PREFIX.len() + RANDOM_LEN && key.starts_with(ADDRESS_PREFIX.as_bytes())
}

impl Broker {
    pub(crate) fn open_reply_address(self: &Arc<Self>, inbox: Arc<Inbox>) -> ReplyAddress {
        let name: Box<[u8]> = random_name(ADDRESS_PREFIX).into_bytes().into();
        let consumer = ConsumerId(self.next_id());
        self.reply_addresses.lock().insert(name.clone(), (inbox, consumer));
        ReplyAddress { broker: self.clone(), name, consumer }
    }

    fn caller(&self, vhost: &str, address: &[u8]) -> Option<(Arc<Inbox>, ConsumerId)> {
        self.reply_addresses
            .lock()
            .get(address)
            .filter(|(inbox, _)| *inbox.record.vhost == *vhost)
            .cloned()
    }

    /// If `name` belongs to direct reply-to: whether it can be replied to.
    pub(crate) fn reply_name_is_live(&self, vhost: &str, name: &str) -> Option<bool> {
        if name.starts_with(ADDRESS_PREFIX) {
            return Some(self.caller(vhost, name.as_bytes()).is_some());
        }
        (name == DIRECT_REPLY_TO).then_some(true)
    }

    pub(crate) fn send_reply(&self, vhost: &str, address: &[u8], run: Run) {
        let Some((inbox, consumer)) = self.caller(vhost, address) else { return };
        if inbox.output.room() > -MAX_UNREAD {
            inbox.output.charge(output_cost(&run));
            inbox.events.send(Event::DirectReply { consumer, run });
        } else if !inbox.dropped_reply.swap(true, Ordering::Relaxed) {
            tracing::warn!(
                "dropping direct replies to a caller that has {MAX_UNREAD} bytes unread"
            );
        }
    }
}
