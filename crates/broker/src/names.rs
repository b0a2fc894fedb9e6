//! Names that the broker makes up.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

pub(crate) const RANDOM_LEN: usize = 22;

pub(crate) fn random_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system provides random bytes");
    bytes
}

/// `prefix` and 22 characters that nobody can guess.
pub fn random_name(prefix: &str) -> String {
    let mut name = prefix.to_owned();
    URL_SAFE_NO_PAD.encode_string(random_bytes::<16>(), &mut name);
    name
}
