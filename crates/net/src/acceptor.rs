//! From a listening socket to connections that are ready for their protocol.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::{Certificates, Stream, TlsFacts, proxy, socket};

const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// A bound socket, which belongs to no event loop yet.
pub struct Listener {
    /// With the port that the system chose, if it was 0.
    pub address: SocketAddr,
    /// Present if the listener speaks TLS.
    pub certificates: Option<Arc<Certificates>>,
    socket: std::net::TcpListener,
    proxy_protocol: bool,
    handshake_timeout: Duration,
}

/// Dropping it closes the listening socket and ends the handshakes under way.
pub struct Acceptor {
    socket: TcpListener,
    handshake: Handshake,
    permits: Arc<Semaphore>,
    /// The handshakes, and the watch on the certificates.
    tasks: JoinSet<Option<Accepted>>,
}

pub struct Accepted {
    pub stream: Stream,
    /// The client, also if a proxy stands between. IPv4 addresses are never mapped into IPv6.
    pub peer: SocketAddr,
    /// What the client connected to.
    pub local: SocketAddr,
    pub tls: Option<Box<TlsFacts>>,
}

#[derive(Clone)]
struct Handshake {
    certificates: Option<Arc<Certificates>>,
    proxy_protocol: bool,
    timeout: Duration,
}

impl Listener {
    /// Returns `None`, and logs it, if the listener is optional and its port is taken.
    pub fn bind(config: &leveret_config::Listener) -> anyhow::Result<Option<Self>> {
        let address = config.address;
        let context = || format!("cannot listen on {address}");
        let certificates = config.tls.as_ref().map(Certificates::load).transpose();
        let certificates = certificates.with_context(context)?.map(Arc::new);
        let socket = match socket::bind(address, config.tcp) {
            Err(error) if config.optional && error.kind() == io::ErrorKind::AddrInUse => {
                tracing::warn!("not listening on {address}, a default: the port is taken");
                return Ok(None);
            }
            socket => socket.with_context(context)?,
        };
        Ok(Some(Self {
            address: socket.local_addr()?,
            certificates,
            socket,
            proxy_protocol: config.proxy_protocol,
            handshake_timeout: config.handshake_timeout,
        }))
    }

    /// Handshakes will run on the current event loop. Each connection holds one of `permits`.
    pub fn start(self, permits: Arc<Semaphore>) -> io::Result<Acceptor> {
        let Self { certificates, proxy_protocol, handshake_timeout: timeout, .. } = self;
        let mut tasks = JoinSet::new();
        if let Some(certificates) = certificates.clone() {
            tasks.spawn(async { match certificates.watch().await {} });
        }
        let handshake = Handshake { certificates, proxy_protocol, timeout };
        Ok(Acceptor { socket: TcpListener::from_std(self.socket)?, handshake, permits, tasks })
    }
}

impl Acceptor {
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Failures are logged and passed over. Cancelling the call loses no connection.
    pub async fn accept(&mut self) -> Accepted {
        loop {
            let accepted = tokio::select! {
                biased;
                Some(finished) = self.tasks.join_next() => finished.ok().flatten(),
                arrival = self.socket.accept() => match arrival {
                    Ok((socket, peer)) => self.admit(socket, peer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => None,
                    Err(error) => {
                        tracing::error!("cannot accept a connection: {error}");
                        sleep(PAUSE_AFTER_ERROR).await;
                        None
                    }
                },
            };
            if let Some(accepted) = accepted {
                return accepted;
            }
        }
    }

    /// Returns the connection if it needs no handshake.
    fn admit(&mut self, socket: TcpStream, peer: SocketAddr) -> Option<Accepted> {
        let peer = canonical(peer);
        let Ok(permit) = self.permits.clone().try_acquire_owned() else {
            tracing::warn!(%peer, "refusing a connection: the limit on open files is reached");
            return None;
        };
        let local = canonical(socket.local_addr().ok()?);
        if !self.handshake.proxy_protocol && self.handshake.certificates.is_none() {
            return Some(Accepted {
                stream: Stream::plain(socket, permit),
                peer,
                local,
                tls: None,
            });
        }
        let handshake = self.handshake.clone();
        self.tasks.spawn(async move {
            match timeout(handshake.timeout, handshake.run(socket, permit, peer, local)).await {
                Ok(Ok(accepted)) => return Some(accepted),
                // Health checks connect and leave.
                Ok(Err(error)) if has_left(&error) => {
                    tracing::debug!(%peer, "left in its handshake")
                }
                Ok(Err(error)) => tracing::warn!(%peer, "refusing a connection: {error}"),
                Err(_) => tracing::warn!(%peer, "refusing a connection: its handshake timed out"),
            }
            None
        });
        None
    }
}

impl Handshake {
    async fn run(
        &self,
        mut socket: TcpStream,
        permit: OwnedSemaphorePermit,
        mut peer: SocketAddr,
        mut local: SocketAddr,
    ) -> io::Result<Accepted> {
        if self.proxy_protocol
            && let Some(proxied) = proxy::read_header(&mut socket).await?
        {
            (peer, local) = (canonical(proxied.source), canonical(proxied.destination));
        }
        let (stream, tls) = match &self.certificates {
            None => (Stream::plain(socket, permit), None),
            Some(certificates) => {
                let (stream, facts) = Stream::tls(socket, permit, certificates).await?;
                (stream, Some(Box::new(facts)))
            }
        };
        Ok(Accepted { stream, peer, local, tls })
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

fn has_left(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset)
}
