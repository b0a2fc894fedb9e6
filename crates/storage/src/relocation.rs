//! Copies the live messages of some files into new segments, grouped by queue.
//!
//! A queue with much to move gets a segment of its own, which is freed as the queue drains. All
//! other queues share one, as do runs that went to several queues: a job costs a few syncs and one
//! copy of each body, however many queues there are.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::io;

use leveret_message::Messages;

use crate::disk::Disk;
use crate::loader::LINK_READ_AHEAD;
use crate::record::{Enqueued, Payload, Record, Target};
use crate::segment::SegmentWriter;
use crate::window::Window;
use crate::{FileId, QueueId, Shelf, ShelfId, Sizes, Space, Span, usage};

/// Owns the shared runs in a segment, which only links reach.
const NOBODY: ShelfId = ShelfId { queue: QueueId(0), persistent: false };
const READ_AHEAD: usize = 512 << 10;

/// Where messages have moved. The sources stay until a checkpoint finds them unused.
#[derive(Debug)]
pub struct Relocation {
    /// In order.
    pub sources: Vec<FileId>,
    pub moved: Vec<(ShelfId, Vec<Span>)>,
}

#[derive(Debug, thiserror::Error)]
pub enum RelocationError {
    #[error("{0} is damaged")]
    Damaged(FileId),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// One shelf's part in a job.
struct Mover<'a> {
    shelf: &'a Shelf,
    live_bytes: u64,
    page: Option<Page>,
    moved: Vec<Span>,
}

/// Records that will be written side by side, as one span.
struct Page {
    records: Vec<u8>,
    span: Span,
    has_links: bool,
}

pub struct Job<'a> {
    disk: &'a dyn Disk,
    space: &'a Space,
    sizes: Sizes,
    next_segment: &'a mut u64,
    movers: BTreeMap<ShelfId, Mover<'a>>,
    /// By owner; the shared segment belongs to [`NOBODY`].
    outputs: BTreeMap<ShelfId, SegmentWriter<'a>>,
    /// For the current source: the new place of each shared run, by its old offset.
    shared_runs: BTreeMap<u64, Target>,
    paged_bytes: usize,
}

impl<'a> Job<'a> {
    pub fn new(
        disk: &'a dyn Disk,
        space: &'a Space,
        sizes: Sizes,
        next_segment: &'a mut u64,
    ) -> Self {
        let (movers, outputs, shared_runs) = Default::default();
        Self { disk, space, sizes, next_segment, movers, outputs, shared_runs, paged_bytes: 0 }
    }

    /// `sources` are in order. The new segments are durable when this returns; after an error,
    /// the next checkpoint removes them.
    pub fn run(
        mut self,
        sources: Vec<FileId>,
        shelves: impl Iterator<Item = (ShelfId, &'a Shelf)>,
    ) -> Result<Relocation, RelocationError> {
        let mut spans = BTreeMap::<FileId, Vec<(&Shelf, &Span)>>::new();
        for (id, shelf) in shelves {
            for span in shelf.spans().filter(|span| sources.binary_search(&span.file).is_ok()) {
                spans.entry(span.file).or_default().push((shelf, span));
                let mover = Mover { shelf, live_bytes: 0, page: None, moved: Vec::new() };
                self.movers.entry(id).or_insert(mover).live_bytes += usage::live_bytes(shelf, span);
            }
        }
        // Segments hold older messages than log files do.
        let (logs, segments): (Vec<_>, _) =
            spans.into_iter().partition(|(file, _)| matches!(file, FileId::Log(_)));
        for (file, spans) in segments.into_iter().chain(logs) {
            self.copy_file(file, spans)?;
        }
        self.write_all_pages()?;
        self.outputs.into_values().try_for_each(SegmentWriter::finish)?;
        self.disk.sync_directory()?;
        let moved = self.movers.into_iter().map(|(id, mover)| (id, mover.moved)).collect();
        Ok(Relocation { sources, moved })
    }

    fn copy_file(
        &mut self,
        file: FileId,
        mut spans: Vec<(&Shelf, &Span)>,
    ) -> Result<(), RelocationError> {
        spans.sort_by_key(|(_, span)| span.offset);
        let mut window = Window::new(self.disk.open(&file.name())?, READ_AHEAD)?;
        let mut linked = Window::new(self.disk.open(&file.name())?, LINK_READ_AHEAD)?;
        self.shared_runs.clear();
        let (mut scanned_to, mut expected, mut copied) = (0, 0, 0);
        for (shelf, span) in spans {
            expected += shelf.live().count_in(span.seqs.clone());
            window.scan(span.offset.max(scanned_to)..span.extent().end, |offset, record| {
                if let Record::Messages(of, payload) = record {
                    copied += self.copy_record(file, offset, of, payload, &mut linked)?;
                }
                Ok(true)
            })?;
            scanned_to = scanned_to.max(span.extent().end);
        }
        if copied == expected { Ok(()) } else { Err(RelocationError::Damaged(file)) }
    }

    /// Returns how many live messages were copied.
    fn copy_record(
        &mut self,
        file: FileId,
        offset: u64,
        of: Enqueued,
        payload: Payload<'_>,
        linked: &mut Window,
    ) -> io::Result<u64> {
        let Some(shelf) = self.movers.get(&of.shelf).map(|mover| mover.shelf) else { return Ok(0) };
        let home = shelf.live().first_in(of.seqs()).and_then(|seq| shelf.span_of(seq));
        if !home.is_some_and(|span| span.file == file && span.extent().contains(&offset)) {
            return Ok(0);
        }
        let live_count = shelf.live().count_in(of.seqs());
        let origin = if let Payload::Link(target) = payload { target.offset } else { offset };
        // Sharing pays only while most of the run is wanted.
        let share = of.shared && live_count * 2 > u64::from(of.count);
        if let Some(&target) = self.shared_runs.get(&origin).filter(|_| share) {
            return self.add(of, Payload::Link(target)).map(|()| live_count);
        }
        let run = match payload {
            Payload::Run(run) => Some(run),
            Payload::Link(target) => linked.linked_run(target)?,
        };
        let Some(run) = run else { return Ok(0) };
        if share {
            let record = Record::Messages(Enqueued { shelf: NOBODY, ..of }, Payload::Run(run));
            let offset = self.output(NOBODY)?.append(record.len(), |out| record.write(out))?;
            let target = Target { offset, len: record.len() as u32 };
            self.shared_runs.insert(origin, target);
            return self.add(of, Payload::Link(target)).map(|()| live_count);
        }
        let (mut messages, mut next) = (Messages::new(run), of.first);
        while let Some(stretch) = shelf.live().first_stretch_in(next..of.seqs().end) {
            messages.take_bytes((stretch.start - next) as usize);
            let count = (stretch.end - stretch.start) as u32;
            let part = Enqueued { first: stretch.start, count, shared: false, ..of };
            self.add(part, Payload::Run(messages.take_bytes(count as usize)))?;
            next = stretch.end;
        }
        Ok(live_count)
    }

    fn add(&mut self, of: Enqueued, payload: Payload<'_>) -> io::Result<()> {
        let Some(mover) = self.movers.get_mut(&of.shelf) else { return Ok(()) };
        let at = |offset: usize| Span::of_record(FileId::Segment(0), offset as u64, of, payload);
        let full = mover.page.take_if(|page| {
            !page.span.absorb(&at(page.records.len()), mover.shelf.live(), self.sizes)
        });
        let page = mover.page.get_or_insert_with(|| Page {
            records: Vec::new(),
            span: at(0),
            has_links: false,
        });
        let record = Record::Messages(of, payload);
        record.write(&mut page.records);
        page.has_links |= matches!(payload, Payload::Link(_));
        self.paged_bytes += record.len();
        if let Some(full) = full {
            self.write_page(of.shelf, full)?;
        }
        if self.paged_bytes as u64 >= self.sizes.log_file {
            self.write_all_pages()?;
        }
        Ok(())
    }

    fn write_all_pages(&mut self) -> io::Result<()> {
        let pages =
            self.movers.iter_mut().filter_map(|(&id, mover)| Some((id, mover.page.take()?)));
        pages.collect::<Vec<_>>().into_iter().try_for_each(|(id, page)| self.write_page(id, page))
    }

    fn write_page(
        &mut self,
        id: ShelfId,
        Page { records, span, has_links }: Page,
    ) -> io::Result<()> {
        let large =
            self.movers.get(&id).is_some_and(|mover| mover.live_bytes >= self.sizes.log_file / 4);
        let output = self.output(if large && !has_links { id } else { NOBODY })?;
        let offset = output.append(records.len(), |out| out.extend_from_slice(&records))?;
        let span = Span { file: output.id, offset, ..span };
        self.movers.entry(id).and_modify(|mover| mover.moved.push(span));
        self.paged_bytes -= records.len();
        Ok(())
    }

    fn output(&mut self, owner: ShelfId) -> io::Result<&mut SegmentWriter<'a>> {
        Ok(match self.outputs.entry(owner) {
            Entry::Occupied(output) => output.into_mut(),
            Entry::Vacant(vacant) => {
                let id = FileId::Segment(*self.next_segment);
                *self.next_segment += 1;
                vacant.insert(SegmentWriter::create(self.disk, self.space, id)?)
            }
        })
    }
}
