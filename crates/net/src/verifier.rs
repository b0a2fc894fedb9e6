//! Verifies clients' certificates as rustls does, within the configured depth.

use std::sync::Arc;

use leveret_config::{ClientCertificates, TlsOptions};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, RootCertStore, SignatureScheme};

#[derive(Debug)]
struct Verifier {
    inner: Arc<dyn ClientCertVerifier>,
    required: bool,
    depth: usize,
}

pub(crate) fn new(
    authorities: RootCertStore,
    provider: Arc<CryptoProvider>,
    options: &TlsOptions,
) -> anyhow::Result<Arc<dyn ClientCertVerifier>> {
    Ok(Arc::new(Verifier {
        inner: WebPkiClientVerifier::builder_with_provider(authorities.into(), provider).build()?,
        required: options.client_certificates == ClientCertificates::Required,
        depth: options.depth.into(),
    }))
}

impl ClientCertVerifier for Verifier {
    fn client_auth_mandatory(&self) -> bool {
        self.required
    }

    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        // Cut rather than counted, because clients may send the root as well.
        let allowed = &intermediates[..intermediates.len().min(self.depth)];
        self.inner.verify_client_cert(certificate, allowed, now)
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.inner.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.inner.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.inner.supported_verify_schemes()
    }
}
