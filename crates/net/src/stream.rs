//! An accepted connection, with or without TLS.

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use crate::read_ahead::ReadAhead;
use crate::{Certificates, TlsFacts};

/// The most that is encrypted for one system call, and so the most that waits for a full socket.
const WRITE_LEN: usize = 256 << 10;

/// With TLS, what was written may wait in a buffer until the stream is flushed.
pub struct Stream {
    transport: Transport,
    _permit: OwnedSemaphorePermit,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<Tls>),
}

struct Tls {
    stream: TlsStream<ReadAhead>,
    /// Met behind good bytes, which the reader gets first.
    failure: Option<io::Error>,
}

impl Stream {
    pub(crate) fn plain(socket: TcpStream, permit: OwnedSemaphorePermit) -> Self {
        Self { transport: Transport::Plain(socket), _permit: permit }
    }

    pub(crate) async fn tls(
        socket: TcpStream,
        permit: OwnedSemaphorePermit,
        certificates: &Certificates,
    ) -> io::Result<(Self, TlsFacts)> {
        let acceptor = TlsAcceptor::from(certificates.server_config());
        let mut stream = acceptor.accept(ReadAhead::new(socket)).await.map_err(|error| {
            io::Error::new(error.kind(), format!("the TLS handshake failed: {error}"))
        })?;
        let (reader, session) = stream.get_mut();
        reader.enabled = true;
        session.set_buffer_limit(Some(WRITE_LEN));
        let facts = TlsFacts::of(session, certificates.options().login_from)?;
        let transport = Transport::Tls(Box::new(Tls { stream, failure: None }));
        Ok((Self { transport, _permit: permit }, facts))
    }

    /// Moves the socket from the event loop that it was on to the current one.
    pub fn adopt(&mut self) -> io::Result<()> {
        let socket = match &mut self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => &mut tls.stream.get_mut().0.socket,
        };
        *socket = TcpStream::from_std(socket.as_fd().try_clone_to_owned()?.into())?;
        Ok(())
    }

    /// Ready when a read may yield something, so that a reader needs no buffer while it waits.
    #[inline]
    pub fn poll_read_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &self.transport {
            Transport::Plain(socket) => socket.poll_read_ready(cx),
            Transport::Tls(tls) => {
                let (reader, session) = tls.stream.get_ref();
                match reader.is_empty() && session.wants_read() && tls.failure.is_none() {
                    true => reader.socket.poll_read_ready(cx),
                    false => Poll::Ready(Ok(())),
                }
            }
        }
    }
}

impl Tls {
    /// Reads all the records that have arrived and fit, where the library would read one.
    fn poll_read(&mut self, cx: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(failure) = self.failure.take() {
            return Poll::Ready(Err(failure));
        }
        let room = out.remaining();
        loop {
            let before = out.remaining();
            match Pin::new(&mut self.stream).poll_read(cx, out) {
                Poll::Ready(Ok(())) if (1..before).contains(&out.remaining()) => continue,
                outcome if before == room => return outcome,
                Poll::Ready(Err(failure)) => self.failure = Some(failure),
                Poll::Ready(Ok(())) | Poll::Pending => {}
            }
            return Poll::Ready(Ok(()));
        }
    }
}

impl AsyncRead for Stream {
    #[inline]
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_read(cx, out),
            Transport::Tls(tls) => tls.poll_read(cx, out),
        }
    }
}

macro_rules! on_either {
    ($stream:ident.$method:ident($($argument:expr),*)) => {
        match &mut $stream.transport {
            Transport::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Transport::Tls(tls) => Pin::new(&mut tls.stream).$method($($argument),*),
        }
    };
}

impl AsyncWrite for Stream {
    #[inline]
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        on_either!(self.poll_write(cx, bytes))
    }

    #[inline]
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        on_either!(self.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    #[inline]
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        on_either!(self.poll_shutdown(cx))
    }
}
