//! One write's worth of messages, encoded once and patched in place for each write.

use anyhow::{Result, ensure};
use leveret_amqp091_codec::{Method, frame};

use super::consumer::{consumer_tag, delivery_tag_offset};
use super::properties::{self, Variables};
use super::{CHANNEL, CONTENT_HEADER_LEN, MAX_PAYLOAD, Topology};
use crate::Workload;
use crate::engine::{Turn, Wait};
use crate::traffic::{Layout, Source, Stamp};

/// The routing keys of one flow, end to end, used in turn.
struct KeyRing {
    keys: Vec<u8>,
    next: usize,
}

impl KeyRing {
    #[inline]
    fn write_next(&mut self, slot: &mut [u8]) {
        let end = self.next + slot.len();
        slot.copy_from_slice(&self.keys[self.next..end]);
        self.next = if end == self.keys.len() { 0 } else { end };
    }
}

/// Offsets count from the start of a message.
pub struct Batch {
    bytes: Vec<u8>,
    message_len: usize,
    properties_at: usize,
    variables: Option<Variables>,
    stamp_at: usize,
    key_at: usize,
    key_len: usize,
    /// By flow; empty if the key never changes.
    key_rings: Vec<KeyRing>,
    delivery_tag_at: Option<usize>,
}

impl Batch {
    pub fn of_publishes(
        workload: &Workload,
        topology: &Topology,
        flows: &[usize],
        max_payload: usize,
    ) -> Result<Self> {
        let layout = Layout::new(workload);
        let keys: Vec<_> =
            flows.iter().map(|&flow| topology.routing_keys(layout.queue_of(flow))).collect();
        let (exchange, routing_key) = (topology.exchange().as_bytes(), keys[0][0].as_bytes());
        let mut method = Vec::new();
        Method::BasicPublish { exchange, routing_key, mandatory: false, immediate: false }
            .write(CHANNEL, &mut method);
        // Only the flags and the frame's end follow the key.
        let key_at = method.len() - 2 - routing_key.len();

        let key_varies = keys.len() > 1 || keys[0].len() > 1;
        let ring = |keys: &Vec<String>| KeyRing { keys: keys.concat().into(), next: 0 };
        let key_rings = if key_varies { keys.iter().map(ring).collect() } else { Vec::new() };
        let batch = Self::new(workload, method, max_payload)?;
        Ok(Self { key_at, key_len: routing_key.len(), key_rings, ..batch })
    }

    /// Messages as a broker would deliver them, for a relay to pass on.
    pub fn of_deliveries(workload: &Workload, topology: &Topology) -> Result<Self> {
        let tag = consumer_tag(0);
        let mut method = Vec::new();
        Method::BasicDeliver {
            consumer_tag: tag.as_bytes(),
            delivery_tag: 0,
            redelivered: false,
            exchange: topology.exchange().as_bytes(),
            routing_key: topology.queue(0).as_bytes(),
        }
        .write(CHANNEL, &mut method);
        let delivery_tag_at = Some(delivery_tag_offset(tag.as_bytes()));
        Ok(Self { delivery_tag_at, ..Self::new(workload, method, MAX_PAYLOAD)? })
    }

    /// `message` begins as the method frame.
    fn new(workload: &Workload, mut message: Vec<u8>, max_payload: usize) -> Result<Self> {
        let (properties, variables) = properties::encode(workload);
        let header_len = CONTENT_HEADER_LEN + properties.len();
        ensure!(header_len <= max_payload, "{} headers do not fit in a frame", workload.headers);
        let properties_at = message.len() + frame::HEADER_LEN + CONTENT_HEADER_LEN;
        let stamp_at = message.len() + header_len + frame::OVERHEAD + frame::HEADER_LEN;

        // Random bytes, so that no layer below can compress them.
        let mut body = vec![0; workload.size];
        fastrand::fill(&mut body);
        frame::write_content(CHANNEL, &properties, &body, max_payload, &mut message);
        Ok(Self {
            bytes: message.repeat(workload.messages_per_write(message.len())),
            message_len: message.len(),
            properties_at,
            variables,
            stamp_at,
            key_at: 0,
            key_len: 0,
            key_rings: Vec::new(),
            delivery_tag_at: None,
        })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Patches in the next messages of `source`, and returns their length.
    pub fn fill(&mut self, source: &mut Source, turn: &mut Turn) -> Result<usize, Wait> {
        let Self { message_len, properties_at, stamp_at, key_at, key_len, .. } = *self;
        let first_tag = source.published() + 1;
        let slots = self.bytes.chunks_exact_mut(message_len);
        let count = source.publish(turn, slots, |message, lane, mut stamp| {
            if let Some(variables) = &mut self.variables {
                stamp.due_at += variables.patch(&mut message[properties_at..], stamp);
            }
            message[stamp_at..][..Stamp::LEN].copy_from_slice(&stamp.to_bytes());
            if let Some(ring) = self.key_rings.get_mut(lane) {
                ring.write_next(&mut message[key_at..][..key_len]);
            }
        })?;
        if let Some(tag_at) = self.delivery_tag_at {
            let messages = self.bytes.chunks_exact_mut(message_len).take(count);
            for (message, tag) in messages.zip(first_tag..) {
                message[tag_at..][..8].copy_from_slice(&tag.to_be_bytes());
            }
        }
        Ok(count * message_len)
    }
}
