//! An open connection: reads frames and sends each to the part that handles its class.
//!
//! While a method waits for the broker's answer, no further input is read. That keeps every
//! method in order, and costs a task switch unless the answer needs the disk.

mod channels;
mod consuming;
mod declaring;
mod events;
mod publishing;
mod settling;

use std::net::SocketAddr;

use foldhash::HashMap;
use leveret_amqp091_codec::{Frame, FrameKind, Method, MethodId};
use leveret_broker::{Client, ConnectionRecord, ConsumerId, Count, Outcome, Serial};

use self::consuming::Consumer;
use self::publishing::PUBLISH;
use crate::channel::Channel;
use crate::confirms::Confirms;
use crate::fault::{self, Code, Fault};
use crate::handshake::Agreement;
use crate::{Options, Output, Stall};

/// Input waits while this much output other than deliveries has not been sent. Deliveries do not
/// count, or a client that publishes without reading them would deadlock.
const MAX_UNSENT_REPLIES: usize = 1 << 20;

const PROBE_HEARTBEAT: u16 = 10;
const COMMIT: MethodId = MethodId(90, 20);

/// How an open connection ends.
pub enum Exit {
    Requested,
    Fault(Fault),
}

impl From<Fault> for Exit {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

/// What a method still needs before it can be answered.
enum Need {
    Reply,
    /// A reply that starts this consumer.
    Start(ConsumerId),
    /// The end of this many consumers.
    Ends(usize),
    Stored(Serial),
}

struct Waiting {
    channel: u16,
    payload: Vec<u8>,
    need: Need,
}

/// None if the method is done.
type Handled = Result<Option<Need>, Fault>;

pub struct Connection {
    client: Client,
    agreement: Agreement,
    consumer_max_per_channel: Option<usize>,
    peer: SocketAddr,
    channels: HashMap<u16, Box<Channel>>,
    consumers: HashMap<ConsumerId, Consumer>,
    waiting: Option<Waiting>,
    confirms: Confirms,
    /// Channels whose shared prefetch has gained room during this read.
    stale_limits: Vec<u16>,
    /// The part of the output that is deliveries.
    delivered: usize,
    blocked: bool,
}

impl Connection {
    pub fn new(client: Client, agreement: Agreement, options: &Options, peer: SocketAddr) -> Self {
        Self {
            client,
            agreement,
            consumer_max_per_channel: options.consumer_max_per_channel,
            peer,
            channels: HashMap::default(),
            consumers: HashMap::default(),
            waiting: None,
            confirms: Confirms::default(),
            stale_limits: Vec::new(),
            delivered: 0,
            blocked: false,
        }
    }

    /// In seconds. A blocked connection is not read, so only a write can show that its peer has
    /// gone and that what it holds must be requeued.
    pub fn heartbeat(&self) -> u16 {
        if self.agreement.heartbeat == 0 && self.blocked {
            PROBE_HEARTBEAT
        } else {
            self.agreement.heartbeat
        }
    }

    pub fn record(&self) -> &ConnectionRecord {
        self.client.record()
    }

    pub fn preferred_shard(&self) -> Option<usize> {
        self.client.preferred_shard()
    }

    pub fn output_drained(&mut self) {
        self.delivered = 0;
        self.client.output_drained();
    }

    /// Advances `input` past the frames that it handles.
    pub fn feed(&mut self, input: &mut &[u8], output: &mut Output) -> Result<Option<Stall>, Exit> {
        let result = self.read_frames(input, output);
        self.flush(output);
        result
    }

    fn flush(&mut self, output: &mut Output) {
        self.client.flush();
        for number in self.stale_limits.drain(..) {
            if let Some(channel) = self.channels.get_mut(&number) {
                self.client.refresh_limit(&mut channel.shared_prefetch);
            }
        }
        self.send_confirms(output);
        self.answer_commit(output);
    }

    fn send_confirms(&mut self, output: &mut Output) {
        self.confirms.send(self.client.stored_through(), output, |number, count| {
            self.channels
                .get(&number)
                .into_iter()
                .for_each(|channel| channel.meter.add(Count::Confirmed, count));
        });
    }

    fn read_frames(
        &mut self,
        input: &mut &[u8],
        output: &mut Output,
    ) -> Result<Option<Stall>, Exit> {
        loop {
            // A transaction that touched no queue is done at once.
            if self.waiting.is_some() {
                self.answer_commit(output);
            }
            let frame = match Frame::parse(input, self.agreement.frame_max) {
                Ok(None) => return Ok(None),
                _ if self.waiting.is_some() => return Ok(Some(Stall::Broker)),
                _ if output.added() - self.delivered > MAX_UNSENT_REPLIES => {
                    return Ok(Some(Stall::Output));
                }
                Ok(Some(frame)) => frame,
                Err(error) => return Err(fault::unreadable_frame(error, input).into()),
            };
            let mut rest = &input[frame.wire_len()..];
            let result = match frame.kind {
                _ if frame.channel == 0 => Ok(self.handle_channel_zero(frame, output)?),
                FrameKind::Method if !PUBLISH.starts(frame.payload) => {
                    if COMMIT.starts(frame.payload)
                        && let Some(stall) = self.admit_commit(frame.channel, output)
                    {
                        return Ok(Some(stall));
                    }
                    self.handle_method(frame.channel, frame.payload, output)
                }
                FrameKind::Heartbeat => Err(fault::bad_frame(
                    Code::UnexpectedFrame,
                    frame.kind as u8,
                    "unexpected_frame",
                )),
                _ => match self.handle_publish_frame(frame, &mut rest, output) {
                    Ok(Some(stall)) => return Ok(Some(stall)),
                    result => result.map(drop).map_err(|fault| fault.during(PUBLISH)),
                },
            };
            *input = rest;
            if let Err(fault) = result {
                self.fail_channel(frame.channel, fault, output)?;
            }
        }
    }

    fn handle_channel_zero(&mut self, frame: Frame<'_>, output: &mut Output) -> Result<(), Exit> {
        let method = match frame.kind {
            FrameKind::Method => Method::parse(frame.payload).map_err(Fault::from)?,
            FrameKind::Heartbeat if frame.payload.is_empty() => return Ok(()),
            FrameKind::Heartbeat => return Err(fault::unknown_frame(frame.kind as u8).into()),
            kind => {
                return Err(fault::bad_frame(
                    Code::UnexpectedFrame,
                    kind as u8,
                    "unexpected_frame",
                )
                .into());
            }
        };
        match method {
            Method::ConnectionClose { .. } => Err(Exit::Requested),
            // A password does not expire, so there is nothing to renew.
            Method::ConnectionUpdateSecret { .. } => {
                output.method(0, Method::ConnectionUpdateSecretOk);
                Ok(())
            }
            _ => Err(Code::ChannelError
                .because("unexpected method in connection state running")
                .during(method.id())
                .into()),
        }
    }

    fn handle_method(
        &mut self,
        number: u16,
        payload: &[u8],
        output: &mut Output,
    ) -> Result<(), Fault> {
        let method = Method::parse(payload)?;
        let need =
            self.dispatch(number, &method, output).map_err(|fault| fault.during(method.id()))?;
        if let Some(need) = need {
            self.waiting = Some(Waiting { channel: number, payload: payload.to_vec(), need });
        }
        Ok(())
    }

    #[inline]
    fn dispatch(&mut self, number: u16, method: &Method<'_>, output: &mut Output) -> Handled {
        let Some(channel) = self.channels.get(&number).filter(|channel| !channel.closing) else {
            return self.handle_unopened(number, method, output).map(|()| None);
        };
        if let Some(content) = &channel.content {
            return Err(publishing::unexpected(content));
        }
        match (method, method.id()) {
            (&Method::BasicAck { delivery_tag, multiple }, _) => {
                self.settle(number, delivery_tag, multiple, Outcome::Accept)
            }
            (&Method::BasicNack { delivery_tag, multiple, requeue }, _) => self.settle(
                number,
                delivery_tag,
                multiple,
                if requeue { Outcome::Return } else { Outcome::Reject },
            ),
            (&Method::BasicReject { delivery_tag, requeue }, _) => self.settle(
                number,
                delivery_tag,
                false,
                if requeue { Outcome::Fail } else { Outcome::Reject },
            ),
            (_, MethodId(40 | 50, _)) => self.handle_declaration(number, method),
            (_, MethodId(60, _)) => self.handle_basic(number, method, output),
            _ => self.handle_channel_method(number, method, output),
        }
    }
}

/// The channel that a method was accepted on.
fn open(channels: &mut HashMap<u16, Box<Channel>>, number: u16) -> Result<&mut Channel, Fault> {
    channels.get_mut(&number).map(Box::as_mut).ok_or_else(not_open)
}

fn not_open() -> Fault {
    Code::ChannelError.because("expected 'channel.open'")
}

fn unimplemented() -> Fault {
    Code::CommandInvalid.because("unimplemented method")
}

impl Drop for Connection {
    fn drop(&mut self) {
        // All consumers go first, so that nothing is requeued only to come here again.
        self.consumers.keys().for_each(|&consumer| self.client.cancel(consumer));
        for (_, channel) in std::mem::take(&mut self.channels) {
            drop(self.release(*channel));
        }
    }
}
