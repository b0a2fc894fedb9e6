//! Lets the HTTP client talk over the control socket, and over TLS as the node sets it up.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection};
use socket2::Socket;
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, Transport,
};
use ureq::{Agent, Error};

#[derive(Debug)]
pub enum Route {
    /// In this data directory.
    Socket(PathBuf),
    Tcp,
    Tls(Arc<ClientConfig>),
}

impl Route {
    pub fn agent(self, timeout: Duration) -> Agent {
        // A redirect or a proxy would take the credentials somewhere that the user did not name.
        let config = Agent::config_builder().max_redirects(0).proxy(None);
        let config = config.http_status_as_error(false).timeout_global(Some(timeout)).build();
        match self {
            Self::Socket(_) => Agent::with_parts(config, self, NoResolver),
            _ => Agent::with_parts(config, self, DefaultResolver::default()),
        }
    }
}

#[derive(Debug)]
struct NoResolver;

impl Resolver for NoResolver {
    /// The client insists on an address, which the connector never looks at.
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        let mut addresses = self.empty();
        addresses.push((Ipv4Addr::UNSPECIFIED, 0).into());
        Ok(addresses)
    }
}

impl Connector for Route {
    type Out = Stream;

    fn connect(&self, details: &ConnectionDetails, _: Option<()>) -> Result<Option<Stream>, Error> {
        let (socket, tls) = match self {
            Self::Socket(data_dir) => (crate::socket::connect(data_dir)?.into(), None),
            Self::Tcp => (dial(details)?.into(), None),
            Self::Tls(config) => {
                let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let tls = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                (dial(details)?.into(), Some(tls))
            }
        };
        let config = details.config;
        let buffers = LazyBuffers::new(config.input_buffer_size(), config.output_buffer_size());
        Ok(Some(Stream { socket, tls, buffers }))
    }
}

fn dial(details: &ConnectionDetails) -> Result<TcpStream, Error> {
    let mut failure = Error::HostNotFound;
    for address in details.addrs.iter() {
        match TcpStream::connect_timeout(address, limit(details.timeout).unwrap_or(Duration::MAX)) {
            Ok(socket) => return Ok(socket.set_nodelay(true).map(|()| socket)?),
            Err(error) => failure = translate(error, details.timeout),
        }
    }
    Err(failure)
}

#[derive(Debug)]
pub struct Stream {
    socket: Socket,
    tls: Option<ClientConnection>,
    buffers: LazyBuffers,
}

fn limit(timeout: NextTimeout) -> Option<Duration> {
    timeout.not_zero().map(|limit| *limit)
}

fn translate(error: io::Error, timeout: NextTimeout) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Error::Timeout(timeout.reason),
        _ => error.into(),
    }
}

impl Transport for Stream {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.buffers
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.socket.set_write_timeout(limit(timeout))?;
        // The first write includes the handshake, which also reads.
        self.socket.set_read_timeout(limit(timeout))?;
        let output = &self.buffers.output()[..amount];
        let written = match &mut self.tls {
            Some(tls) => {
                let mut stream = rustls::Stream::new(tls, &mut self.socket);
                stream.write_all(output).and_then(|()| stream.flush())
            }
            None => self.socket.write_all(output),
        };
        written.map_err(|error| translate(error, timeout))
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.socket.set_read_timeout(limit(timeout))?;
        let input = self.buffers.input_append_buf();
        let amount = match &mut self.tls {
            Some(tls) => rustls::Stream::new(tls, &mut self.socket).read(input),
            None => self.socket.read(input),
        };
        let amount = amount.map_err(|error| translate(error, timeout))?;
        self.buffers.input_appended(amount);
        Ok(amount > 0)
    }

    /// A command makes a few requests, so each may as well have its own connection.
    fn is_open(&mut self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        self.tls.is_some()
    }
}
