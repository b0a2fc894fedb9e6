//! A consuming connection.

use anyhow::{Context, Result, bail, ensure};
use leveret_amqp091_codec::{ContentHeader, Frame, FrameKind, Method, frame};
use leveret_message::TableRef;

use super::control::Farewell;
use super::receipts::Receipts;
use super::{CHANNEL, CONTENT_HEADER_LEN, Client, MAX_PAYLOAD};
use crate::engine::{Session, Turn, Wait};
use crate::progress::Nanos;
use crate::traffic::{Audit, Sink, Stamp};
use crate::workload::Workload;

/// What lies between the properties and the body: one frame's end and the next one's header.
const SEAM_LEN: usize = 1 + frame::HEADER_LEN;

/// Names a subscription after its queue, so that a delivery says where it is from.
pub fn consumer_tag(queue: usize) -> String {
    queue.to_string()
}

/// Where the delivery tag is in a `basic.deliver` frame: after the method's id and one string.
pub fn delivery_tag_offset(consumer_tag: &[u8]) -> usize {
    frame::HEADER_LEN + 4 + 1 + consumer_tag.len()
}

#[derive(Clone, Copy, Debug, Default)]
struct Delivery {
    queue: usize,
    tag: u64,
    tag_at: usize,
    properties_at: usize,
}

#[derive(Clone, Copy, Debug)]
enum Expecting {
    Method,
    Header,
    FirstBody,
    MoreBody { stamp: Stamp, missing: usize },
}

pub struct Consumer {
    sink: Option<Sink>,
    body_len: usize,
    receipts: Receipts,
    is_draining: bool,
    expecting: Expecting,
    /// The delivery being read, or else the last.
    delivery: Delivery,
    /// That delivery's bytes up to its body, or empty. Most deliveries repeat them but for the
    /// tag and the properties, and comparing is much cheaper than decoding three frames.
    envelope: Vec<u8>,
    output: Vec<u8>,
    farewell: Farewell,
}

impl Consumer {
    /// Without a sink it rejects every message, which is then checked as a dead letter.
    pub fn new(workload: &Workload, sink: Option<Sink>, farewell: Farewell) -> Self {
        Self {
            receipts: Receipts::new(workload.ack, sink.is_none()),
            sink,
            body_len: workload.size,
            is_draining: workload.drain_only.is_some(),
            expecting: Expecting::Method,
            delivery: Delivery::default(),
            envelope: Vec::new(),
            output: Vec::new(),
            farewell,
        }
    }

    pub fn subscribe(&mut self, client: &mut Client, queue: usize, name: &str) -> Result<()> {
        let tag = consumer_tag(queue);
        let request = Method::BasicConsume {
            queue: name.as_bytes(),
            consumer_tag: tag.as_bytes(),
            no_local: false,
            no_ack: self.receipts.are_automatic(),
            exclusive: false,
            no_wait: self.is_draining,
            arguments: TableRef::default(),
        };
        if self.is_draining {
            // A backlog flows at once, so the request must wait until the clock runs.
            request.write(CHANNEL, &mut self.output);
            return Ok(());
        }
        client.call(request).map(drop)
    }

    /// Handles the leading deliveries that have the known envelope, and returns their length.
    fn receive_repeats(&mut self, input: &[u8]) -> Result<usize> {
        let Some(&seam) = self.envelope.last_chunk::<SEAM_LEN>() else { return Ok(0) };
        let Delivery { tag_at, properties_at, .. } = self.delivery;
        let body_at = self.envelope.len();
        let mut handled = 0;
        while let Some(bytes) = input.get(handled..handled + body_at + self.body_len + 1)
            && let Some((tag, after_tag)) = bytes[tag_at..properties_at].split_first_chunk()
            && after_tag == &self.envelope[tag_at + 8..properties_at]
            && bytes[..tag_at] == self.envelope[..tag_at]
            && bytes[..body_at].last_chunk() == Some(&seam)
            && bytes.last() == Some(&frame::END)
            && let Some(stamp) = Stamp::read(&bytes[body_at..])
        {
            self.delivery.tag = u64::from_be_bytes(*tag);
            self.complete(stamp)?;
            handled += bytes.len();
        }
        Ok(handled)
    }

    fn receive_frame(&mut self, frame: Frame) -> Result<()> {
        self.expecting = match (frame.kind, self.expecting) {
            (FrameKind::Heartbeat, expecting) => expecting,
            (FrameKind::Method, expecting) => match (Method::parse(frame.payload)?, expecting) {
                (Method::BasicDeliver { consumer_tag, delivery_tag, .. }, Expecting::Method) => {
                    let queue = str::from_utf8(consumer_tag).ok().and_then(|tag| tag.parse().ok());
                    let queue = queue.context("a delivery has an unknown consumer tag")?;
                    let tag_at = delivery_tag_offset(consumer_tag);
                    let properties_at = frame.wire_len() + frame::HEADER_LEN + CONTENT_HEADER_LEN;
                    self.delivery = Delivery { queue, tag: delivery_tag, tag_at, properties_at };
                    self.envelope.clear();
                    Expecting::Header
                }
                (other, _) => return self.farewell.receive(other),
            },
            (FrameKind::Header, Expecting::Header) => {
                let (found, sent) = (ContentHeader::parse(frame.payload)?.body_len, self.body_len);
                ensure!(found == sent as u64, "a body has {found} bytes instead of {sent}");
                Expecting::FirstBody
            }
            (FrameKind::Body, Expecting::FirstBody) => {
                let stamp = Stamp::read(frame.payload).context("a body frame is too short")?;
                self.receive_body(stamp, self.body_len, frame)?
            }
            (FrameKind::Body, Expecting::MoreBody { stamp, missing }) => {
                self.receive_body(stamp, missing, frame)?
            }
            (kind, _) => bail!("the broker sent a {kind:?} frame out of turn"),
        };
        Ok(())
    }

    fn receive_body(&mut self, stamp: Stamp, missing: usize, frame: Frame) -> Result<Expecting> {
        match missing.checked_sub(frame.payload.len()).context("a body is longer than announced")? {
            0 => self.complete(stamp).map(|()| Expecting::Method),
            missing => Ok(Expecting::MoreBody { stamp, missing }),
        }
    }

    #[inline(always)]
    fn complete(&mut self, stamp: Stamp) -> Result<()> {
        self.receipts.add(self.delivery.tag, &mut self.output);
        self.sink.as_mut().map_or(Ok(()), |sink| sink.accept(self.delivery.queue, stamp))
    }
}

impl Session for Consumer {
    fn receive(&mut self, turn: &mut Turn, now: Nanos, input: &[u8]) -> Result<usize> {
        let mut handled = 0;
        // Where the current delivery begins, if that is in this input.
        let mut delivery_at = None;
        loop {
            if let Expecting::Method = self.expecting {
                handled += self.receive_repeats(&input[handled..])?;
                delivery_at = Some(handled);
            }
            let Some(frame) = Frame::parse(&input[handled..], MAX_PAYLOAD)? else { break };
            self.receive_frame(frame)?;
            let is_whole_body =
                frame.kind == FrameKind::Body && frame.payload.len() == self.body_len;
            if let Some(start) = delivery_at.filter(|_| is_whole_body) {
                self.envelope.extend_from_slice(&input[start..handled + frame::HEADER_LEN]);
            }
            handled += frame.wire_len();
        }
        if let Some(sink) = &mut self.sink {
            sink.report(turn, now)?;
        }
        Ok(handled)
    }

    fn output(&self) -> &[u8] {
        &self.output
    }

    fn refill(&mut self, turn: &mut Turn) -> Result<(), Wait> {
        self.output.clear();
        let flushed = self.receipts.flush(turn, &mut self.output);
        flushed.unwrap_or_else(|| self.farewell.write(turn, &mut self.output))
    }

    fn audit(&self, audit: &mut Audit) {
        self.sink.iter().for_each(|sink| sink.audit(audit));
    }
}
