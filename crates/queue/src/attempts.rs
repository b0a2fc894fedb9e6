//! How often messages have been returned, and those that wait for a retry. All of it is sets of
//! sequence numbers, so a whole backlog that fails costs a few bits for each message.

use std::collections::BTreeMap;

use leveret_message::{Message, Properties, Reason, Run, RunBuilder, Value};
use leveret_storage::{SeqSet, Word};
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::notes::Note;
use crate::{Outlet, Queue, Retry, Surroundings, rules};

/// A retry may be late by one part in this many, so that messages share their due times.
const PRECISION: u64 = 256;

/// A number for each message: set n holds those whose number has bit n.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Tally(Vec<SeqSet>);

impl Tally {
    /// Divides `word` by number.
    fn groups(&self, word: Word) -> SmallVec<[(u64, Word); 2]> {
        let mut groups: SmallVec<[_; 2]> = smallvec![(0, word)];
        for (bit, set) in self.0.iter().enumerate() {
            let has_bit = set.intersect(word);
            for index in 0..groups.len() {
                let (number, all) = groups[index];
                groups[index].1 = all.without(has_bit);
                groups.push((number | 1 << bit, all.without(groups[index].1)));
            }
            groups.retain(|(_, part)| part.bits != 0);
        }
        groups
    }

    fn set(&mut self, word: Word, number: u64) {
        let bits = (u64::BITS - number.leading_zeros()) as usize;
        self.0.resize_with(bits.max(self.0.len()), SeqSet::default);
        for (bit, set) in self.0.iter_mut().enumerate() {
            if number >> bit & 1 == 1 { set.insert(word) } else { _ = set.remove(word) }
        }
        while self.0.pop_if(|set| set.is_empty()).is_some() {}
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Attempts {
    returns: Tally,
    failures: Tally,
    pub waiting: SeqSet,
    /// By due time. These may name messages that have gone.
    slots: BTreeMap<u64, SeqSet>,
}

impl Attempts {
    pub fn is_empty(&self) -> bool {
        self.returns.0.is_empty()
    }

    pub fn record(&mut self, word: Word, returns: u64, failures: u64, due: Option<u64>) {
        self.returns.set(word, returns);
        self.failures.set(word, failures);
        match due {
            Some(due) => {
                self.waiting.insert(word);
                self.slots.entry(due).or_default().insert(word);
            }
            None => _ = self.waiting.remove(word),
        }
    }

    /// When the message's wait ends.
    pub fn due(&self, seq: u64) -> Option<u64> {
        let slots = self.waiting.contains(seq).then_some(&self.slots)?;
        slots.iter().find(|(_, slot)| slot.contains(seq)).map(|(&due, _)| due)
    }

    pub fn forget(&mut self, word: Word) {
        self.record(word, 0, 0, None);
        if self.waiting.is_empty() {
            self.slots.clear();
        }
    }

    /// After a restart: forgets other messages, and all but each message's last due time.
    pub fn keep_only(&mut self, kept: &SeqSet) {
        let known = self.returns.0.iter().flat_map(SeqSet::words);
        let gone = Vec::from_iter(known.map(|word| word.without(kept.intersect(word))));
        gone.into_iter().for_each(|word| self.forget(word));
        let mut unplaced = self.waiting.clone();
        for slot in self.slots.values_mut().rev() {
            std::mem::take(slot).words().for_each(|word| slot.insert(unplaced.remove(word)));
        }
    }

    /// Gives the messages that have been returned their `x-delivery-count`.
    #[inline]
    pub fn mark(&self, first: u64, run: Run) -> Run {
        let seqs = first..first + u64::from(run.count());
        if !self.returns.0.iter().any(|set| set.any_in(seqs.clone())) {
            return run;
        }
        let (mut marked, mut buffer) = (RunBuilder::default(), Vec::new());
        for (seq, message) in seqs.zip(run.messages()) {
            let (count, _) = self.returns.groups(Word::of(seq))[0];
            let Some(properties) = Properties::parse(message.properties).ok().filter(|_| count > 0)
            else {
                marked.push(&message);
                continue;
            };
            let headers = message.headers().with("x-delivery-count", Value::I64(count as i64));
            let properties = Properties { headers: Some(headers.view()), ..properties };
            marked.push(&Message { properties: properties.encode(&mut buffer), ..message });
        }
        marked.finish()
    }
}

impl Retry {
    fn due(self, failed: bool, failures: u64, now: u64) -> Option<u64> {
        let delay = self.min.saturating_mul(failures.max(1)).min(self.max);
        let grain = 1 << (delay / PRECISION).max(1).ilog2();
        let applies = if failed { self.failed } else { self.returned };
        applies.then(|| rules::after(now, delay).next_multiple_of(grain))
    }
}

impl<O: Outlet> Queue<O> {
    pub(crate) fn count_return(&mut self, word: Word, failed: bool, env: &mut Surroundings) {
        for (earlier, word) in self.attempts.returns.groups(word) {
            if word.bits == 0 {
                continue;
            }
            if self.rules.delivery_limit.is_some_and(|limit| earlier >= limit) {
                self.bury(&[word], Reason::DeliveryLimit, env);
                continue;
            }
            for (failures, word) in self.attempts.failures.groups(word) {
                let (returns, failures) = (earlier + 1, failures + u64::from(failed));
                let due = self.rules.retry.and_then(|retry| retry.due(failed, failures, env.now));
                self.attempts.record(word, returns, failures, due);
                if due.is_none() {
                    self.make_ready(word);
                }
                let word = self.persistent_part(word);
                if word.bits != 0 {
                    self.log_note(&Note::Returned { word, returns, failures, due }, &env.log);
                }
            }
        }
    }

    /// Returns when the next wait ends.
    pub(crate) fn end_waits(&mut self, now: u64) -> Option<u64> {
        while let Some(slot) = self.attempts.slots.first_entry() {
            if *slot.key() > now {
                return Some(*slot.key());
            }
            for word in slot.remove().words() {
                let word = self.attempts.waiting.remove(word);
                self.make_ready(word);
            }
        }
        None
    }
}
