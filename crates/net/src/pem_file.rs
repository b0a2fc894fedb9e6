//! Certificates and keys in PEM files. No error quotes a file, which may hold a key.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use leveret_config::Secret;
use pem::Pem;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::RootCertStore;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const LARGEST_FILE: u64 = 4 << 20;

#[derive(PartialEq)]
pub(crate) struct PemFile {
    pub path: PathBuf,
    bytes: Vec<u8>,
}

impl PemFile {
    pub fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            bytes.len() as u64 <= LARGEST_FILE,
            "{} is larger than {LARGEST_FILE} bytes",
            path.display()
        );
        Ok(Self { path: path.into(), bytes })
    }

    /// At least one.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>> {
        let sections =
            self.sections()?.into_iter().filter(|section| section.tag() == "CERTIFICATE");
        let certificates: Vec<_> = sections.map(|section| section.into_contents().into()).collect();
        ensure!(!certificates.is_empty(), self.lacks("certificate"));
        Ok(certificates)
    }

    pub fn authorities(&self) -> Result<RootCertStore> {
        let mut authorities = RootCertStore::empty();
        for certificate in self.certificates()? {
            let context = || format!("{} holds an invalid certificate", self.path.display());
            authorities.add(certificate).with_context(context)?;
        }
        Ok(authorities)
    }

    pub fn key(&self, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>> {
        let path = self.path.display();
        let key =
            self.sections()?.into_iter().find(|section| section.tag().ends_with("PRIVATE KEY"));
        let key = key.with_context(|| self.lacks("private key"))?;
        let convert = "convert it with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";
        ensure!(
            key.headers().get("DEK-Info").is_none(),
            "{path} is encrypted the old way; {convert}"
        );
        let der = match (key.tag(), password) {
            ("ENCRYPTED PRIVATE KEY", None) => bail!("{path} is encrypted, and no password is set"),
            ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                let encrypted = EncryptedPrivateKeyInfoRef::try_from(key.contents()).ok();
                let plain = encrypted.and_then(|key| key.decrypt(password.expose()).ok());
                let hint = "the password is wrong, or else the cipher is too old";
                plain
                    .with_context(|| format!("cannot decrypt {path}: {hint} ({convert})"))?
                    .as_bytes()
                    .into()
            }
            _ => key.into_contents(),
        };
        PrivateKeyDer::try_from(der).map_err(|_| anyhow!("{path} holds an invalid private key"))
    }

    fn sections(&self) -> Result<Vec<Pem>> {
        // The parser passes over a section without an end, as in a file that is being written.
        let begun = self.bytes.windows(10).filter(|window| window == b"-----BEGIN").count();
        let sections = pem::parse_many(&self.bytes).ok().filter(|all| all.len() == begun);
        sections
            .with_context(|| format!("{} is cut short or is not valid PEM", self.path.display()))
    }

    fn lacks(&self, what: &str) -> String {
        format!("{} holds no {what}: expected PEM, saved as ASCII or UTF-8", self.path.display())
    }
}
