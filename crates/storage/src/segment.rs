//! Writes one segment, front to back. A finished segment never changes.

use std::io;

use crate::block_buffer::{BLOCK, BlockBuffer};
use crate::disk::{Disk, DiskFile};
use crate::record::{self, Enqueued, JOINED_RUN, Payload, Record};
use crate::space::Claim;
use crate::{FileId, SeqSet, Sizes, Space, Span};

const WRITE_LEN: usize = 512 << 10;

/// One shelf's records that will be written side by side, as one span.
pub struct Page {
    records: Vec<u8>,
    /// Its place is not known yet.
    span: Span,
    /// Where the last record starts, if the next messages may be added to it.
    open_run: Option<usize>,
}

impl Page {
    /// `live_count` is how many of the messages are live.
    pub fn new(of: Enqueued, payload: Payload<'_>, live_count: u64) -> Self {
        let mut page =
            Self { records: Vec::new(), span: span_at(0, of, payload, live_count), open_run: None };
        page.push(of, payload);
        page
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn has_links(&self) -> bool {
        self.span.bytes > self.span.len
    }

    /// Returns false if the messages need another page.
    pub fn add(
        &mut self,
        of: Enqueued,
        payload: Payload<'_>,
        live_count: u64,
        live: &SeqSet,
        sizes: Sizes,
    ) -> bool {
        let span = span_at(self.len(), of, payload, live_count);
        match (self.open_run, payload) {
            (Some(start), Payload::Run(run))
                if self.span.seqs.end == of.first
                    && self.len() - start + run.len() <= JOINED_RUN =>
            {
                let len = run.len() as u32;
                let fits =
                    self.span.absorb(&Span { len, bytes: len, weight: len, ..span }, live, sizes);
                fits.then(|| record::extend_run(&mut self.records, start, run, of.count))
            }
            _ => self.span.absorb(&span, live, sizes).then(|| self.push(of, payload)),
        }
        .is_some()
    }

    fn push(&mut self, of: Enqueued, payload: Payload<'_>) {
        self.open_run = matches!(payload, Payload::Run(_)).then_some(self.len());
        Record::Messages(of, payload).write(&mut self.records);
    }
}

fn span_at(offset: usize, of: Enqueued, payload: Payload<'_>, live_count: u64) -> Span {
    Span {
        count: live_count as u32,
        ..Span::of_record(FileId::Segment(0), offset as u64, of, payload)
    }
}

pub struct SegmentWriter<'a> {
    id: FileId,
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

    pub fn id(&self) -> FileId {
        self.id
    }

    pub fn append_page(&mut self, Page { records, span, .. }: Page) -> io::Result<Span> {
        let offset = self.append(records.len(), |out| out.extend_from_slice(&records))?;
        Ok(Span { file: self.id, offset, ..span })
    }

    /// Returns the record's offset.
    pub fn append_record(&mut self, record: Record<'_>) -> io::Result<u64> {
        self.append(record.len(), |out| record.write(out))
    }

    /// Appends the `len` bytes of records that `write` produces, and returns their offset.
    fn append(&mut self, len: usize, write: impl FnOnce(&mut Vec<u8>)) -> io::Result<u64> {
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
        self.append_record(record::padding(self.buffer.len()))?;
        self.write_blocks()?;
        self.file.sync()
    }
}
