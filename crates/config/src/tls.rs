//! The TLS options of a listener.

use std::path::PathBuf;
use std::time::Duration;

use crate::Secret;
use crate::error::{Reason, Refusal};
use crate::syntax::Setting;

/// Each suite's number, its name at IANA and its name in OpenSSL, in the default order.
#[rustfmt::skip]
const CIPHERS: [(u16, &str, &str); 9] = [
    (0x1302, "TLS_AES_256_GCM_SHA384",                        "TLS_AES_256_GCM_SHA384"),
    (0x1301, "TLS_AES_128_GCM_SHA256",                        "TLS_AES_128_GCM_SHA256"),
    (0x1303, "TLS_CHACHA20_POLY1305_SHA256",                  "TLS_CHACHA20_POLY1305_SHA256"),
    (0xc02c, "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",       "ECDHE-ECDSA-AES256-GCM-SHA384"),
    (0xc030, "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",         "ECDHE-RSA-AES256-GCM-SHA384"),
    (0xc02b, "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",       "ECDHE-ECDSA-AES128-GCM-SHA256"),
    (0xc02f, "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",         "ECDHE-RSA-AES128-GCM-SHA256"),
    (0xcca9, "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"),
    (0xcca8, "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256",   "ECDHE-RSA-CHACHA20-POLY1305"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct TlsOptions {
    pub certfile: PathBuf,
    pub keyfile: PathBuf,
    pub password: Option<Secret>,
    /// Always present if `client_certificates` is not `Unasked`.
    pub cacertfile: Option<PathBuf>,
    pub client_certificates: ClientCertificates,
    /// The most intermediate certificates in a client's chain.
    pub depth: u8,
    /// By IANA's numbers, best first. A version of TLS is spoken if one of its suites is here.
    pub ciphers: Vec<u16>,
    pub honor_cipher_order: bool,
    pub reuse_sessions: bool,
    pub login_from: LoginFrom,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientCertificates {
    Unasked,
    /// Verified if the client has one.
    Optional,
    Required,
}

/// The part of a client's certificate that names its user.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoginFrom {
    #[default]
    DistinguishedName,
    CommonName,
    /// With its position among the names of that type.
    AlternativeName(SanType, usize),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SanType {
    #[default]
    Dns,
    Ip,
    Email,
    Uri,
    OtherName,
}

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Version {
    Tls12,
    Tls13,
}

/// In the lists, `None` is an entry that Leveret never offers.
#[derive(Default)]
pub(crate) struct TlsDraft {
    /// The first of its settings.
    pub mentioned: Option<Setting>,
    pub certfile: Option<PathBuf>,
    pub keyfile: Option<PathBuf>,
    pub password: Option<Secret>,
    pub cacertfile: Option<PathBuf>,
    pub verify_peer: bool,
    pub fail_if_no_peer_cert: Option<bool>,
    pub depth: Option<u8>,
    pub versions: Vec<(Setting, Option<Version>)>,
    pub ciphers: Vec<(Setting, Option<u16>)>,
    pub honor_cipher_order: bool,
    pub reuse_sessions: Option<bool>,
}

impl TlsDraft {
    pub fn add_version(&mut self, setting: &Setting) -> Result<(), Reason> {
        let version = setting.one_of(&[
            ("tlsv1.3", Some(Version::Tls13)),
            ("tlsv1.2", Some(Version::Tls12)),
            ("tlsv1.1", None),
            ("tlsv1", None),
        ])?;
        self.versions.push((setting.clone(), version));
        Ok(())
    }

    pub fn add_cipher(&mut self, setting: &Setting) -> Result<(), Reason> {
        let name = setting.value.as_str();
        let known = CIPHERS.iter().find(|&&(_, iana, openssl)| name == iana || name == openssl);
        self.ciphers.push((setting.clone(), known.map(|suite| suite.0)));
        Ok(())
    }

    /// The options under `prefix`, for the listener that `listener` asked for.
    pub fn settle(
        self,
        prefix: &str,
        listener: &Setting,
        login_from: LoginFrom,
        notices: &mut Vec<String>,
    ) -> Result<TlsOptions, Refusal> {
        let needs = |what: &str| listener.refusal(Reason::Needs(what.replace('@', prefix)));
        let certfile = self.certfile.ok_or_else(|| needs("`@.certfile`"))?;
        let client_certificates = match (self.verify_peer, self.fail_if_no_peer_cert) {
            (false, Some(true)) => {
                return Err(needs("`@.verify = verify_peer` for `@.fail_if_no_peer_cert = true`"));
            }
            (false, _) => ClientCertificates::Unasked,
            (true, _) if self.cacertfile.is_none() => {
                return Err(needs("`@.cacertfile` to verify clients"));
            }
            (true, Some(false)) => ClientCertificates::Optional,
            (true, _) => ClientCertificates::Required,
        };
        let versions = offered(self.versions, &[Version::Tls12, Version::Tls13], notices);
        let mut ciphers = offered(self.ciphers, &CIPHERS.map(|suite| suite.0), notices);
        ciphers.retain(|suite| {
            versions.contains(if suite >> 8 == 0x13 { &Version::Tls13 } else { &Version::Tls12 })
        });
        if ciphers.is_empty() {
            return Err(needs("`@.versions` and `@.ciphers` to allow a suite that Leveret has"));
        }
        Ok(TlsOptions {
            keyfile: self.keyfile.unwrap_or_else(|| certfile.clone()),
            certfile,
            password: self.password,
            cacertfile: self.cacertfile,
            client_certificates,
            depth: self.depth.unwrap_or(10),
            ciphers,
            honor_cipher_order: self.honor_cipher_order,
            reuse_sessions: self.reuse_sessions.unwrap_or(true),
            login_from,
        })
    }
}

/// The lists say what is allowed, so offering less than they name is safe.
fn offered<T: Copy>(
    listed: Vec<(Setting, Option<T>)>,
    default: &[T],
    notices: &mut Vec<String>,
) -> Vec<T> {
    if listed.is_empty() {
        return default.to_vec();
    }
    let remark = "never offered: Leveret has TLS 1.2 and 1.3, with ECDHE and AES-GCM or ChaCha20";
    let lacking = listed.iter().filter(|(_, entry)| entry.is_none());
    notices.extend(lacking.map(|(setting, _)| setting.notice(remark)));
    listed.into_iter().filter_map(|(_, entry)| entry).collect()
}
