//! A growable buffer that starts on a block boundary, as direct I/O requires.

use std::ops::{Deref, DerefMut};

/// The unit in which files are read and written.
pub const BLOCK: usize = 4096;

#[derive(Debug, Default)]
pub struct BlockBuffer {
    bytes: Vec<u8>,
    /// Where the aligned part of `bytes` begins.
    start: usize,
}

impl BlockBuffer {
    /// A vector to append at most `additional` bytes to; more might move it off the boundary.
    pub fn room_for(&mut self, additional: usize) -> &mut Vec<u8> {
        if self.bytes.capacity() - self.bytes.len() < additional {
            let wanted = (self.len() + additional).max(self.len() * 2);
            let mut bytes = Vec::<u8>::with_capacity(wanted + BLOCK);
            let start = bytes.as_ptr().addr().wrapping_neg() % BLOCK;
            bytes.resize(start, 0);
            bytes.extend_from_slice(self);
            *self = Self { bytes, start };
        }
        &mut self.bytes
    }

    pub fn resize(&mut self, len: usize) {
        self.room_for(len.saturating_sub(self.len()));
        self.bytes.resize(self.start + len, 0);
    }

    pub fn remove_front(&mut self, len: usize) {
        self.bytes.drain(self.start..self.start + len);
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity()
    }
}

impl Deref for BlockBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for BlockBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}
