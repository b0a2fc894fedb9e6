//! The metrics of each kind of object.

use std::sync::Arc;

use leveret_broker::{ChannelRecord, ConnectionRecord, Count, Figures};

use super::text::Metric;
use crate::survey::{body_bytes, depths};

fn gauge(value: u64) -> Option<f64> {
    Some(value as f64)
}

/// As in RabbitMQ, an object has a counter only once it has counted something.
fn counter(value: u64) -> Option<f64> {
    gauge(value).filter(|_| value > 0)
}

macro_rules! metrics {
    ($($family:literal $name:literal $help:literal $value:expr;)*) => {
        &[$(Metric { family: $family, name: $name, help: $help, value: $value }),*]
    };
}

/// Here `oldest` is an age.
pub(super) const QUEUES: &[Metric<Figures>] = metrics! {
    "queue_coarse_metrics" "queue_messages" "Messages of any state" |it| gauge(depths(it)[0]);
    "queue_coarse_metrics" "queue_messages_ready" "Messages that can be delivered" |it| gauge(it.ready);
    "queue_coarse_metrics" "queue_messages_unacked" "Messages that consumers hold" |it| gauge(it.unacknowledged);
    "queue_coarse_metrics" "queue_messages_waiting" "Messages that wait for a retry" |it| counter(it.waiting);
    "queue_coarse_metrics" "queue_oldest_message_age_seconds" "Since the oldest message came"
        |it| it.oldest.map(|age| age as f64 / 1000.0);
    "queue_consumer_count" "queue_consumers" "Consumers" |it| gauge(it.consumers);
    "queue_metrics" "queue_consumer_utilisation" "Whether a consumer has room" |it| gauge(it.has_room.into());
    "queue_metrics" "queue_process_memory_bytes" "Memory that messages take" |it| gauge(it.memory);
    "queue_metrics" "queue_messages_persistent" "Persistent messages" |it| gauge(it.persistent);
    "queue_metrics" "queue_messages_bytes" "Estimated size of all bodies" |it| gauge(body_bytes(it, depths(it)[0]));
    "queue_metrics" "queue_messages_ready_bytes" "The same of ready ones" |it| gauge(body_bytes(it, it.ready));
    "queue_metrics" "queue_messages_unacked_bytes" "The same of held ones" |it| gauge(body_bytes(it, it.unacknowledged));
    "queue_exchange_metrics" "queue_messages_published_total" "Messages routed to it" |it| counter(it.counters.published);
    "queue_delivery_metrics" "queue_messages_delivered_ack_total" "Deliveries to be acknowledged" |it| counter(it.counters.delivered[1]);
    "queue_delivery_metrics" "queue_messages_delivered_total" "Other deliveries" |it| counter(it.counters.delivered[0]);
    "queue_delivery_metrics" "queue_get_ack_total" "Gets to be acknowledged" |it| counter(it.counters.got[1]);
    "queue_delivery_metrics" "queue_get_total" "Other gets" |it| counter(it.counters.got[0]);
    "queue_delivery_metrics" "queue_get_empty_total" "Gets that found nothing" |it| counter(it.counters.got_nothing);
    "queue_delivery_metrics" "queue_messages_redelivered_total" "Redeliveries" |it| counter(it.counters.redelivered);
    "queue_delivery_metrics" "queue_messages_acked_total" "Acknowledgements" |it| counter(it.counters.acknowledged);
    "queue_delivery_metrics" "queue_messages_expired_total" "Messages that expired" |it| counter(it.counters.expired);
    "queue_delivery_metrics" "queue_messages_overflowed_total" "Messages pushed out by a limit" |it| counter(it.counters.overflowed);
    "queue_delivery_metrics" "queue_messages_dead_lettered_total" "Dead letters" |it| counter(it.counters.dead_lettered.iter().sum());
};

pub(super) const EXCHANGES: &[Metric<[u64; 2]>] = metrics! {
    "exchange_metrics" "exchange_messages_published_total" "Messages published to it" |it| counter(it[0]);
    "exchange_metrics" "exchange_messages_routed_total" "Copies that it sent to queues" |it| counter(it[1]);
};

pub(super) const CONNECTIONS: &[Metric<Arc<ConnectionRecord>>] = metrics! {
    "connection_coarse_metrics" "connection_incoming_bytes_total" "Bytes received" |it| gauge(it.bytes_received.get());
    "connection_coarse_metrics" "connection_outgoing_bytes_total" "Bytes sent" |it| gauge(it.bytes_sent.get());
    "connection_metrics" "connection_channels" "Channels" |it| gauge(it.channels().len() as u64);
};

/// With the number of its consumers.
type Channel = (Arc<ChannelRecord>, u64);

fn counted((record, _): &Channel, count: Count) -> Option<f64> {
    counter(record.counts()[count as usize])
}

pub(super) const CHANNELS: &[Metric<Channel>] = metrics! {
    "channel_metrics" "channel_consumers" "Consumers" |it| gauge(it.1);
    "channel_metrics" "channel_messages_unacked" "Messages that it holds" |it| gauge(it.0.unacknowledged.get());
    "channel_metrics" "channel_messages_unconfirmed" "Publishes that await a confirm" |it| gauge(it.0.unconfirmed().unwrap_or(0));
    "channel_metrics" "consumer_prefetch" "The prefetch of each consumer" |it| gauge(it.0.prefetch.get());
    "channel_metrics" "channel_prefetch" "The prefetch of the whole channel" |it| gauge(it.0.shared_prefetch.get());
    "channel_exchange_metrics" "channel_messages_published_total" "Publishes" |it| counted(it, Count::Published);
    "channel_exchange_metrics" "channel_messages_confirmed_total" "Confirms" |it| counted(it, Count::Confirmed);
    "channel_exchange_metrics" "channel_messages_unroutable_returned_total" "Returns" |it| counted(it, Count::Returned);
    "channel_exchange_metrics" "channel_messages_unroutable_dropped_total" "Publishes that went nowhere" |it| counted(it, Count::Dropped);
    "channel_queue_metrics" "channel_messages_delivered_ack_total" "Deliveries to be acknowledged" |it| counted(it, Count::Delivered);
    "channel_queue_metrics" "channel_messages_delivered_total" "Other deliveries" |it| counted(it, Count::DeliveredWithoutAck);
    "channel_queue_metrics" "channel_get_ack_total" "Gets to be acknowledged" |it| counted(it, Count::Got);
    "channel_queue_metrics" "channel_get_total" "Other gets" |it| counted(it, Count::GotWithoutAck);
    "channel_queue_metrics" "channel_get_empty_total" "Gets that found nothing" |it| counted(it, Count::GotNothing);
    "channel_queue_metrics" "channel_messages_redelivered_total" "Redeliveries" |it| counted(it, Count::Redelivered);
    "channel_queue_metrics" "channel_messages_acked_total" "Acknowledgements" |it| counted(it, Count::Acknowledged);
};
