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
use crate::segment::{Page, SegmentWriter};
use crate::window::{Unreadable, Window};
use crate::{FileId, QueueId, Shelf, ShelfId, Sizes, Space, Span, usage};

/// Owns the shared runs in a segment, which only links reach.
const NOBODY: ShelfId = ShelfId { queue: QueueId(0), lane: 0, persistent: false };
const READ_AHEAD: usize = 256 << 10;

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
    cursor: usize,
    page: Option<Page>,
    moved: Vec<Span>,
}

/// A file that is being read.
struct Source {
    records: Window,
    origin: Origin,
}

struct Origin {
    file: FileId,
    linked: Window,
    /// By old offset.
    shared_runs: BTreeMap<u64, SharedRun>,
}

/// Queues copy their live parts of a shared run until that would cost half of it; from then on it
/// is written whole, and linked to. So neither few survivors nor many queues cost much.
#[derive(Default)]
struct SharedRun {
    copied_messages: u64,
    written: Option<(FileId, Target)>,
}

impl Source {
    fn open(disk: &dyn Disk, file: FileId) -> io::Result<Self> {
        let open = |read_ahead| Window::open(disk, file, read_ahead);
        let origin = Origin { file, linked: open(LINK_READ_AHEAD)?, shared_runs: BTreeMap::new() };
        Ok(Self { records: open(READ_AHEAD)?, origin })
    }
}

pub struct Job<'a> {
    disk: &'a dyn Disk,
    space: &'a Space,
    sizes: Sizes,
    next_segment: &'a mut u64,
    movers: BTreeMap<ShelfId, Mover<'a>>,
    /// By owner; the shared segment belongs to [`NOBODY`].
    outputs: BTreeMap<ShelfId, SegmentWriter<'a>>,
    paged_bytes: usize,
    /// The length of the shared runs that were written.
    shared_bytes: u64,
}

impl<'a> Job<'a> {
    pub fn new(
        disk: &'a dyn Disk,
        space: &'a Space,
        sizes: Sizes,
        next_segment: &'a mut u64,
    ) -> Self {
        let (movers, outputs) = Default::default();
        Self { disk, space, sizes, next_segment, movers, outputs, paged_bytes: 0, shared_bytes: 0 }
    }

    /// `sources` are in order. The new segments are durable when this returns.
    pub fn run(
        mut self,
        sources: Vec<FileId>,
        shelves: impl Iterator<Item = (ShelfId, &'a Shelf)>,
    ) -> Result<Relocation, RelocationError> {
        let (mut in_segments, mut in_logs) = (Vec::new(), BTreeMap::<FileId, Vec<_>>::new());
        for (id, shelf) in shelves {
            for span in shelf.spans().filter(|span| sources.binary_search(&span.file).is_ok()) {
                match span.file {
                    FileId::Segment(_) => in_segments.push((id, shelf, span)),
                    FileId::Log(_) => in_logs.entry(span.file).or_default().push((shelf, span)),
                }
                let mover =
                    Mover { shelf, live_bytes: 0, cursor: 0, page: None, moved: Vec::new() };
                self.movers.entry(id).or_insert(mover).live_bytes += usage::live_bytes(shelf, span);
            }
        }
        self.copy_segments(in_segments)?;
        for (file, mut spans) in in_logs {
            spans.sort_by_key(|(_, span)| span.offset);
            self.copy_spans(&mut Source::open(self.disk, file)?, &spans)?;
        }
        self.write_all_pages()?;
        self.outputs.into_values().try_for_each(SegmentWriter::finish)?;
        self.disk.sync_directory()?;
        let mut moved =
            Vec::from_iter(self.movers.into_iter().map(|(id, mover)| (id, mover.moved)));
        share_out(self.shared_bytes, moved.iter_mut().flat_map(|(_, spans)| spans).collect());
        Ok(Relocation { sources, moved })
    }

    /// Segments are in order of queue, so they are read side by side, one queue at a time, and a
    /// queue's short spans join into long ones.
    fn copy_segments(
        &mut self,
        mut spans: Vec<(ShelfId, &Shelf, &Span)>,
    ) -> Result<(), RelocationError> {
        spans.sort_by_key(|&(id, ..)| id);
        let mut sources = BTreeMap::new();
        for of_shelf in spans.chunk_by(|earlier, later| earlier.0 == later.0) {
            for &(_, shelf, span) in of_shelf {
                let source = match sources.entry(span.file) {
                    Entry::Occupied(source) => source.into_mut(),
                    Entry::Vacant(vacant) => vacant.insert(Source::open(self.disk, span.file)?),
                };
                self.copy_spans(source, &[(shelf, span)])?;
            }
            self.write_open_page(of_shelf[0].0)?;
        }
        Ok(())
    }

    /// `spans` are in order of offset, and include every span that overlaps them.
    fn copy_spans(
        &mut self,
        source: &mut Source,
        spans: &[(&Shelf, &Span)],
    ) -> Result<(), RelocationError> {
        let (mut scanned_to, mut expected, mut copied) = (0, 0, 0);
        for (shelf, span) in spans {
            expected += shelf.live().count_in(span.seqs.clone());
            let scanned = source.records.scan(
                span.offset.max(scanned_to)..span.extent().end,
                |offset, record| {
                    if let Record::Messages(of, payload) = record {
                        copied += self.copy_record(&mut source.origin, offset, of, payload)?;
                    }
                    Ok(())
                },
            );
            match scanned {
                Err(error) if error.get_ref().is_some_and(|cause| cause.is::<Unreadable>()) => {
                    break;
                }
                scanned => scanned?,
            }
            scanned_to = scanned_to.max(span.extent().end);
        }
        if copied == expected { Ok(()) } else { Err(RelocationError::Damaged(source.origin.file)) }
    }

    /// Returns how many live messages were copied.
    fn copy_record(
        &mut self,
        from: &mut Origin,
        offset: u64,
        of: Enqueued,
        payload: Payload<'_>,
    ) -> io::Result<u64> {
        let Some(&mut Mover { shelf, ref mut cursor, .. }) = self.movers.get_mut(&of.shelf) else {
            return Ok(0);
        };
        let home = shelf.live().first_in(of.seqs()).and_then(|seq| shelf.span_near(seq, cursor));
        if !home.is_some_and(|span| span.file == from.file && span.extent().contains(&offset)) {
            return Ok(0);
        }
        let live_count = shelf.live().count_in(of.seqs());
        let origin = if let Payload::Link(target) = payload { target.offset } else { offset };
        let mut shared = of.shared.then(|| from.shared_runs.entry(origin).or_default());
        let current = self.outputs.get(&NOBODY).map(SegmentWriter::id);
        if let Some((file, target)) = shared.as_ref().and_then(|shared| shared.written)
            && Some(file) == current
        {
            return self.add(of, Payload::Link(target), live_count).map(|()| live_count);
        }
        let run = match payload {
            Payload::Run(run) => Some(run),
            Payload::Link(target) => from.linked.linked_run(target)?,
        };
        let Some(run) = run else { return Ok(0) };
        shared.iter_mut().for_each(|shared| shared.copied_messages += live_count);
        if let Some(shared) =
            shared.filter(|shared| shared.copied_messages * 2 > u64::from(of.count))
        {
            let record = Record::Messages(Enqueued { shelf: NOBODY, ..of }, Payload::Run(run));
            let output = self.output(NOBODY)?;
            let offset = output.append_record(record)?;
            let target = Target { offset, len: record.len() as u32 };
            shared.written = Some((output.id(), target));
            self.shared_bytes += u64::from(target.len);
            return self.add(of, Payload::Link(target), live_count).map(|()| live_count);
        }
        let (mut messages, mut next) = (Messages::new(run), of.first);
        while let Some(stretch) = shelf.live().first_stretch_in(next..of.seqs().end) {
            messages.take_bytes((stretch.start - next) as usize);
            let count = (stretch.end - stretch.start) as u32;
            let part = Enqueued { first: stretch.start, count, shared: false, ..of };
            self.add(part, Payload::Run(messages.take_bytes(count as usize)), count.into())?;
            next = stretch.end;
        }
        Ok(live_count)
    }

    fn add(&mut self, of: Enqueued, payload: Payload<'_>, live_count: u64) -> io::Result<()> {
        let Some(mover) = self.movers.get_mut(&of.shelf) else { return Ok(()) };
        let before = mover.page.as_ref().map_or(0, Page::len);
        let added = mover
            .page
            .as_mut()
            .is_some_and(|page| page.add(of, payload, live_count, mover.shelf.live(), self.sizes));
        let full =
            if added { None } else { mover.page.replace(Page::new(of, payload, live_count)) };
        self.paged_bytes +=
            mover.page.as_ref().map_or(0, Page::len) - if added { before } else { 0 };
        if let Some(full) = full {
            self.write_page(of.shelf, full)?;
        }
        if self.paged_bytes as u64 >= self.sizes.log_file {
            self.write_all_pages()?;
        }
        Ok(())
    }

    /// Also ends the shared segment, so that each is in order of queue and a merge reads it straight
    /// through.
    fn write_all_pages(&mut self) -> io::Result<()> {
        let ids = Vec::from_iter(self.movers.keys().copied());
        ids.into_iter().try_for_each(|id| self.write_open_page(id))?;
        self.outputs.remove(&NOBODY).map_or(Ok(()), SegmentWriter::finish)
    }

    fn write_open_page(&mut self, id: ShelfId) -> io::Result<()> {
        let page = self.movers.get_mut(&id).and_then(|mover| mover.page.take());
        page.map_or(Ok(()), |page| self.write_page(id, page))
    }

    fn write_page(&mut self, id: ShelfId, page: Page) -> io::Result<()> {
        self.paged_bytes -= page.len();
        let large =
            self.movers.get(&id).is_some_and(|mover| mover.live_bytes >= self.sizes.log_file / 4);
        let span =
            self.output(if large && !page.has_links() { id } else { NOBODY })?.append_page(page)?;
        self.movers.entry(id).and_modify(|mover| mover.moved.push(span));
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

/// Adds the weight of the shared runs to the spans, in proportion to how much each links to.
fn share_out(shared_bytes: u64, spans: Vec<&mut Span>) {
    let linked = |span: &Span| u64::from(span.bytes - span.len);
    let all_linked = spans.iter().map(|span| linked(span)).sum::<u64>().max(1);
    spans
        .into_iter()
        .for_each(|span| span.weight += (linked(span) * shared_bytes).div_ceil(all_linked) as u32);
}
