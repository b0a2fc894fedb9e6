//! A read buffer whose contents are parsed in place.

use std::io::{self, Read};

const INITIAL_LEN: usize = 4096;
/// Holds several frames of the largest size and still fits in a core's cache.
const MAX_LEN: usize = 512 * 1024;

pub struct Inbox {
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    was_filled: bool,
}

impl Default for Inbox {
    fn default() -> Self {
        Self { buffer: vec![0; INITIAL_LEN], start: 0, end: 0, was_filled: false }
    }
}

impl Inbox {
    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Returns the next `len` bytes and counts them as read.
    pub fn take(&mut self, len: usize) -> &[u8] {
        self.start += len;
        &self.buffer[self.start - len..self.start]
    }

    /// Whether the last read left no room, so that the socket may hold more.
    pub fn was_filled(&self) -> bool {
        self.was_filled
    }

    /// Reads once. The end of the stream is an error.
    pub fn read_from(&mut self, mut socket: impl Read) -> io::Result<()> {
        if self.was_filled && self.buffer.len() < MAX_LEN {
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        if self.start == self.end || self.end > self.buffer.len() / 2 {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        self.was_filled = false;
        let count = socket.read(&mut self.buffer[self.end..])?;
        if count == 0 {
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the broker hung up"));
        }
        self.end += count;
        self.was_filled = self.end == self.buffer.len();
        Ok(())
    }
}
