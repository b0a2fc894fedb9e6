//! A listener's certificate, key and authorities, kept up to date with their files.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use leveret_config::{ClientCertificates, TlsOptions};
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use rustls::server::NoServerSessionStorage;
use rustls::{ALL_VERSIONS, ServerConfig};
use x509_parser::prelude::{FromDer, X509Certificate};

use crate::pem_file::PemFile;
use crate::{provider, verifier};

const WATCH_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_CHAIN: usize = 10;

pub struct Certificates {
    options: TlsOptions,
    current: Mutex<Loaded>,
    /// What the last look found, good or not, so that each change is reported once.
    last_seen: Mutex<Result<Files, String>>,
}

struct Loaded {
    config: Arc<ServerConfig>,
    expiry: SystemTime,
}

#[derive(PartialEq)]
struct Files {
    certificate: PemFile,
    key: PemFile,
    authorities: Option<PemFile>,
}

impl Certificates {
    pub fn load(options: &TlsOptions) -> Result<Self> {
        let files = Files::read(options)?;
        let current = Mutex::new(files.load(options)?);
        Ok(Self { options: options.clone(), current, last_seen: Mutex::new(Ok(files)) })
    }

    pub fn options(&self) -> &TlsOptions {
        &self.options
    }

    /// When the first certificate of the chain now in use expires.
    pub fn expiry(&self) -> SystemTime {
        self.current.lock().expiry
    }

    pub(crate) fn server_config(&self) -> Arc<ServerConfig> {
        self.current.lock().config.clone()
    }

    pub(crate) async fn watch(self: Arc<Self>) -> Infallible {
        loop {
            tokio::time::sleep(WATCH_INTERVAL).await;
            let certificates = self.clone();
            _ = tokio::task::spawn_blocking(move || certificates.refresh()).await;
        }
    }

    /// Compares contents, because times and inodes miss some of the ways that files are replaced.
    fn refresh(&self) {
        let describe = |error: anyhow::Error| format!("{error:#}");
        let seen = Files::read(&self.options).map_err(describe);
        let mut last_seen = self.last_seen.lock();
        if seen == *last_seen {
            return;
        }
        let files = seen.as_ref().map_err(String::clone);
        match files.and_then(|files| files.load(&self.options).map_err(describe)) {
            Ok(loaded) => {
                *self.current.lock() = loaded;
                tracing::info!("reloaded the TLS files of {}", self.options.certfile.display());
            }
            Err(error) => tracing::warn!("keeping the TLS files in use: {error}"),
        }
        *last_seen = seen;
    }
}

impl Files {
    fn read(options: &TlsOptions) -> Result<Self> {
        Ok(Self {
            certificate: PemFile::read(&options.certfile)?,
            key: PemFile::read(&options.keyfile)?,
            authorities: options.cacertfile.as_deref().map(PemFile::read).transpose()?,
        })
    }

    /// Each result has its own session cache, so no session outlives the authority that admitted it.
    fn load(&self, options: &TlsOptions) -> Result<Loaded> {
        let (certfile, keyfile) = (self.certificate.path.display(), self.key.path.display());
        let mut chain = self.certificate.certificates()?;
        if let Some(authorities) = &self.authorities {
            complete(&mut chain, &authorities.certificates()?);
        }
        let ends = chain.iter().map(|der| Some(parse(der)?.validity().not_after.timestamp()));
        // `None` is the least.
        let end = ends
            .min()
            .flatten()
            .with_context(|| format!("{certfile} holds an invalid certificate"))?;
        let expiry = UNIX_EPOCH + Duration::from_secs(end.try_into().unwrap_or(0));

        let provider = Arc::new(provider::with_ciphers(&options.ciphers));
        let mut versions = ALL_VERSIONS.to_vec();
        versions.retain(|&version| {
            provider.cipher_suites.iter().any(|suite| suite.version() == version)
        });
        let builder = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)?;
        let builder = match options.client_certificates {
            ClientCertificates::Unasked => builder.with_no_client_auth(),
            ClientCertificates::Optional | ClientCertificates::Required => {
                let authorities = self.authorities.as_ref().context("no cacertfile is set")?;
                builder.with_client_cert_verifier(verifier::new(
                    authorities.authorities()?,
                    provider,
                    options,
                )?)
            }
        };
        let key = self.key.key(options.password.as_ref())?;
        let mut config = builder.with_single_cert(chain, key).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => anyhow!("{keyfile} is not the key of {certfile}"),
            rustls::Error::InvalidCertificate(error) => {
                anyhow!("{certfile} must start with a valid X.509 version 3 certificate: {error}")
            }
            _ => anyhow!(
                "{keyfile} must hold an RSA (2048 to 4096 bits), P-256, P-384 or Ed25519 key"
            ),
        })?;
        config.ignore_client_order = options.honor_cipher_order;
        if !options.reuse_sessions {
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
        }
        if expiry < SystemTime::now() {
            tracing::warn!("{certfile} has expired: clients will refuse it");
        }
        Ok(Loaded { config: Arc::new(config), expiry })
    }
}

/// Adds the intermediate certificates that the chain lacks, as RabbitMQ does from its `cacertfile`.
fn complete(chain: &mut Vec<CertificateDer<'static>>, known: &[CertificateDer<'static>]) {
    let is_issuer = |last: &X509Certificate<'_>, other: X509Certificate<'_>| {
        other.subject() == last.issuer()
            && other.subject() != other.issuer()
            && other.validity().is_valid()
    };
    while chain.len() < LONGEST_CHAIN
        && let Some(last) = chain.last().and_then(|last| parse(last))
        && let Some(issuer) =
            known.iter().find(|der| parse(der).is_some_and(|other| is_issuer(&last, other)))
    {
        chain.push(issuer.clone());
    }
}

pub(crate) fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
    X509Certificate::from_der(der).ok().map(|(_, certificate)| certificate)
}
