//! What the broker knows about a message beyond the publisher's bytes. Most messages have no facts.
//!
//! ```text
//! flags u8 | arrived u64 | ttl u64 | delay u64 | origin u64 | deaths since move u64 |
//! (hidden u8 | short string)*
//! ```
//!
//! Each number is there only if its flag is set. Times are milliseconds, of Unix time if absolute.

use crate::wire::{Field, Reader};

/// The five numbers take the lowest flags.
const ARRIVED: u8 = 1;
const HAS_DIED: u8 = 32;
const SUSPECT: u8 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts<'a> {
    /// When it was handed to its queues, if one of them counts time from then.
    pub arrived: Option<u64>,
    pub ttl: Option<u64>,
    /// How long a delayed exchange holds it.
    pub delay: Option<u64>,
    /// In a copy that a queue has made: the sequence number of the original.
    pub origin: Option<u64>,
    /// Only if an operator has moved it.
    pub deaths_since_move: Option<u64>,
    /// Its `x-death` header is the broker's own.
    pub has_died: bool,
    /// It left a queue after a crash, and may also have done so before.
    pub suspect: bool,
    /// Further routing keys: see [`Self::write_key`].
    pub keys: &'a [u8],
}

impl<'a> Facts<'a> {
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Self {
        let mut reader = Reader(bytes);
        let Ok(flags) = reader.read::<u8>() else { return Self::default() };
        let mut number = |bit: u8| (flags >> bit & 1 == 1).then(|| reader.read().ok()).flatten();
        let [arrived, ttl, delay, origin, deaths_since_move] =
            [number(0), number(1), number(2), number(3), number(4)];
        let (has_died, suspect) = (flags & HAS_DIED != 0, flags & SUSPECT != 0);
        Self { arrived, ttl, delay, origin, deaths_since_move, has_died, suspect, keys: reader.0 }
    }

    /// Replaces the contents of `out`.
    #[inline]
    pub fn encode<'o>(&self, out: &'o mut Vec<u8>) -> &'o [u8] {
        out.clear();
        if *self != Self::default() {
            out.push(u8::from(self.has_died) * HAS_DIED + u8::from(self.suspect) * SUSPECT);
            for (bit, number) in
                (0..).zip([self.arrived, self.ttl, self.delay, self.origin, self.deaths_since_move])
            {
                if let Some(number) = number {
                    out[0] |= 1 << bit;
                    number.write(out);
                }
            }
            out.extend_from_slice(self.keys);
        }
        out
    }

    /// A `hidden` key routes the message, and is never shown.
    pub fn write_key(key: &[u8], hidden: bool, keys: &mut Vec<u8>) {
        keys.push(hidden.into());
        key.write(keys);
    }

    /// Each further key, and whether it is hidden.
    pub fn keys(&self) -> impl Iterator<Item = (&'a [u8], bool)> + use<'a> {
        let mut reader = Reader(self.keys);
        std::iter::from_fn(move || {
            let hidden = reader.read::<u8>().ok()? != 0;
            Some((reader.read().ok()?, hidden))
        })
    }

    #[inline]
    pub(crate) fn have_arrival(bytes: &[u8]) -> bool {
        bytes.first().is_some_and(|flags| flags & ARRIVED != 0)
    }

    #[inline]
    pub(crate) fn are_suspect(bytes: &[u8]) -> bool {
        bytes.first().is_some_and(|flags| flags & SUSPECT != 0)
    }
}
