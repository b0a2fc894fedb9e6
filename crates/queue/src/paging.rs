//! Which messages are in memory and which only on disk, and the moves between the two.

use std::ops::Range;

use leveret_message::Run;
use leveret_storage::{FileId, Loaded, Log, Parcel, ShelfId, Span, Ticket, Word};

use crate::{Outlet, Queue, cache};

#[derive(Clone, Debug)]
pub struct LoadRequest {
    pub shelf: ShelfId,
    pub span: Span,
}

#[derive(Debug, Default)]
pub(crate) struct Paging {
    loading: bool,
    /// What the last load brought. Once a quarter of it is delivered, the next span is read.
    last_loaded: Option<Range<u64>>,
}

impl<O: Outlet> Queue<O> {
    /// Judges the backlog's size by the newcomer, so that nothing has to be kept per message.
    pub(crate) fn has_room_for(&self, run: &Run, persistent: bool) -> bool {
        let window = match (self.consumers.len() > 0, persistent) {
            (true, false) => self.windows.consumed,
            (true, true) => self.windows.consumed / 3,
            (false, false) => self.windows.idle,
            (false, true) => self.windows.idle / 64,
        };
        let each = cache::weight(run) / u64::from(run.count().max(1));
        self.ready.len().saturating_mul(each) < window && self.cache.bytes() < window * 2
    }

    pub(crate) fn write(
        &mut self,
        first: u64,
        parcel: &Parcel,
        persistent: bool,
        log: &Log,
    ) -> Ticket {
        let (span, ticket) = log.append_messages(self.shelf_id(persistent), first, parcel);
        self.shelves[usize::from(persistent)].place(span, log.sizes());
        ticket
    }

    pub(crate) fn request_load(&mut self, seq: u64) -> Option<LoadRequest> {
        if self.paging.loading {
            return None;
        }
        let persistent = self.shelves[1].live().contains(seq);
        let span = self.shelves[usize::from(persistent)].span_of(seq);
        let span = span.expect("a live message is in memory or in a span").clone();
        self.paging.loading = true;
        Some(LoadRequest { shelf: self.shelf_id(persistent), span })
    }

    pub(crate) fn read_ahead(&mut self) -> Option<LoadRequest> {
        let reached = |loaded: &mut Range<u64>| {
            !self.ready.any_in(0..loaded.start + (loaded.end - loaded.start) / 4)
        };
        let loaded =
            self.paging.last_loaded.take_if(reached).filter(|_| self.consumers.len() > 0)?;
        let next = self.ready.first_in(loaded.end..u64::MAX)?;
        if self.cache.holds(next) { None } else { self.request_load(next) }
    }

    /// Takes in what was read, and returns how many ready messages were missing from it. Those
    /// are discarded, so that the queue can go on.
    pub fn loaded(&mut self, request: &LoadRequest, runs: Loaded, log: &Log) -> u64 {
        self.paging = Paging { loading: false, last_loaded: Some(request.span.seqs.clone()) };
        // Only what the read itself lacks can be lost. What is merely not cached is read again.
        let (mut lost, mut from) = (Vec::new(), request.span.seqs.start);
        for (first, run) in &runs {
            self.find_lost(request, from..*first, &mut lost);
            from = from.max(first + u64::from(run.count()));
        }
        self.find_lost(request, from..request.span.seqs.end, &mut lost);
        for (first, run) in runs {
            let seqs = first..first + u64::from(run.count());
            if self.first_absent(request.shelf, seqs.clone()).is_some() {
                // The same messages may be cached in runs that were cut or joined differently.
                self.cache.retain_in(seqs, |_| false);
                self.cache.insert(first, Parcel { run, shared: None }, None);
            }
        }
        lost.iter().for_each(|&word| _ = self.ready.remove(word));
        self.discard(&lost, log);
        lost.len() as u64
    }

    /// Adds to `lost` the ready messages in `gap` that exist nowhere but in the requested span.
    fn find_lost(&mut self, request: &LoadRequest, mut gap: Range<u64>, lost: &mut Vec<Word>) {
        let place = |span: &Span| (span.file, span.offset);
        while let Some(seq) = self.first_absent(request.shelf, gap.clone()) {
            // Otherwise it moved while the read was under way, and is asked for again.
            let home = self.shelves[usize::from(request.shelf.persistent)].span_of(seq);
            if home.map(place) == Some(place(&request.span)) {
                lost.extend(Word::covering(seq..seq + 1));
            }
            gap.start = seq + 1;
        }
    }

    /// The first ready message of the shelf within `seqs` that is not in memory.
    fn first_absent(&mut self, shelf: ShelfId, mut seqs: Range<u64>) -> Option<u64> {
        let live = self.shelves[usize::from(shelf.persistent)].live();
        loop {
            let mut words = self.ready.words_in(seqs.clone()).map(|word| live.intersect(word));
            let seq = words.find(|word| word.bits != 0)?.bounds().start;
            match self.cache.find(seq) {
                Some((held, _)) => seqs.start = held.end,
                None => return Some(seq),
            }
        }
    }

    pub fn relocate(&mut self, persistent: bool, sources: &[FileId], moved: Vec<Span>) {
        self.shelves[usize::from(persistent)].relocate(sources, moved);
    }

    /// Counts a run that other queues share in full.
    pub fn cached_bytes(&self) -> u64 {
        self.cache.bytes()
    }

    pub fn cached_runs(&self) -> impl Iterator<Item = &Run> {
        self.cache.iter().map(|(_, chunk)| &chunk.parcel.run)
    }

    /// The arrival and first sequence number of each run that is only in memory. Spilling in order
    /// of arrival across queues lets a shared run be written once.
    pub fn unwritten(&self) -> impl Iterator<Item = (u64, u64)> {
        self.cache.iter().filter_map(|(first, chunk)| Some((chunk.unwritten?, first)))
    }

    /// Moves a run that [`Self::unwritten`] named to the log.
    pub fn spill(&mut self, first: u64, log: &Log) {
        if let Some(chunk) = self.cache.remove(first) {
            self.write(first, &chunk.parcel, false, log);
        }
    }

    /// Forgets what can be read back.
    pub fn evict_written(&mut self) {
        self.cache.drop_written();
    }
}
