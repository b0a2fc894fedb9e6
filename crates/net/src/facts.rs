//! What a TLS handshake settled, in the words of RabbitMQ's connection listings.

use std::io;

use leveret_config::LoginFrom;
use rustls::{ProtocolVersion, ServerConnection};
use x509_parser::time::ASN1Time;

use crate::{certificates, names};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsFacts {
    /// `tlsv1.3` or `tlsv1.2`.
    pub protocol: &'static str,
    /// `ecdhe_rsa` or `ecdhe_ecdsa`; `any` in TLS 1.3, whose suites leave it open.
    pub key_exchange: &'static str,
    /// Such as `aes_256_gcm`.
    pub cipher: &'static str,
    /// Always `aead`: no suite has a separate hash for its records.
    pub hash: &'static str,
    /// Present only if it was verified.
    pub peer_certificate: Option<PeerCertificate>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PeerCertificate {
    pub subject: String,
    pub issuer: String,
    /// Such as `2026-01-01T00:00:00Z - 2027-01-01T00:00:00Z`.
    pub validity: String,
    /// The user for `EXTERNAL`, unless the certificate lacks the configured name.
    pub login_name: Option<String>,
}

impl TlsFacts {
    pub(crate) fn of(session: &ServerConnection, login_from: LoginFrom) -> io::Result<Self> {
        let suite = session.negotiated_cipher_suite().and_then(|suite| suite.suite().as_str());
        let has = |part| suite.is_some_and(|name| name.contains(part));
        let (protocol, key_exchange) = match session.protocol_version() {
            Some(ProtocolVersion::TLSv1_3) => ("tlsv1.3", "any"),
            _ if has("ECDSA") => ("tlsv1.2", "ecdhe_ecdsa"),
            _ => ("tlsv1.2", "ecdhe_rsa"),
        };
        let cipher = match (has("AES_128"), has("AES_256")) {
            (true, _) => "aes_128_gcm",
            (_, true) => "aes_256_gcm",
            _ => "chacha20_poly1305",
        };
        let own = session.peer_certificates().and_then(<[_]>::first);
        let peer_certificate = own.map(|der| PeerCertificate::of(der, login_from)).transpose()?;
        Ok(Self { protocol, key_exchange, cipher, hash: "aead", peer_certificate })
    }
}

impl PeerCertificate {
    fn of(der: &[u8], login_from: LoginFrom) -> io::Result<Self> {
        // A resumed session skips verification, and the certificate may have expired since.
        let certificate = certificates::parse(der).filter(|parsed| parsed.validity().is_valid());
        let certificate = certificate
            .ok_or_else(|| io::Error::other("its certificate is malformed or has expired"))?;
        let validity = certificate.validity();
        Ok(Self {
            subject: names::distinguished(certificate.subject()),
            issuer: names::distinguished(certificate.issuer()),
            validity: format!(
                "{} - {}",
                timestamp(validity.not_before),
                timestamp(validity.not_after)
            ),
            login_name: names::login(&certificate, login_from),
        })
    }
}

fn timestamp(time: ASN1Time) -> String {
    let time = time.to_datetime();
    let (hour, minute, second) = time.to_hms();
    format!("{}T{hour:02}:{minute:02}:{second:02}Z", time.date())
}
