//! The one way that records are read back: for delivery, relocation and recovery.

use std::io;
use std::ops::Range;

use crate::FileId;
use crate::block_buffer::{BLOCK, BlockBuffer};
use crate::disk::{Disk, DiskFile};
use crate::record::{self, Record, Target};

/// Marks an error as that of a read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {file} at offset {offset}: {cause}")]
pub struct Unreadable {
    file: FileId,
    offset: u64,
    cause: io::Error,
}

/// A buffered view of part of a file.
pub struct Window {
    id: FileId,
    file: Box<dyn DiskFile>,
    size: u64,
    buffer: BlockBuffer,
    /// The part of the file that `buffer` starts with.
    held: Range<u64>,
    read_ahead: usize,
    /// Takes blocks that cannot be read for zeros. Only a repair may: the error might pass.
    pub forgiving: bool,
}

impl Window {
    pub fn open(disk: &dyn Disk, id: FileId, read_ahead: usize) -> io::Result<Self> {
        let (file, buffer) = (disk.open(&id.name())?, BlockBuffer::default());
        Ok(Self { id, size: file.size()?, file, buffer, held: 0..0, read_ahead, forgiving: false })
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
            self.fill(
                offset - offset % BLOCK as u64
                    ..end.max(offset + self.read_ahead as u64).min(self.size),
            )?;
        }
        let within = |position: u64| (position.min(self.held.end) - self.held.start) as usize;
        Ok(&self.buffer[within(offset)..within(end)])
    }

    fn fill(&mut self, Range { start, end }: Range<u64>) -> io::Result<()> {
        self.held = 0..0;
        self.buffer.resize(((end - start) as usize).next_multiple_of(BLOCK));
        self.held = match self.file.read_at(&mut self.buffer, start) {
            Ok(len) => start..start + len as u64,
            Err(_) if self.forgiving => {
                for (block, offset) in self.buffer.chunks_mut(BLOCK).zip((start..).step_by(BLOCK)) {
                    if self.file.read_at(block, offset).is_err() {
                        block.fill(0);
                    }
                }
                start..end
            }
            Err(cause) => {
                return Err(io::Error::other(Unreadable { file: self.id, offset: start, cause }));
            }
        };
        Ok(())
    }

    /// The record at `offset`, if it is intact and no longer than `len`.
    pub fn record(&mut self, offset: u64, len: usize) -> io::Result<Option<Record<'_>>> {
        let id = self.id;
        Ok(Record::parse(self.bytes(offset, len)?, id, offset))
    }

    /// Visits every intact record in `range`, with its offset. After damage it searches for the
    /// next one byte by byte.
    pub fn scan(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, Record<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut offset, end) = (range.start, range.end.min(self.size));
        while offset < end {
            let header = self.bytes(offset, record::HEADER_LEN)?;
            let claimed = record::claimed_len(header).filter(|_| record::is_plausible(header));
            if let Some(len) = claimed.filter(|&len| offset + len as u64 <= end)
                && let Some(record) = self.record(offset, len)?
            {
                visit(offset, record)?;
                offset += len as u64;
            } else {
                offset += 1;
            }
        }
        Ok(())
    }

    /// The run that a link points to, unless it is damaged.
    pub fn linked_run(&mut self, target: Target) -> io::Result<Option<&[u8]>> {
        Ok(match self.record(target.offset, target.len as usize)? {
            Some(Record::Messages(_, record::Payload::Run(run))) => Some(run),
            _ => None,
        })
    }
}
