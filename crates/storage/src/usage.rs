//! How well each file is used, and so which are worth rewriting.

use std::collections::BTreeMap;

use crate::block_buffer::BLOCK;
use crate::{FileId, Shelf, Sizes, Span};

/// Small segments are merged once there are this many.
const SMALL_SEGMENTS: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    spans: u64,
    /// What it takes to read every span.
    read_bytes: u64,
    /// What the spans' own records take. A shared run counts once for each queue, so a file that
    /// looks sparse gets smaller even if every queue is given its own copy.
    own_bytes: u64,
    pub live_bytes: u64,
}

/// An estimate that takes all messages of a span to be equally long.
pub fn live_bytes(shelf: &Shelf, span: &Span) -> u64 {
    u64::from(span.bytes) * shelf.live().count_in(span.seqs.clone()) / u64::from(span.count.max(1))
}

/// The files that any span points into.
pub fn measure<'a>(shelves: impl Iterator<Item = &'a Shelf>) -> BTreeMap<FileId, Usage> {
    let mut files = BTreeMap::<_, Usage>::new();
    for shelf in shelves {
        for span in shelf.spans() {
            let usage = files.entry(span.file).or_default();
            usage.spans += 1;
            usage.read_bytes += u64::from(span.len);
            usage.own_bytes += u64::from(span.bytes);
            usage.live_bytes += live_bytes(shelf, span);
        }
    }
    files
}

/// Picks from `(file, its length, its usage)` those that are mostly dead, log files in which queues
/// are finely interleaved, and segments that are too many and too small. Any other log file serves
/// as a segment just as it is, so a backlog is written once.
pub fn worth_rewriting(files: &[(FileId, u64, Usage)], sizes: Sizes) -> Vec<FileId> {
    let small = |file, len| matches!(file, FileId::Segment(_)) && len < sizes.log_file / 16;
    let merge_small =
        files.iter().filter(|(file, len, _)| small(*file, *len)).count() >= SMALL_SEGMENTS;
    let worthwhile = |&&(file, len, usage): &&(FileId, u64, Usage)| {
        let sparse = (usage.live_bytes + BLOCK as u64) * 2 < len;
        let interleaved = matches!(file, FileId::Log(_))
            && (usage.read_bytes > usage.own_bytes * 4
                || usage.own_bytes < usage.spans * u64::from(sizes.span / 8));
        sparse || interleaved || merge_small && small(file, len)
    };
    files.iter().filter(worthwhile).map(|(file, ..)| *file).collect()
}
