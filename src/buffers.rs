//! Each event loop's spare buffers. A connection borrows one only while it has bytes in it, so an
//! idle one holds none, and busy ones share memory that is still in the cache.

use std::cell::RefCell;

pub const READ_LEN: usize = 256 << 10;
const MOST_SPARES: usize = 4;
/// A buffer that grew beyond this goes back to the allocator.
const LARGEST_SPARE: usize = 2 << 20;
/// A longer remainder keeps its buffer, rather than be copied out and in again.
pub const LONGEST_PARKED: usize = 16 << 10;

thread_local! {
    static SPARES: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

/// Makes `buffer` a large one, and keeps what is in it.
pub fn borrow(buffer: &mut Vec<u8>) {
    if buffer.capacity() < READ_LEN {
        let mut large =
            SPARES.with_borrow_mut(Vec::pop).unwrap_or_else(|| Vec::with_capacity(READ_LEN));
        large.extend_from_slice(buffer);
        *buffer = large;
    }
}

/// Gives the large buffer back if little is left in it.
pub fn release(buffer: &mut Vec<u8>) {
    if buffer.capacity() >= READ_LEN && buffer.len() <= LONGEST_PARKED {
        let mut large = std::mem::take(buffer);
        buffer.extend_from_slice(&large);
        large.clear();
        SPARES.with_borrow_mut(|spares| {
            if spares.len() < MOST_SPARES && large.capacity() <= LARGEST_SPARE {
                spares.push(large);
            }
        });
    }
}
