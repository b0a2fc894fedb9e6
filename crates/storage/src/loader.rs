//! Brings a span's messages back into memory.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use leveret_message::Run;

use crate::block_buffer::{BLOCK, BlockBuffer};
use crate::disk::Disk;
use crate::record::{JOINED_RUN, Payload, Record};
use crate::window::Window;
use crate::{FileId, ShelfId, Span};

/// Linked runs tend to follow each other, so one read serves many links.
pub(crate) const LINK_READ_AHEAD: usize = 64 << 10;

/// Runs, each with the sequence number of its first message.
pub type Loaded = Vec<(u64, Run)>;

#[derive(Clone)]
pub struct Loader {
    pub(crate) disk: Arc<dyn Disk>,
}

impl Loader {
    /// Blocks on I/O. Damaged records are left out, and so is everything if the file has gone;
    /// the caller knows whether it still needed them. An error may pass.
    pub fn load(&self, shelf: ShelfId, span: &Span) -> io::Result<Loaded> {
        match self.read(shelf, span) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Loaded::new()),
            result => result,
        }
    }

    fn read(&self, shelf: ShelfId, span: &Span) -> io::Result<Loaded> {
        let open = |read_ahead| Window::open(&*self.disk, span.file, read_ahead);
        let (mut runs, mut linked) = (Vec::<(Range<u64>, Vec<u8>)>::new(), None);
        open(span.len as usize)?.scan(span.extent(), |_, record| {
            let Record::Messages(of, payload) = record else { return Ok(()) };
            if of.shelf != shelf || of.first >= span.seqs.end || of.seqs().end <= span.seqs.start {
                return Ok(());
            }
            let run = match (payload, &mut linked) {
                (Payload::Run(run), _) => Some(run),
                (Payload::Link(target), Some(window)) => Window::linked_run(window, target)?,
                (Payload::Link(target), none) => {
                    none.insert(open(LINK_READ_AHEAD)?).linked_run(target)?
                }
            };
            // A copy, so that one waiting message does not pin the whole read.
            match (run, runs.last_mut()) {
                (Some(run), Some((seqs, bytes)))
                    if seqs.end == of.first && bytes.len() + run.len() <= JOINED_RUN =>
                {
                    seqs.end = of.seqs().end;
                    bytes.extend_from_slice(run);
                }
                (run, _) => runs.extend(run.map(|run| (of.seqs(), run.to_vec()))),
            }
            Ok(())
        })?;
        let finish = |(seqs, bytes): (Range<u64>, Vec<u8>)| {
            (
                seqs.start,
                Run::from_stored(
                    Bytes::from(bytes.into_boxed_slice()),
                    (seqs.end - seqs.start) as u32,
                ),
            )
        };
        Ok(runs.into_iter().map(finish).collect())
    }

    /// Copies a damaged span to a file of its own, whose name it returns.
    pub fn set_aside(&self, span: &Span) -> io::Result<String> {
        set_aside(&*self.disk, span.file, span.extent())
    }
}

pub(crate) fn set_aside(disk: &dyn Disk, file: FileId, range: Range<u64>) -> io::Result<String> {
    let name = format!("damaged-{file}-{}", range.start);
    let mut window = Window::open(disk, file, 0)?;
    window.forgiving = true;
    let bytes = window.bytes(range.start, (range.end - range.start) as usize)?;
    let mut copy = BlockBuffer::default();
    copy.resize(bytes.len().next_multiple_of(BLOCK));
    copy[..bytes.len()].copy_from_slice(bytes);
    let mut out = disk.create(&name)?;
    out.write_at(&copy, 0)?;
    out.sync()?;
    disk.sync_directory().map(|()| name)
}
