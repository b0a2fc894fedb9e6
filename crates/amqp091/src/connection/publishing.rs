//! `basic.publish` with its content, returns and confirms.

use leveret_amqp091_codec::frame::{self, BASIC_CLASS};
use leveret_amqp091_codec::{ContentHeader, Frame, FrameKind, Method, MethodId};
use leveret_broker::{Admission, Alarm, Count, Publication, Published};
use leveret_message::{Message, Properties};

use super::{Connection, not_open, open};
use crate::channel::{Content, Mode};
use crate::confirms::{IN_TRANSACTION, UNCONFIRMED};
use crate::fault::{self, Code, Fault};
use crate::{Output, Stall};

pub(super) const PUBLISH: MethodId = MethodId(BASIC_CLASS, 40);
const NO_ROUTE: u16 = 312;

impl Connection {
    /// Handles a publish method, a content header or a body frame. If the whole message follows in
    /// `rest`, it is taken from there in place.
    #[inline]
    pub(super) fn handle_publish_frame(
        &mut self,
        frame: Frame<'_>,
        rest: &mut &[u8],
        output: &mut Output,
    ) -> Result<Option<Stall>, Fault> {
        let number = frame.channel;
        let whole = whole_content(frame, rest, self.agreement.frame_max);
        let len = frame.wire_len() + whole.as_ref().map_or(0, |(.., len)| *len);
        if let Some(stall) = self.admit(len, frame.kind != FrameKind::Method, output) {
            return Ok(Some(stall));
        }
        let (channel, frame_kind) = (self.channels.get_mut(&number), frame.kind);
        let channel = channel.ok_or_else(|| {
            if frame_kind == FrameKind::Method { not_open() } else { expected_method() }
        })?;
        if channel.closing {
            return Ok(None);
        }
        if frame.kind != FrameKind::Method {
            let content = channel.content.take().ok_or_else(expected_method)?;
            self.continue_content(frame, content, output)?;
            return self.count_buffers(number).map(|()| None);
        }
        if let Some(content) = &channel.content {
            return Err(unexpected(content));
        }
        let Method::BasicPublish { exchange, routing_key, mandatory, immediate } =
            Method::parse(frame.payload)?
        else {
            return Err(super::unimplemented());
        };
        if immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        match whole {
            Some((properties, body, len)) => {
                *rest = &rest[len..];
                self.publish(
                    number,
                    &Message { exchange, routing_key, properties, body, facts: &[] },
                    mandatory,
                    rest.len(),
                    output,
                )?;
            }
            None => {
                let (exchange, routing_key) = (exchange.to_vec(), routing_key.to_vec());
                channel.content = Some(Box::new(Content {
                    exchange,
                    routing_key,
                    mandatory,
                    header: None,
                    body: Vec::new(),
                }));
            }
        }
        Ok(None)
    }

    fn continue_content(
        &mut self,
        frame: Frame<'_>,
        mut content: Box<Content>,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let mut last_part = None;
        match (frame.kind, &content.header) {
            (FrameKind::Header, None) => {
                let header = ContentHeader::parse(frame.payload)
                    .map_err(|_| fault::unknown_frame(frame.kind as u8))?;
                if header.class != BASIC_CLASS {
                    return Err(Code::UnexpectedFrame.because(format_args!(
                        "expected content header for class 60, got one for class {} instead",
                        header.class
                    )));
                }
                self.client.check_size(header.body_len)?;
                content.header = Some((header.properties.to_vec(), header.body_len as usize));
            }
            (FrameKind::Body, &Some((_, body_len)))
                if frame.payload.len() == body_len && content.body.is_empty() =>
            {
                last_part = Some(frame.payload);
            }
            (FrameKind::Body, &Some((_, body_len))) => {
                let (body, received) = (&mut content.body, frame.payload.len());
                if body.len() + received > body_len {
                    return Err(Code::FrameError.because(format_args!(
                        "body is longer than the {body_len} bytes announced"
                    )));
                }
                // Memory follows what has arrived, not what was announced.
                if body.len() + received > body.capacity() {
                    body.reserve_exact(((body.len() + received) * 8).min(body_len) - body.len());
                }
                body.extend_from_slice(frame.payload);
            }
            _ => return Err(unexpected(&content)),
        }
        let body = last_part.unwrap_or(&content.body);
        match &content.header {
            Some((properties, body_len)) if body.len() == *body_len => {
                let message = Message {
                    exchange: &content.exchange,
                    routing_key: &content.routing_key,
                    properties,
                    body,
                    facts: &[],
                };
                self.publish(frame.channel, &message, content.mandatory, 0, output)
            }
            _ => {
                open(&mut self.channels, frame.channel)?.content = Some(content);
                Ok(())
            }
        }
    }

    #[inline]
    fn publish(
        &mut self,
        number: u16,
        message: &Message<'_>,
        mandatory: bool,
        following: usize,
        output: &mut Output,
    ) -> Result<(), Fault> {
        let properties = Properties::parse(message.properties).map_err(|error| {
            Code::FrameError
                .because(format_args!("cannot decode the message's properties: {error}"))
        })?;
        let channel = open(&mut self.channels, number)?;
        let (transaction, token, returns) = match &mut channel.mode {
            Mode::Transactional(uncommitted) => {
                (Some(&mut uncommitted.transaction), IN_TRANSACTION, &mut uncommitted.returns)
            }
            Mode::Confirm { .. } => (None, self.confirms.next_token(), &mut output.frames),
            Mode::Plain => (None, UNCONFIRMED, &mut output.frames),
        };
        let (properties, reply_address) = (&properties, channel.reply_address.as_ref());
        let publication = Publication { properties, reply_address, transaction, token, following };
        let published = self.client.publish(message, publication)?;
        channel.meter.add(Count::Published, 1);
        if matches!(published, Published::Unroutable(_)) {
            channel.meter.add(if mandatory { Count::Returned } else { Count::Dropped }, 1);
        }
        if let Published::Unroutable(changed) = published
            && mandatory
        {
            let Message { exchange, routing_key, properties, body, .. } = *message;
            Method::BasicReturn { code: NO_ROUTE, text: b"NO_ROUTE", exchange, routing_key }
                .write(number, returns);
            let max_payload = self.agreement.frame_max - frame::OVERHEAD;
            frame::write_content(
                number,
                changed.as_deref().unwrap_or(properties),
                body,
                max_payload,
                returns,
            );
        }
        match &mut channel.mode {
            Mode::Plain => {}
            Mode::Transactional(_) => self.count_buffers(number)?,
            Mode::Confirm { published } => {
                *published += 1;
                self.confirms.add(self.client.current_batch(), number, *published);
            }
        }
        Ok(())
    }

    pub(super) fn count_buffers(&mut self, number: u16) -> Result<(), Fault> {
        let channel = open(&mut self.channels, number)?;
        let now = channel.measure_buffers();
        Ok(self.client.count_buffered(std::mem::replace(&mut channel.buffered, now), now)?)
    }

    /// Asks the broker, and tells the peer when it becomes blocked or unblocked.
    #[inline]
    fn admit(&mut self, len: usize, begun: bool, output: &mut Output) -> Option<Stall> {
        let holds_messages = || self.channels.values().any(|channel| channel.holds_messages());
        let (stall, alarm) = match self.client.admit(len, begun, holds_messages) {
            Admission::Go => (None, None),
            Admission::Yield => return Some(Stall::Yield),
            Admission::Wait => return Some(Stall::Broker),
            Admission::Blocked(alarm) => (Some(Stall::Broker), Some(alarm)),
        };
        if self.blocked != alarm.is_some() {
            self.set_blocked(alarm, output);
        }
        stall
    }

    #[cold]
    fn set_blocked(&mut self, alarm: Option<Alarm>, output: &mut Output) {
        self.blocked = alarm.is_some();
        self.client.record().blocked.set(self.blocked.into());
        if let Some(alarm) = alarm {
            tracing::info!(peer = %self.peer, "{alarm}: a publisher is blocked");
        }
        match alarm.map(|alarm| alarm.to_string()) {
            _ if !self.agreement.hears_blocked => {}
            Some(reason) => {
                output.method(0, Method::ConnectionBlocked { reason: reason.as_bytes() })
            }
            None => output.method(0, Method::ConnectionUnblocked),
        }
    }

    /// A transaction's messages reach the disk only with its commit, so that must be admitted too.
    pub(super) fn admit_commit(&mut self, number: u16, output: &mut Output) -> Option<Stall> {
        let publishes = self.channels.get(&number).is_some_and(|channel| channel.buffered > 0);
        if publishes { self.admit(0, true, output) } else { None }
    }
}

/// The properties, the body and the length of their frames, if `method` is followed directly by a
/// header and at most one body frame that make up its whole content.
#[inline]
fn whole_content<'a>(
    method: Frame<'_>,
    rest: &'a [u8],
    max_payload: usize,
) -> Option<(&'a [u8], &'a [u8], usize)> {
    let next = |input: &'a [u8], kind| {
        Frame::parse(input, max_payload)
            .ok()?
            .filter(|frame| frame.kind == kind && frame.channel == method.channel)
    };
    let first = next(rest, FrameKind::Header).filter(|_| method.kind == FrameKind::Method)?;
    let header =
        ContentHeader::parse(first.payload).ok().filter(|header| header.class == BASIC_CLASS)?;
    if header.body_len == 0 {
        return Some((header.properties, &rest[..0], first.wire_len()));
    }
    let body = next(&rest[first.wire_len()..], FrameKind::Body)
        .filter(|body| body.payload.len() as u64 == header.body_len)?;
    Some((header.properties, body.payload, first.wire_len() + body.wire_len()))
}

fn expected_method() -> Fault {
    Code::UnexpectedFrame.outside_method("expected method frame, got non method frame instead")
}

/// For a frame that does not continue `content`.
pub(super) fn unexpected(content: &Content) -> Fault {
    let text = match content.header {
        None => "expected content header for class 60, got non content header frame instead",
        Some(_) => "expected content body, got non content body frame instead",
    };
    Code::UnexpectedFrame.because(text).during(PUBLISH)
}
