//! One connection from its first byte to its last.

use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Context;
use std::time::Duration;

use leveret_amqp091_codec::{Frame, FrameKind, Method, PROTOCOL_HEADER, frame};

use leveret_broker::Origin;

use crate::connection::{Connection, Exit};
use crate::fault::{self, Code, Fault};
use crate::handshake::Handshake;
use crate::{Endpoint, Output};

/// How long a peer may take to answer a close, or to read the last frames.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);
/// The timer runs at half the heartbeat, so this is two heartbeats.
const MOST_SILENT_TICKS: u8 = 4;
/// Sent by old clients for the same protocol.
const OLD_PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x01\x01\x00\x09";

/// Why a session left input unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// Feed it again after other tasks have run.
    Yield,
    /// Feed it again after its next event.
    Broker,
    /// Feed it again once its output has been sent.
    Output,
}

enum Phase {
    Greeting(Box<Handshake>),
    Handshake(Box<Handshake>),
    Open(Box<Connection>),
    /// Waiting for `close-ok`.
    Closing,
    /// Waiting for the output to leave.
    Closed,
}

/// The caller repeats: [`Self::handle_events`], [`Self::feed`], and sending [`Self::output`].
pub struct Session {
    endpoint: Arc<Endpoint>,
    peer: SocketAddr,
    phase: Phase,
    output: Output,
    /// RabbitMQ lets a payload, not only a whole frame, be as long as `frame_max`.
    max_payload: usize,
    stall: Option<Stall>,
    silent_ticks: u8,
    sent_since_tick: bool,
}

impl Session {
    pub fn new(endpoint: Arc<Endpoint>, origin: Origin) -> Self {
        Self {
            max_payload: endpoint.options.initial_frame_max as usize,
            endpoint,
            peer: origin.peer,
            phase: Phase::Greeting(Handshake::new(origin)),
            output: Output::default(),
            stall: None,
            silent_ticks: 0,
            sent_since_tick: false,
        }
    }

    pub fn output(&mut self) -> &mut Output {
        &mut self.output
    }

    /// Says that `len` bytes of the output were sent.
    pub fn sent(&mut self, len: usize) {
        self.output.advance(len);
        self.sent_since_tick = true;
        if let Phase::Open(connection) = &mut self.phase {
            connection.record().bytes_sent.add(len as u64);
            if self.output.is_empty() {
                connection.output_drained();
            }
        }
    }

    /// While there is a stall, more input is not wanted.
    pub fn stall(&self) -> Option<Stall> {
        self.stall
    }

    /// Whether the socket should be closed now.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Closed) && self.output.is_empty()
    }

    pub fn preferred_shard(&self) -> Option<usize> {
        if let Phase::Open(connection) = &self.phase { connection.preferred_shard() } else { None }
    }

    /// Handles what the broker has sent, and wakes the caller when there is more.
    pub fn handle_events(&mut self, cx: &mut Context<'_>) {
        if let Phase::Open(connection) = &mut self.phase
            && let Err(exit) = connection.handle_events(cx, &mut self.output)
        {
            self.exit(exit);
        }
    }

    /// Says that bytes have arrived, even if too few for a frame.
    pub fn heard(&mut self) {
        self.silent_ticks = 0;
    }

    /// Handles the frames at the start of `input`, and returns how many bytes they took.
    pub fn feed(&mut self, input: &[u8]) -> usize {
        let mut rest = input;
        self.stall = None;
        loop {
            let result = match &mut self.phase {
                Phase::Greeting(_) => Ok(self.greet(&mut rest)),
                Phase::Handshake(_) | Phase::Closing => self.feed_one(&mut rest),
                Phase::Open(connection) => {
                    connection.feed(&mut rest, &mut self.output).map(|stall| {
                        self.stall = stall;
                        false
                    })
                }
                Phase::Closed => return input.len(),
            };
            match result {
                Ok(true) => {}
                Ok(false) => {
                    let taken = input.len() - rest.len();
                    if let Phase::Open(connection) = &self.phase {
                        connection.record().bytes_received.add(taken as u64);
                    }
                    return taken;
                }
                Err(exit) => self.exit(exit),
            }
        }
    }

    /// This and [`Self::feed_one`] return whether to go on.
    fn greet(&mut self, input: &mut &[u8]) -> bool {
        let Some(header) = input.split_off(..PROTOCOL_HEADER.len()) else { return false };
        if let Phase::Greeting(handshake) = std::mem::replace(&mut self.phase, Phase::Closed)
            && (header == PROTOCOL_HEADER || header == OLD_PROTOCOL_HEADER)
        {
            self.endpoint.greet(&handshake.origin, &mut self.output.frames);
            self.phase = Phase::Handshake(handshake);
        } else {
            tracing::warn!(peer = %self.peer, "closing a connection that does not speak AMQP 0-9-1");
            self.output.frames.extend_from_slice(PROTOCOL_HEADER);
        }
        true
    }

    fn feed_one(&mut self, input: &mut &[u8]) -> Result<bool, Exit> {
        let parsed = Frame::parse(input, self.max_payload);
        let Some(frame) = parsed.map_err(|error| fault::unreadable_frame(error, input))? else {
            return Ok(false);
        };
        *input = &input[frame.wire_len()..];
        let method = (frame.kind == FrameKind::Method && frame.channel == 0)
            .then(|| Method::parse(frame.payload));
        let Phase::Handshake(handshake) = &mut self.phase else {
            return match method {
                Some(Ok(Method::ConnectionClose { .. })) => Err(Exit::Requested),
                Some(Ok(Method::ConnectionCloseOk)) => {
                    self.phase = Phase::Closed;
                    Ok(true)
                }
                _ => Ok(true),
            };
        };
        let method = match method {
            Some(method) => method.map_err(Fault::from)?,
            None if frame.kind == FrameKind::Heartbeat => return Ok(true),
            None => {
                return Err(fault::bad_frame(
                    Code::UnexpectedFrame,
                    frame.kind as u8,
                    "the connection is not open",
                )
                .into());
            }
        };
        if matches!(method, Method::ConnectionClose { .. }) && handshake.is_tuned() {
            return Err(Exit::Requested);
        }
        let client = handshake.handle(method, &self.endpoint, &mut self.output);
        let Some(client) = client.map_err(|fault| fault.during(method.id()))? else {
            return Ok(true);
        };
        self.max_payload = handshake.agreement.frame_max;
        let connection =
            Connection::new(client, handshake.agreement, &self.endpoint.options, self.peer);
        self.phase = Phase::Open(Box::new(connection));
        // The new client's events have yet to be asked for.
        self.stall = Some(Stall::Yield);
        Ok(false)
    }

    fn exit(&mut self, exit: Exit) {
        self.stall = None;
        // Leaving the open phase requeues and deletes before the peer hears anything.
        let left = std::mem::replace(&mut self.phase, Phase::Closed);
        let fault = match (exit, &left) {
            (Exit::Requested, _) => return self.output.method(0, Method::ConnectionCloseOk),
            (Exit::Fault(_), Phase::Closing) => return,
            (Exit::Fault(fault), _) => fault,
        };
        if fault.code != Code::ConnectionForced {
            tracing::warn!(peer = %self.peer, reason = %fault, "closing a connection");
        }
        match left {
            Phase::Handshake(handshake) if !handshake.may_report_fault() => return,
            Phase::Handshake(handshake) if !handshake.is_tuned() => {}
            _ => self.phase = Phase::Closing,
        }
        fault.write(0, &mut self.output.frames);
    }

    /// How often [`Self::tick`] is due, counted from when this value last changed.
    pub fn tick_interval(&self) -> Option<Duration> {
        match &self.phase {
            Phase::Greeting(_) | Phase::Handshake(_) => {
                Some(self.endpoint.options.handshake_timeout)
            }
            Phase::Open(connection) => {
                let seconds = connection.heartbeat();
                (seconds > 0).then(|| Duration::from_millis(u64::from(seconds) * 500))
            }
            Phase::Closing | Phase::Closed => Some(CLOSE_TIMEOUT),
        }
    }

    pub fn tick(&mut self) {
        let sent = std::mem::take(&mut self.sent_since_tick);
        let reason = match self.phase {
            Phase::Greeting(_) | Phase::Handshake(_) => "the handshake took too long",
            // A slow reader is still working through what was sent before the close.
            Phase::Closing | Phase::Closed if sent && !self.output.is_empty() => return,
            Phase::Closing | Phase::Closed => "the close was not answered",
            Phase::Open(_) => {
                // Heartbeats may be waiting in input that is not being read.
                let excused = self.stall.is_some_and(|stall| stall != Stall::Output || sent);
                self.silent_ticks = if excused { 0 } else { self.silent_ticks + 1 };
                if self.silent_ticks <= MOST_SILENT_TICKS {
                    if self.output.is_empty() {
                        self.output.frames.extend_from_slice(&frame::HEARTBEAT);
                    }
                    return;
                }
                "heartbeats were missed"
            }
        };
        tracing::warn!(peer = %self.peer, reason, "dropping a connection");
        self.phase = Phase::Closed;
        self.output = Output::default();
    }
}
