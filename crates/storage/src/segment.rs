//! Writes one segment, front to back. A finished segment never changes.

use std::io;

use crate::block_buffer::{BLOCK, BlockBuffer};
use crate::disk::{Disk, DiskFile};
use crate::space::Claim;
use crate::{FileId, Space, record};

const WRITE_LEN: usize = 512 << 10;

pub struct SegmentWriter<'a> {
    pub id: FileId,
    space: &'a Space,
    file: Box<dyn DiskFile>,
    buffer: BlockBuffer,
    written: u64,
}

impl<'a> SegmentWriter<'a> {
    pub fn create(disk: &dyn Disk, space: &'a Space, id: FileId) -> io::Result<Self> {
        let file = space.with_room(Claim::Half, || disk.create(&id.name()))?;
        Ok(Self { id, space, file, buffer: BlockBuffer::default(), written: 0 })
    }

    /// Appends the `len` bytes of records that `write` produces, and returns their offset.
    pub fn append(&mut self, len: usize, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<u64> {
        let start = self.buffer.len();
        write(self.buffer.room_for(len));
        let offset = self.written + start as u64;
        record::seal(&mut self.buffer[start..], self.id, offset);
        if self.buffer.len() >= WRITE_LEN {
            self.write_blocks()?;
        }
        Ok(offset)
    }

    fn write_blocks(&mut self) -> io::Result<()> {
        let blocks = &self.buffer[..self.buffer.len() - self.buffer.len() % BLOCK];
        self.space.with_room(Claim::Half, || self.file.write_at(blocks, self.written))?;
        self.written += blocks.len() as u64;
        self.buffer.remove_front(blocks.len());
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        let padding = record::padding(self.buffer.len());
        self.append(padding.len(), |out| padding.write(out))?;
        self.write_blocks()?;
        self.file.sync()
    }
}
