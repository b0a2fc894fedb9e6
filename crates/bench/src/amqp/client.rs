//! A small blocking client, for everything but the traffic itself.

use std::io::{ErrorKind, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use leveret_amqp091_codec::{Frame, FrameKind, LongStr, Method, MethodId, PROTOCOL_HEADER, frame};
use leveret_message::{Table, Value};
use rustls::ClientConnection;

use super::control::{CLOSE, unexpected};
use super::{CHANNEL, MAX_PAYLOAD};
use crate::Uri;
use crate::engine::{Inbox, Transport};

const CONNECTION_CLASS: u16 = 10;
const MIN_FRAME_MAX: usize = 4096;

#[derive(Debug, thiserror::Error)]
#[error("no answer from the broker for {0:?}")]
pub struct Silence(Duration);

/// A connection with one open channel and no heartbeats.
pub struct Client {
    transport: Transport,
    timeout: Duration,
    inbox: Inbox,
    outbox: Vec<u8>,
    max_payload: usize,
}

impl Client {
    /// `timeout` bounds each wait for the broker.
    pub fn connect(uri: &Uri, timeout: Duration) -> Result<Self> {
        let transport = open_transport(uri, timeout)
            .with_context(|| format!("cannot connect to {}", uri.address))?;
        let outbox = PROTOCOL_HEADER.to_vec();
        let mut client =
            Self { transport, timeout, inbox: Inbox::default(), outbox, max_payload: MAX_PAYLOAD };
        client.log_in(uri).with_context(|| format!("cannot log in to {uri}"))?;
        client.call(Method::ChannelOpen)?;
        Ok(client)
    }

    fn log_in(&mut self, uri: &Uri) -> Result<()> {
        match self.receive().context("no AMQP 0-9-1 greeting")? {
            Method::ConnectionStart { .. } => {}
            other => return Err(unexpected(other)),
        }
        self.send(Method::ConnectionStartOk {
            properties: client_properties().view(),
            mechanism: b"PLAIN",
            response: LongStr(format!("\0{}\0{}", uri.user, uri.password).as_bytes()),
            locale: b"en_US",
        });
        let offered = match self.receive()? {
            Method::ConnectionTune { frame_max, .. } => frame_max as usize,
            other => return Err(unexpected(other)),
        };
        if offered != 0 {
            ensure!(offered >= MIN_FRAME_MAX, "the broker's frame size of {offered} is too small");
            self.max_payload = MAX_PAYLOAD.min(offered - frame::OVERHEAD);
        }
        let frame_max = (self.max_payload + frame::OVERHEAD) as u32;
        self.send(Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat: 0 });
        let vhost = uri.vhost.as_bytes();
        self.call(Method::ConnectionOpen { vhost, capabilities: b"", insist: false }).map(drop)
    }

    /// Queues `method`, which goes out when the client next waits for the broker.
    pub fn send(&mut self, method: Method) {
        let channel = if method.id().0 == CONNECTION_CLASS { 0 } else { CHANNEL };
        method.write(channel, &mut self.outbox);
    }

    /// Sends a request and returns its reply.
    pub fn call(&mut self, request: Method) -> Result<Method<'_>> {
        self.send(request);
        let MethodId(class, method) = request.id();
        let reply = self.receive()?;
        if reply.id() == MethodId(class, method + 1) { Ok(reply) } else { Err(unexpected(reply)) }
    }

    /// The next method. Content frames and heartbeats are skipped.
    pub fn receive(&mut self) -> Result<Method<'_>> {
        loop {
            match Frame::parse(self.inbox.unread(), MAX_PAYLOAD)?.map(|f| (f.kind, f.wire_len())) {
                Some((FrameKind::Method, len)) => {
                    return Ok(Method::parse(&self.inbox.take(len)[frame::HEADER_LEN..len - 1])?);
                }
                Some((_, len)) => _ = self.inbox.take(len),
                None => self.flush_and_read()?,
            }
        }
    }

    /// Queues the content of the `basic.publish` that was just sent.
    pub fn send_content(&mut self, properties: &[u8], body: &[u8]) {
        frame::write_content(CHANNEL, properties, body, self.max_payload, &mut self.outbox);
    }

    pub fn unsent_len(&self) -> usize {
        self.outbox.len()
    }

    /// The next frame of those that have been read.
    pub fn take_frame(&mut self) -> Result<Option<Frame<'_>>> {
        let len = Frame::parse(self.inbox.unread(), MAX_PAYLOAD)?.map(|frame| frame.wire_len());
        Ok(len.map_or(Ok(None), |len| Frame::parse(self.inbox.take(len), MAX_PAYLOAD))?)
    }

    pub fn flush(&mut self) -> Result<()> {
        let written = self.transport.write_all(&self.outbox).and_then(|()| self.transport.flush());
        self.outbox.clear();
        self.explain(written)
    }

    /// Reads once, unless a signal comes first.
    pub fn flush_and_read(&mut self) -> Result<()> {
        self.flush()?;
        let read = self.inbox.read_from(&mut self.transport);
        self.explain(read)
    }

    fn explain(&self, outcome: std::io::Result<()>) -> Result<()> {
        match outcome {
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {
                Err(Silence(self.timeout).into())
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            outcome => Ok(outcome?),
        }
    }

    pub fn close(mut self) -> Result<()> {
        self.call(CLOSE).map(drop)
    }

    pub(super) fn max_payload(&self) -> usize {
        self.max_payload
    }

    pub(super) fn into_parts(self) -> (Transport, Inbox) {
        (self.transport, self.inbox)
    }
}

fn open_transport(uri: &Uri, timeout: Duration) -> Result<Transport> {
    let socket = open_socket(&uri.address, timeout)?;
    let Some((config, name)) = uri.tls.clone() else { return Ok(Transport::plain(socket)) };
    Transport::tls(socket, ClientConnection::new(config, name)?).context("the TLS handshake failed")
}

fn open_socket(address: &str, timeout: Duration) -> Result<TcpStream> {
    let mut failure = anyhow!("the name has no address");
    for address in address.to_socket_addrs()? {
        match TcpStream::connect_timeout(&address, timeout) {
            Ok(socket) => {
                socket.set_nodelay(true)?;
                socket.set_read_timeout(Some(timeout))?;
                socket.set_write_timeout(Some(timeout))?;
                return Ok(socket);
            }
            Err(error) => failure = error.into(),
        }
    }
    Err(failure)
}

/// Asks the broker to say what is wrong where it would otherwise fall silent.
fn client_properties() -> Table {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
    ];
    let capabilities = Table::from_iter(capabilities.map(|name| (name, Value::Bool(true))));
    Table::from_iter([
        ("product", Value::String(b"leveret")),
        ("capabilities", Value::Table(capabilities.view())),
    ])
}
