//! The other side of TLS, for Leveret's own tools.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::{ClientConfig, RootCertStore};

use crate::pem_file::PemFile;
use crate::provider;

/// Trusts the authorities in `ca_file`, or else the system's.
pub fn client_config(ca_file: Option<&Path>) -> Result<ClientConfig> {
    let authorities = match ca_file {
        Some(path) => PemFile::read(path)?.authorities()?,
        None => {
            let mut authorities = RootCertStore::empty();
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            ensure!(!authorities.is_empty(), "the system trusts no authority: give --ca-file");
            authorities
        }
    };
    let builder = ClientConfig::builder_with_provider(Arc::new(provider::crypto_provider()));
    Ok(builder
        .with_safe_default_protocol_versions()?
        .with_root_certificates(authorities)
        .with_no_client_auth())
}
