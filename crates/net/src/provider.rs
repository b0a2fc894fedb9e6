//! The cryptography behind TLS.
//!
//! It is ring's: without AVX-512 its AES-GCM is twice as fast as aws-lc's, and it builds in a
//! quarter of the time. The price is that no key exchange resists quantum computers.

use rustls::crypto::{CryptoProvider, ring};

#[expect(deprecated, reason = "rustls warns of that price")]
pub fn crypto_provider() -> CryptoProvider {
    ring::default_provider()
}

/// `ciphers` are IANA's numbers, best first.
pub(crate) fn with_ciphers(ciphers: &[u16]) -> CryptoProvider {
    let all = crypto_provider();
    let suite =
        |&number: &u16| all.cipher_suites.iter().find(|suite| suite.suite() == number.into());
    CryptoProvider { cipher_suites: ciphers.iter().filter_map(suite).copied().collect(), ..all }
}
