//! Writes checkpoints, frees the files that they leave unused, and rewrites badly used ones.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use crate::checkpoint::{LogMark, Slots};
use crate::disk::Disk;
use crate::files::Position;
use crate::relocation::{Job, RelocationError};
use crate::usage::{self, Usage};
use crate::{FileId, Log, QueueImage, Relocation, Shelf, ShelfId, Space};

/// How many log files a checkpoint follows, which bounds the replay after a crash.
const FILES_PER_CHECKPOINT: u64 = 4;
const BUSY_SPARES: usize = 8;
const IDLE_SPARES: usize = 1;

/// The broker's state, gathered after [`Keeper::begin`].
pub struct Survey {
    pub topology: Arc<[u8]>,
    pub queues: Vec<QueueImage>,
    /// Nothing will happen after this checkpoint.
    pub clean: bool,
}

impl Survey {
    fn shelves(&self) -> impl Iterator<Item = (ShelfId, &Shelf)> {
        self.queues.iter().flat_map(|image| {
            let id = |persistent| ShelfId { queue: image.id, persistent };
            [(id(true), &image.persistent), (id(false), &image.transient)]
        })
    }
}

/// Blocks on I/O.
pub struct Keeper {
    disk: Arc<dyn Disk>,
    log: Arc<Log>,
    space: Arc<Space>,
    slots: Slots,
    mark: LogMark,
    checkpoint_len: usize,
    /// The log file that was current when a checkpoint last began.
    begun_in: u64,
    next_segment: u64,
    /// Log files that were handed to the log as spares.
    offered: BTreeSet<FileId>,
    /// What the last checkpoint found worth rewriting. A file is rewritten when two in a row do,
    /// which spares those that a consumer is about to empty.
    candidates: BTreeSet<FileId>,
    /// Left where they are, for their queues to find out what is lost.
    damaged: BTreeSet<FileId>,
    /// Some file holds transient messages, whose settling leaves no trace in the log.
    holds_transient: bool,
    /// Whether the files that were found at the start have been judged.
    judged: bool,
}

impl Keeper {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        log: Arc<Log>,
        space: Arc<Space>,
        slots: Slots,
        mark: LogMark,
        next_segment: u64,
    ) -> Self {
        let (offered, candidates, damaged) = Default::default();
        let (checkpoint_len, begun_in) = (0, mark.replay_from.file);
        Self {
            disk,
            log,
            space,
            slots,
            mark,
            checkpoint_len,
            begun_in,
            next_segment,
            offered,
            candidates,
            damaged,
            holds_transient: false,
            judged: false,
        }
    }

    /// Ready when the log has grown enough to deserve a checkpoint.
    pub fn poll_due(&self, cx: &mut Context<'_>) -> Poll<()> {
        // A large checkpoint must not become most of what is written.
        let amortised = self.checkpoint_len as u64 * 16 / self.log.sizes().log_file;
        let files = if self.space.is_low() { 1 } else { FILES_PER_CHECKPOINT.max(amortised) };
        if self.log.watch_rolls(cx).file >= self.begun_in + files {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    /// Whether another checkpoint could free or rewrite something.
    pub fn has_work(&self) -> bool {
        self.log.synced_to() != self.mark.replay_from
            || !self.candidates.is_empty()
            || self.offered.len() > IDLE_SPARES
            || self.holds_transient
            || !self.judged
    }

    /// Returns the position that a survey begun after this call is sure to cover.
    pub fn begin(&mut self) -> Position {
        let position = self.log.synced_to();
        self.begun_in = position.file;
        position
    }

    /// Stores the survey, frees files, and rewrites some. Queues must be told of a relocation
    /// before the next survey.
    pub async fn checkpoint(
        &mut self,
        begun: Position,
        survey: &Survey,
    ) -> io::Result<Option<Relocation>> {
        // The survey may show records that are not durable yet, even half a transaction.
        let ticket = self.log.latest();
        self.log.submit();
        poll_fn(|cx| self.log.poll_durable(ticket, cx)).await;
        let busy = begun.file >= self.mark.replay_from.file + FILES_PER_CHECKPOINT;
        self.store(begun, survey)?;
        let used = self.free_unused(
            survey,
            if busy && !self.space.is_low() { BUSY_SPARES } else { IDLE_SPARES },
        )?;
        if survey.clean { Ok(None) } else { self.relocate(survey, &used) }
    }

    pub(crate) fn store(&mut self, replay_from: Position, survey: &Survey) -> io::Result<()> {
        let mark = LogMark {
            replay_from,
            synced_to: self.log.synced_to(),
            clean: survey.clean,
            ..self.mark
        };
        self.checkpoint_len =
            self.slots.write(&*self.disk, &self.space, mark, &survey.topology, &survey.queues)?;
        self.mark = mark;
        Ok(())
    }

    /// Returns the files behind the checkpoint that are still in use.
    pub(crate) fn free_unused(
        &mut self,
        survey: &Survey,
        spares: usize,
    ) -> io::Result<Vec<(FileId, u64, Usage)>> {
        let usage: BTreeMap<_, _> = usage::measure(survey.shelves().map(|(_, shelf)| shelf));
        self.holds_transient =
            survey.queues.iter().any(|image| image.transient.spans().next().is_some());
        let files = FileId::list(&*self.disk)?;
        self.offered.retain(|file| files.contains_key(file));
        let (mut used, mut reusable, mut unused) = (Vec::new(), Vec::new(), Vec::new());
        for (file, len) in files {
            match (file, usage.get(&file)) {
                (FileId::Log(number), _) if number >= self.mark.replay_from.file => {}
                (_, Some(&usage)) => used.push((file, len, usage)),
                (FileId::Log(number), None) if len <= self.log.sizes().log_file * 2 => {
                    reusable.extend(self.offered.insert(file).then_some(number));
                }
                (_, None) => unused.push(file),
            }
        }
        unused.extend(self.log.offer_spares(reusable, spares).into_iter().map(FileId::Log));
        unused.iter().for_each(|file| _ = self.offered.remove(file));
        unused.iter().try_for_each(|file| self.disk.remove(&file.name()))?;
        self.space.refresh();
        Ok(used)
    }

    fn relocate(
        &mut self,
        survey: &Survey,
        used: &[(FileId, u64, Usage)],
    ) -> io::Result<Option<Relocation>> {
        let sizes = self.log.sizes();
        let mut found = BTreeSet::from_iter(usage::worth_rewriting(used, sizes));
        found.retain(|file| !self.damaged.contains(file));
        self.judged = true;
        let earlier = std::mem::replace(&mut self.candidates, found);
        let mut ripe: Vec<_> = used
            .iter()
            .filter(|(file, ..)| self.candidates.contains(file) && earlier.contains(file))
            .map(|&(file, len, usage)| (file, usage.live_bytes.min(len)))
            .collect();
        // On a full disk a job must fit in the reserve, and the emptiest files gain the most.
        let mut budget = sizes.log_file * FILES_PER_CHECKPOINT * 2;
        if self.space.is_low() {
            budget = sizes.log_file / 2;
            ripe.sort_by_key(|&(_, live_bytes)| live_bytes);
        }
        let mut sources = Vec::new();
        for (file, live_bytes) in ripe {
            if sources.is_empty() || live_bytes <= budget {
                sources.push(file);
                budget = budget.saturating_sub(live_bytes);
            }
        }
        if sources.is_empty() {
            return Ok(None);
        }
        sources.sort();
        let job = Job::new(&*self.disk, &self.space, sizes, &mut self.next_segment);
        match job.run(sources, survey.shelves()) {
            Ok(relocation) => Ok(Some(relocation)),
            Err(RelocationError::Damaged(file)) => {
                tracing::error!("{file} is damaged; its queues will report what they lost");
                self.damaged.insert(file);
                Ok(None)
            }
            Err(RelocationError::Io(error)) => Err(error),
        }
    }
}
