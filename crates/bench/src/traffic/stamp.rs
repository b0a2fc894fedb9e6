//! The start of every body.
//!
//! ```text
//! sequence u40 | flow u24 | sent at u64      little-endian
//! ```

use crate::progress::Nanos;

const SEQUENCE_BITS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub flow: usize,
    /// Counts from 0 within the flow.
    pub sequence: u64,
    pub sent_at: Nanos,
}

impl Stamp {
    pub const LEN: usize = 16;
    pub const MAX_SEQUENCE: u64 = (1 << SEQUENCE_BITS) - 1;

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        let id = (self.flow as u64) << SEQUENCE_BITS | self.sequence;
        (u128::from(self.sent_at) << 64 | u128::from(id)).to_le_bytes()
    }

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*body.first_chunk()?);
        Some(Self {
            flow: (bits as u64 >> SEQUENCE_BITS) as usize,
            sequence: bits as u64 & Self::MAX_SEQUENCE,
            sent_at: (bits >> 64) as u64,
        })
    }
}
