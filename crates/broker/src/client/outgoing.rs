//! Sorts routed messages into runs. Messages that go to the same queues share a run even when
//! others come between them, as long as every queue still sees them in order.

use std::sync::Arc;

use foldhash::HashMap;
use leveret_message::{Message, Run, RunBuilder};
use leveret_queue::CHUNK_OVERHEAD;
use leveret_storage::Parcel;
use smallvec::SmallVec;

use crate::QueueId;
use crate::mail::Publish;

/// A run is freed, skipped through and read back as a whole, so it stays modest.
const RUN_BYTES: usize = 64 << 10;
const RUN_MESSAGES: u32 = 512;

struct OpenRun {
    queues: SmallVec<[QueueId; 2]>,
    persistent: bool,
    builder: RunBuilder,
    /// A later run goes to one of the queues.
    overtaken: bool,
}

impl OpenRun {
    #[inline]
    fn takes(&self, queues: &[QueueId], persistent: bool, len: usize) -> bool {
        !self.overtaken
            && self.persistent == persistent
            && self.builder.count() < RUN_MESSAGES
            && self.builder.byte_len() + len <= RUN_BYTES
            && *self.queues == *queues
    }
}

#[derive(Default)]
pub(super) struct Outgoing {
    runs: Vec<OpenRun>,
    /// The latest run of each queue; filled only once there is a second run.
    latest: HashMap<QueueId, usize>,
    pub replies: Vec<(Box<[u8]>, Run)>,
    weight: usize,
    used: bool,
}

impl Outgoing {
    /// Whether anything was published, even to no queue.
    pub fn is_used(&self) -> bool {
        self.used
    }

    /// Roughly the memory that it will take in the queues.
    pub fn weight(&self) -> usize {
        self.weight
    }

    pub fn take(&mut self) -> Self {
        std::mem::take(self)
    }

    /// `queues` are in order. `expected` is a guess at how many more bytes of messages will follow.
    #[inline]
    pub fn push(
        &mut self,
        queues: &[QueueId],
        persistent: bool,
        message: &Message<'_>,
        expected: usize,
    ) {
        self.used = true;
        let Some(first) = queues.first() else { return };
        let len = message.stored_len();
        self.weight += len;
        let mut index = self.runs.len().wrapping_sub(1);
        let takes = |index: usize| {
            self.runs.get(index).is_some_and(|run| run.takes(queues, persistent, len))
        };
        if !takes(index) {
            index = match self.latest.get(first) {
                Some(&latest) if takes(latest) => latest,
                _ => self.open(queues, persistent, len, expected),
            };
        }
        self.runs[index].builder.push(message);
    }

    fn open(&mut self, queues: &[QueueId], persistent: bool, len: usize, expected: usize) -> usize {
        let index = self.runs.len();
        if let [only] = &*self.runs {
            self.latest.extend(only.queues.iter().map(|&queue| (queue, 0)));
        }
        for &queue in queues.iter().filter(|_| index > 0) {
            if let Some(earlier) = self.latest.insert(queue, index) {
                self.runs[earlier].overtaken = true;
            }
        }
        // While everything goes one way, the rest of the input will probably join this run.
        let one_way = self
            .runs
            .last()
            .is_none_or(|last| *last.queues == *queues && last.persistent == persistent);
        let followers = if one_way {
            (expected.min(RUN_BYTES.saturating_sub(len)) / len).min(RUN_MESSAGES as usize - 1)
        } else {
            0
        };
        let builder = RunBuilder::with_capacity(len * (1 + followers));
        self.runs.push(OpenRun { queues: queues.into(), persistent, builder, overtaken: false });
        self.weight += queues.len() * CHUNK_OVERHEAD as usize;
        index
    }

    pub fn push_reply<'a>(
        &mut self,
        addresses: impl Iterator<Item = &'a [u8]>,
        message: &Message<'_>,
    ) {
        let mut builder = RunBuilder::default();
        builder.push(message);
        let (run, before) = (builder.finish(), self.replies.len());
        self.replies.extend(addresses.map(|address| (address.into(), run.clone())));
        self.weight +=
            message.stored_len() + (self.replies.len() - before) * CHUNK_OVERHEAD as usize;
    }

    pub fn into_publishes(self, mut each: impl FnMut(Publish)) {
        for OpenRun { queues, persistent, builder, .. } in self.runs {
            let Some((&last, others)) = queues.split_last() else { continue };
            let parcel =
                Parcel { run: builder.finish(), shared: (!others.is_empty()).then(Arc::default) };
            others
                .iter()
                .for_each(|&queue| each(Publish { queue, persistent, parcel: parcel.clone() }));
            each(Publish { queue: last, persistent, parcel });
        }
    }
}
