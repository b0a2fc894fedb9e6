//! Moves bytes between one non-blocking socket and its session.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};
use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

use super::{Inbox, Session, Transport, Turn, Wait};

/// A turn ends at either limit, so that a publisher cannot starve the consumers on its thread.
const WRITES_PER_TURN: usize = 16;
const BYTES_PER_TURN: usize = 256 * 1024;

pub struct Link {
    name: String,
    transport: Transport<TcpStream>,
    pub session: Box<dyn Session>,
    inbox: Inbox,
    /// How much of the session's output has been sent.
    sent: usize,
    readable: bool,
    writable: bool,
    hung_up: bool,
}

impl Link {
    /// `inbox` holds whatever was read beyond the handshake.
    pub fn new(
        name: String,
        (transport, inbox): (Transport, Inbox),
        session: impl Session + 'static,
    ) -> Result<Self> {
        Ok(Self {
            name,
            readable: transport.may_hold_more(),
            transport: transport.into_non_blocking()?,
            session: Box::new(session),
            inbox,
            sent: 0,
            writable: true,
            hung_up: false,
        })
    }

    pub(super) fn register(&mut self, registry: &Registry, token: Token) -> Result<()> {
        Ok(registry.register(
            &mut self.transport.socket,
            token,
            Interest::READABLE | Interest::WRITABLE,
        )?)
    }

    pub(super) fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    pub(super) fn take_turn(&mut self, turn: &mut Turn) -> Result<Wait> {
        let wait = self.read(turn).and_then(|()| self.write(turn));
        Ok(match wait.with_context(|| self.name.clone())? {
            Wait::Closed => Wait::Closed,
            _ if self.readable => Wait::Nothing,
            wait => wait,
        })
    }

    fn read(&mut self, turn: &mut Turn) -> Result<()> {
        if !self.readable {
            return Ok(());
        }
        match self.inbox.read_from(&mut self.transport) {
            Ok(()) => {
                // On Unix a short read proves the socket empty, which saves a call that would fail.
                self.readable = self.inbox.was_filled()
                    || self.transport.may_hold_more()
                    || self.hung_up
                    || !cfg!(unix);
                let now = turn.progress.now();
                let handled = self.session.receive(turn, now, self.inbox.unread())?;
                self.inbox.take(handled);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.readable = false,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn write(&mut self, turn: &mut Turn) -> Result<Wait> {
        match self.transport.flush() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
            flushed => flushed?,
        }
        let (mut writes, mut bytes) = (0, 0);
        while writes < WRITES_PER_TURN && bytes < BYTES_PER_TURN {
            if self.sent == self.session.output().len() {
                self.sent = 0;
                if let Err(wait) = self.session.refill(turn) {
                    return Ok(wait);
                }
            }
            if !self.writable {
                return Ok(Wait::Socket);
            }
            match self.transport.write(&self.session.output()[self.sent..]) {
                Ok(count) => {
                    self.sent += count;
                    (writes, bytes) = (writes + 1, bytes + count);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Wait::Nothing)
    }
}
