//! How well each file is used, and so which are worth rewriting.

use std::collections::BTreeMap;

use crate::block_buffer::BLOCK;
use crate::{FileId, Shelf, Sizes, Span};

/// Small segments are merged once there are this many.
const SMALL_SEGMENTS: usize = 8;
/// In log files' worth of live bytes: the most that one job moves, how much must have gathered in
/// segments with short spans before they are merged, and the size from which they are left alone.
const JOB_FILES: u64 = 8;
const MERGE_FILES: u64 = 6;
const MERGED_FILES: u64 = 4;
/// A job has all its source segments open at once.
const JOB_SOURCES: usize = 32;

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    spans: u64,
    /// What it takes to read every span.
    read_bytes: u64,
    /// What that read brings in.
    own_bytes: u64,
    live_bytes: u64,
}

/// An estimate that takes all messages of a span to be equally long.
pub fn live_bytes(shelf: &Shelf, span: &Span) -> u64 {
    u64::from(span.weight) * shelf.live().count_in(span.seqs.clone()) / u64::from(span.count.max(1))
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

#[derive(Clone, Copy, Debug)]
pub struct Candidate {
    pub file: FileId,
    live_bytes: u64,
    /// It is full of a backlog whose spans take memory, so there is nothing to wait for.
    pub urgent: bool,
}

/// Picks from `(file, its length, its usage)` those that are mostly dead, those in which queues are
/// finely interleaved, and segments that are too many and too small. Any other log file serves as
/// a segment just as it is, so a backlog is written once.
pub fn worth_rewriting(files: &[(FileId, u64, Usage)], sizes: Sizes) -> Vec<Candidate> {
    let short_spans = |usage: Usage| usage.own_bytes < usage.spans * u64::from(sizes.span / 8);
    let small = |len| len < sizes.log_file / 16;
    let mergeable = |len, usage| short_spans(usage) && len < sizes.log_file * MERGED_FILES;
    let segments = || files.iter().filter(|(file, ..)| matches!(file, FileId::Segment(_)));
    let merge_small = segments().filter(|&&(_, len, _)| small(len)).count() >= SMALL_SEGMENTS;
    let gathered = segments().filter(|&&(_, len, usage)| mergeable(len, usage));
    let gathered: u64 = gathered.map(|&(_, len, usage)| usage.live_bytes.min(len)).sum();
    let judge = |&(file, len, usage): &(FileId, u64, Usage)| {
        let sparse = (usage.live_bytes + BLOCK as u64) * 2 < len;
        let scattered = match file {
            FileId::Log(_) => short_spans(usage) || usage.read_bytes > usage.own_bytes * 4,
            FileId::Segment(_) => {
                merge_small && small(len)
                    || gathered >= sizes.log_file * MERGE_FILES && mergeable(len, usage)
            }
        };
        let candidate = Candidate { file, live_bytes: usage.live_bytes.min(len), urgent: !sparse };
        (sparse || scattered).then_some(candidate)
    };
    files.iter().filter_map(judge).collect()
}

/// The files for one job, in order.
pub fn choose_job(mut candidates: Vec<Candidate>, sizes: Sizes, disk_is_low: bool) -> Vec<FileId> {
    let mut budget = sizes.log_file * JOB_FILES;
    candidates.sort_by_key(|candidate| matches!(candidate.file, FileId::Log(_)));
    if disk_is_low {
        // The job must fit in the reserve, and the emptiest files gain the most.
        budget = sizes.log_file / 2;
        candidates.retain(|candidate| !candidate.urgent && candidate.live_bytes <= sizes.log_file);
        candidates.sort_by_key(|candidate| candidate.live_bytes);
    }
    let mut sources = Vec::new();
    for Candidate { file, live_bytes, .. } in candidates {
        if sources.is_empty() || live_bytes <= budget && sources.len() < JOB_SOURCES {
            sources.push(file);
            budget = budget.saturating_sub(live_bytes);
        }
    }
    sources.sort();
    sources
}
