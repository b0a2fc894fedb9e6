//! The one way that records are read back: for delivery, relocation and recovery.

use std::io;
use std::ops::Range;

use crate::block_buffer::{BLOCK, BlockBuffer};
use crate::disk::DiskFile;
use crate::record::{self, Record, Target};

/// A buffered view of part of a file.
pub struct Window {
    file: Box<dyn DiskFile>,
    size: u64,
    buffer: BlockBuffer,
    /// The part of the file that `buffer` starts with.
    held: Range<u64>,
    read_ahead: usize,
}

impl Window {
    pub fn new(file: Box<dyn DiskFile>, read_ahead: usize) -> io::Result<Self> {
        Ok(Self {
            size: file.size()?,
            file,
            buffer: BlockBuffer::default(),
            held: 0..0,
            read_ahead,
        })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// `len` bytes at `offset`, or fewer if the file ends first.
    pub fn bytes(&mut self, offset: u64, len: usize) -> io::Result<&[u8]> {
        let end = offset.saturating_add(len as u64).min(self.size);
        if offset >= end {
            return Ok(&[]);
        }
        if offset < self.held.start || end > self.held.end {
            let start = offset - offset % BLOCK as u64;
            let wanted = end.max(offset + self.read_ahead as u64).min(self.size) - start;
            self.held = 0..0;
            self.buffer.resize((wanted as usize).next_multiple_of(BLOCK));
            self.held = start..start + self.file.read_at(&mut self.buffer, start)? as u64;
        }
        let within = |position: u64| (position.min(self.held.end) - self.held.start) as usize;
        Ok(&self.buffer[within(offset)..within(end)])
    }

    /// Visits the intact records in `range` with their offsets, until `visit` returns false. One
    /// damaged record is stepped over; two in a row mean that the boundaries are lost.
    pub fn scan(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, Record<'_>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let (mut offset, mut after_damage) = (range.start, false);
        while offset < range.end {
            let claimed = record::claimed_len(self.bytes(offset, record::HEADER_LEN)?);
            let Some(len) = claimed.filter(|&len| offset + len as u64 <= range.end) else { break };
            match Record::parse(self.bytes(offset, len)?) {
                Some(record) if visit(offset, record)? => after_damage = false,
                None if !after_damage => after_damage = true,
                _ => break,
            }
            offset += len as u64;
        }
        Ok(())
    }

    /// The run that a link points to, unless it is damaged.
    pub fn linked_run(&mut self, target: Target) -> io::Result<Option<&[u8]>> {
        Ok(match Record::parse(self.bytes(target.offset, target.len as usize)?) {
            Some(Record::Messages(_, record::Payload::Run(run))) => Some(run),
            _ => None,
        })
    }
}
