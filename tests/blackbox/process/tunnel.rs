//! Certificates, a broker that uses them, and a relay that adds TLS or a PROXY header to a client.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, thread};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, SupportedProtocolVersion};
use tempfile::TempDir;
use tokio::io::{AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsConnector;

use crate::support::*;

pub struct Authority {
    pub pem: String,
    /// What its certificates need beside them to lead to the root.
    intermediates: String,
    issuer: Issuer<'static, KeyPair>,
}

/// In PEM.
pub struct Identity {
    pub chain: String,
    pub key: String,
}

fn named(name: &str, is_ca: IsCa) -> (CertificateParams, KeyPair) {
    let mut params = CertificateParams::new([format!("{name}.test"), "127.0.0.1".into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Tests");
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = is_ca;
    (params, KeyPair::generate().unwrap())
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let (params, key) = named(name, IsCa::Ca(BasicConstraints::Unconstrained));
        let pem = params.self_signed(&key).unwrap().pem();
        Self { pem, intermediates: String::new(), issuer: Issuer::new(params, key) }
    }

    pub fn subordinate(&self, name: &str) -> Self {
        let (params, key) = named(name, IsCa::Ca(BasicConstraints::Unconstrained));
        let pem = params.signed_by(&key, &self.issuer).unwrap().pem();
        Self {
            intermediates: pem.clone() + &self.intermediates,
            pem,
            issuer: Issuer::new(params, key),
        }
    }

    pub fn issue(&self, name: &str) -> Identity {
        self.issue_with(name, |_| {})
    }

    pub fn issue_with(&self, name: &str, change: fn(&mut CertificateParams)) -> Identity {
        let (mut params, key) = named(name, IsCa::NoCa);
        change(&mut params);
        let own = params.signed_by(&key, &self.issuer).unwrap().pem();
        Identity { chain: own + &self.intermediates, key: key.serialize_pem() }
    }

    /// A client that trusts this authority.
    pub fn client(
        &self,
        identity: Option<&Identity>,
        versions: &[&'static SupportedProtocolVersion],
    ) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.pem.as_bytes()).unwrap()).unwrap();
        let builder = ClientConfig::builder_with_provider(leveret_net::crypto_provider().into());
        let builder =
            builder.with_protocol_versions(versions).unwrap().with_root_certificates(roots);
        let Some(Identity { chain, key }) = identity else { return builder.with_no_client_auth() };
        let chain = CertificateDer::pem_slice_iter(chain.as_bytes()).map(Result::unwrap).collect();
        builder
            .with_client_auth_cert(chain, PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap())
            .unwrap()
    }
}

/// A broker with a TLS listener, whose files are `ca.pem`, `server.pem` and `server.key`.
pub struct Site {
    pub server: Server,
    pub address: String,
    pub authority: Authority,
    files: TempDir,
}

impl Site {
    pub fn start(config: &str) -> Self {
        let (files, authority) = (TempDir::new().unwrap(), Authority::new("root"));
        let Identity { chain, key } = authority.issue("server");
        let mut config = format!("listeners.ssl.1 = 127.0.0.1:0\n{config}\n");
        for (option, name, text) in [
            ("cacertfile", "ca.pem", &authority.pem),
            ("certfile", "server.pem", &chain),
            ("keyfile", "server.key", &key),
        ] {
            fs::write(files.path().join(name), text).unwrap();
            config += &format!("ssl_options.{option} = {}\n", files.path().join(name).display());
        }
        let server = Server::start(&config);
        let prefix = "AMQP 0-9-1 over TLS listening on ";
        let address =
            server.banner.iter().find_map(|line| line.strip_prefix(prefix)).unwrap().into();
        Self { server, address, authority, files }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.path("next"), text).unwrap();
        fs::rename(self.path("next"), self.path(name)).unwrap();
    }

    pub fn login(&self, identity: Option<&Identity>) -> Login {
        tunnel(&self.address, b"", Some(self.authority.client(identity, rustls::ALL_VERSIONS)))
    }

    #[track_caller]
    pub fn await_log(&self, text: &str) {
        eventually(true, || self.server.process.log().contains(text));
    }
}

/// Each connection of the returned login goes on to `address`, after `header` and inside `tls`.
pub fn tunnel(address: &str, header: &[u8], tls: Option<ClientConfig>) -> Login {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let login = Login::guest(&listener.local_addr().unwrap().to_string());
    let route = (address.to_owned(), header.to_vec(), tls.map(Arc::new));
    thread::spawn(move || {
        runtime.block_on(async {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, route.clone()));
            }
        });
    });
    login
}

async fn relay(
    mut client: TcpStream,
    (address, header, tls): (String, Vec<u8>, Option<Arc<ClientConfig>>),
) -> io::Result<(u64, u64)> {
    let mut broker = TcpStream::connect(address).await?;
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    broker.write_all(&header).await?;
    let Some(tls) = tls else { return copy_bidirectional(&mut client, &mut broker).await };
    let mut broker =
        TlsConnector::from(tls).connect(broker.peer_addr()?.ip().into(), broker).await?;
    copy_bidirectional(&mut client, &mut broker).await
}

/// Whether the connection gets as far as AMQP's greeting.
pub fn is_served(login: &Login) -> bool {
    let mut client = login.dial();
    client.offer(PROTOCOL_HEADER);
    client.receive().is_some_and(|greeting| greeting.is::<connection::Start>())
}
