//! The AMQP listeners, and handing their connections to the event loops.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use leveret_amqp091::{Endpoint, Session};
use leveret_broker::{Origin, Tls};
use leveret_config::Config;
use leveret_management::ListenerFacts;
use leveret_net::{Accepted, Certificates, Listener, Stream, TlsFacts};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::connection::Connection;

/// A listener, with certificates that may be reloaded.
pub struct Listening {
    protocol: &'static str,
    address: SocketAddr,
    certificates: Option<Arc<Certificates>>,
}

impl Listening {
    /// `protocols` are its names without TLS and with it.
    pub fn of(listener: &Listener, protocols: [&'static str; 2]) -> Self {
        let (address, certificates) = (listener.address, listener.certificates.clone());
        Self { protocol: protocols[usize::from(certificates.is_some())], address, certificates }
    }

    /// Its line in the output of `leveret serve`.
    pub fn announcement(&self, what: &str) -> String {
        let tls = if self.certificates.is_some() { " over TLS" } else { "" };
        format!("{what}{tls} listening on {}\n", self.address)
    }

    pub fn facts(&self) -> ListenerFacts {
        let describe =
            |it: &Arc<Certificates>| (it.options().certfile.display().to_string(), it.expiry());
        let certificate = self.certificates.as_ref().map(describe);
        ListenerFacts { protocol: self.protocol, address: self.address, certificate }
    }
}

pub fn bind(config: &Config) -> anyhow::Result<Vec<Listener>> {
    config
        .amqp_listeners()
        .iter()
        .filter_map(|listener| Listener::bind(listener).transpose())
        .collect()
}

/// Accepts connections for the first event loop, until the task is aborted.
pub fn spawn_acceptor(
    tasks: &mut JoinSet<()>,
    listener: Listener,
    endpoint: Arc<Endpoint>,
    event_loops: Arc<[Handle]>,
    permits: Arc<Semaphore>,
) -> io::Result<()> {
    // A TLS handshake may compute for milliseconds, which messages must not wait for.
    let is_tls = listener.certificates.is_some();
    let event_loop = if is_tls { Handle::current() } else { event_loops[0].clone() };
    let _entered = event_loop.enter();
    let mut acceptor = listener.start(permits)?;
    tasks.spawn(async move {
        for spread_to in (0..event_loops.len()).cycle() {
            let (stream, origin) = split(acceptor.accept().await);
            let session = Session::new(endpoint.clone(), origin);
            Connection::new(session, event_loops.clone(), spread_to).start(stream, 0, is_tls);
        }
    });
    Ok(())
}

pub fn split(Accepted { stream, peer, local, tls }: Accepted) -> (Stream, Origin) {
    (stream, Origin { peer, local, tls: tls.map(|facts| Box::new(for_broker(*facts))) })
}

fn for_broker(facts: TlsFacts) -> Tls {
    let TlsFacts { protocol, key_exchange, cipher, hash, peer_certificate } = facts;
    let session = Tls { protocol, key_exchange, cipher, hash, ..Tls::default() };
    let Some(certificate) = peer_certificate else { return session };
    Tls {
        subject: Some(certificate.subject),
        issuer: Some(certificate.issuer),
        validity: Some(certificate.validity),
        login_name: certificate.login_name,
        ..session
    }
}
