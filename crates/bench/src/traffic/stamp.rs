//! The start of every body.
//!
//! ```text
//! sequence u40 | flow u24 | due at u64      little-endian
//! ```

use crate::progress::UnixNanos;

const SEQUENCE_BITS: u32 = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub flow: usize,
    /// Counts from 0 within the flow.
    pub sequence: u64,
    /// When it was sent, plus any time for which the broker must hold it back.
    pub due_at: UnixNanos,
}

impl Stamp {
    pub const LEN: usize = 16;
    pub const MAX_SEQUENCE: u64 = (1 << SEQUENCE_BITS) - 1;

    /// Unique within a run.
    #[inline]
    pub fn id(self) -> u64 {
        (self.flow as u64) << SEQUENCE_BITS | self.sequence
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; Self::LEN] {
        (u128::from(self.due_at) << 64 | u128::from(self.id())).to_le_bytes()
    }

    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let bits = u128::from_le_bytes(*body.first_chunk()?);
        Some(Self {
            flow: (bits as u64 >> SEQUENCE_BITS) as usize,
            sequence: bits as u64 & Self::MAX_SEQUENCE,
            due_at: (bits >> 64) as u64,
        })
    }
}
