//! A socket, blocking or not, that may carry TLS.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;

use rustls::ClientConnection;

use super::Inbox;

/// With TLS, what was written may wait in a buffer until the next write or flush.
pub struct Transport<S = TcpStream> {
    pub socket: S,
    tls: Option<Box<Tls>>,
}

struct Tls {
    session: ClientConnection,
    /// rustls alone would read 4 KiB at a time.
    ciphertext: Inbox,
    /// Whether the last read emptied the socket. One that was served from the buffers did not look.
    drained: bool,
}

impl Transport {
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }

    pub fn tls(mut socket: TcpStream, mut session: ClientConnection) -> io::Result<Self> {
        while session.is_handshaking() {
            session.complete_io(&mut socket)?;
        }
        Ok(Self {
            socket,
            tls: Some(Box::new(Tls { session, ciphertext: Inbox::default(), drained: false })),
        })
    }

    pub fn into_non_blocking(self) -> io::Result<Transport<mio::net::TcpStream>> {
        self.socket.set_nonblocking(true)?;
        self.socket.set_nodelay(true)?;
        Ok(Transport { socket: mio::net::TcpStream::from_std(self.socket), tls: self.tls })
    }
}

impl<S> Transport<S> {
    /// Whether more may be readable, even after a short read, with no news from the socket.
    pub fn may_hold_more(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| {
            !tls.drained || !tls.ciphertext.unread().is_empty() || !tls.session.wants_read()
        })
    }
}

impl<S: Read> Read for Transport<S> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let Some(Tls { session, ciphertext, drained }) = self.tls.as_deref_mut() else {
            return self.socket.read(out);
        };
        *drained = false;
        let mut len = 0;
        loop {
            match session.reader().read(&mut out[len..]) {
                Ok(0) => return Ok(len),
                Ok(count) => len += count,
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if !ciphertext.unread().is_empty() => {
                    let count = session.read_tls(&mut ciphertext.unread())?;
                    ciphertext.take(count);
                    session.process_new_packets().map_err(io::Error::other)?;
                }
                Err(_) if len > 0 => return Ok(len),
                Err(_) => {
                    ciphertext.read_from(&mut self.socket)?;
                    *drained = !ciphertext.was_filled();
                }
            }
        }
    }
}

impl<S: Write> Write for Transport<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        let Some(tls) = &mut self.tls else { return self.socket.write(bytes) };
        let count = tls.session.writer().write(bytes)?;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(count),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.session.wants_write()) {
            tls.session.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}
