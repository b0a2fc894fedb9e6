//! The runs that a queue has in memory.

use std::collections::BTreeMap;
use std::ops::Range;

use leveret_message::{Messages, Run};
use leveret_storage::Parcel;

/// The memory that holding a run takes beyond its bytes.
pub const CHUNK_OVERHEAD: u64 = 192;

#[derive(Debug)]
pub(crate) struct Chunk {
    pub parcel: Parcel,
    /// The run's arrival, for as long as this is its only copy.
    pub unwritten: Option<u64>,
    /// Before this, none of its messages needs to be checked for expiry.
    pub fresh_until: u64,
    /// A message's index and offset, so that taking them one by one does not walk the run again.
    cursor: (u32, usize),
}

impl Chunk {
    /// The messages at `indexes` in the run.
    pub fn part(&mut self, indexes: Range<u32>) -> Run {
        let run = &self.parcel.run;
        let (index, offset) = if self.cursor.0 <= indexes.start { self.cursor } else { (0, 0) };
        let mut messages = Messages::new(&run.bytes()[offset..]);
        let start = offset + messages.take_bytes((indexes.start - index) as usize).len();
        let end = match indexes.end == run.count() {
            true => run.bytes().len(),
            false => start + messages.take_bytes(indexes.len()).len(),
        };
        self.cursor = (indexes.end, end);
        Run::from_stored(run.bytes().slice(start..end), indexes.len() as u32)
    }

    fn seqs(&self, first: u64) -> Range<u64> {
        first..first + u64::from(self.parcel.run.count())
    }
}

pub(crate) fn weight(run: &Run) -> u64 {
    run.bytes().len() as u64 + CHUNK_OVERHEAD
}

#[derive(Debug, Default)]
pub(crate) struct Cache {
    /// By first sequence number; they never overlap.
    chunks: BTreeMap<u64, Chunk>,
    bytes: u64,
}

impl Cache {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &Chunk)> {
        self.chunks.iter().map(|(&first, chunk)| (first, chunk))
    }

    pub fn insert(&mut self, first: u64, parcel: Parcel, unwritten: Option<u64>, fresh_until: u64) {
        self.bytes += weight(&parcel.run);
        self.chunks.insert(first, Chunk { parcel, unwritten, fresh_until, cursor: (0, 0) });
    }

    pub fn remove(&mut self, first: u64) -> Option<Chunk> {
        self.chunks.remove(&first).inspect(|chunk| self.bytes -= weight(&chunk.parcel.run))
    }

    /// The chunk that holds `seq`, and all that it holds.
    pub fn find(&mut self, seq: u64) -> Option<(Range<u64>, &mut Chunk)> {
        let (&first, chunk) = self.chunks.range_mut(..=seq).next_back()?;
        Some((chunk.seqs(first), chunk)).filter(|(seqs, _)| seq < seqs.end)
    }

    pub fn holds(&mut self, seq: u64) -> bool {
        self.find(seq).is_some()
    }

    /// Drops the chunks that overlap `range`, unless `keep` wants them.
    pub fn retain_in(&mut self, range: Range<u64>, keep: impl Fn(Range<u64>) -> bool) {
        if self.chunks.is_empty() {
            return;
        }
        let from = self.find(range.start).map_or(range.start, |(seqs, _)| seqs.start);
        let dropped =
            self.chunks.extract_if(from..range.end, |&first, chunk| !keep(chunk.seqs(first)));
        self.bytes -= dropped.map(|(_, chunk)| weight(&chunk.parcel.run)).sum::<u64>();
    }

    pub fn drop_written(&mut self) {
        self.chunks.retain(|_, chunk| chunk.unwritten.is_some());
        self.bytes = self.chunks.values().map(|chunk| weight(&chunk.parcel.run)).sum();
    }
}
