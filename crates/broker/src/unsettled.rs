//! The messages that a client holds, by delivery tag. One entry covers up to 64 of a queue's
//! messages, so ten million of them take a few megabytes in whatever order they are settled.

use std::collections::BTreeMap;
use std::ops::Range;

use leveret_storage::Word;

use crate::{QueueId, Source};

/// Some messages taken out of [`Unsettled`], to be settled or put back.
#[derive(Clone, Copy, Debug)]
pub struct Held {
    first_tag: u64,
    entry: Entry,
}

impl Held {
    pub(crate) fn source(&self) -> Source {
        self.entry.source
    }

    pub(crate) fn word(&self) -> Word {
        Word { bits: self.entry.open, ..self.entry.delivered }
    }
}

/// Messages with consecutive tags: the nth tag is the nth bit of `delivered`.
#[derive(Clone, Copy, Debug)]
struct Entry {
    source: Source,
    delivered: Word,
    /// The bits that are not settled.
    open: u64,
    ack_by: u64,
}

impl Entry {
    /// The bit of the nth tag, or zero.
    fn nth(&self, n: u64) -> u64 {
        let bits = self.delivered.bits;
        if n >= self.delivered.count() {
            return 0;
        }
        let lowest = bits & bits.wrapping_neg();
        if bits.wrapping_add(lowest) & bits == 0 {
            // Unbroken, as it is unless consumers took turns.
            return lowest << n;
        }
        let rest = (0..n).fold(bits, |rest, _| rest & (rest - 1));
        rest & rest.wrapping_neg()
    }
}

#[derive(Debug, Default)]
pub struct Unsettled {
    /// By first tag. Every entry has an open bit.
    entries: BTreeMap<u64, Entry>,
    last_tag: u64,
    len: u64,
}

impl Unsettled {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// Uses up tags for messages that need no settling, and returns the first.
    pub fn skip(&mut self, count: u32) -> u64 {
        self.last_tag += u64::from(count);
        self.last_tag - u64::from(count) + 1
    }

    /// Gives the messages the next tags, and returns the first.
    pub fn add(&mut self, source: Source, seqs: Range<u64>, ack_by: u64) -> u64 {
        let first_tag = self.last_tag + 1;
        self.len += seqs.end - seqs.start;
        for word in Word::covering(seqs) {
            let tag = self.skip(word.count() as u32);
            match self.entries.last_entry() {
                Some(mut last)
                    if last.get().source == source
                        && last.get().ack_by == ack_by
                        && last.key() + last.get().delivered.count() == tag
                        && last.get().delivered.index == word.index
                        && last.get().delivered.bounds().end <= word.bounds().start =>
                {
                    last.get_mut().delivered.bits |= word.bits;
                    last.get_mut().open |= word.bits;
                }
                _ => {
                    _ = self
                        .entries
                        .insert(tag, Entry { source, delivered: word, open: word.bits, ack_by })
                }
            }
        }
        first_tag
    }

    /// Takes out `tag`, with all before it if `multiple`. Returns false, and takes nothing, if
    /// that tag is not held.
    #[inline]
    pub fn take(&mut self, tag: u64, multiple: bool, mut taken: impl FnMut(Held)) -> bool {
        let Some((&first_tag, entry)) = self.entries.range_mut(..=tag).next_back() else {
            return false;
        };
        let bit = entry.nth(tag - first_tag);
        if entry.open & bit == 0 {
            return false;
        }
        let open = if multiple { entry.open & (bit | (bit - 1)) } else { bit };
        entry.open ^= open;
        let last = Held { first_tag, entry: Entry { open, ..*entry } };
        if entry.open == 0 {
            self.entries.remove(&first_tag);
        }
        if multiple {
            let earlier = self.entries.extract_if(..first_tag, |_, _| true);
            for (first_tag, entry) in earlier {
                self.len -= u64::from(entry.open.count_ones());
                taken(Held { first_tag, entry });
            }
        }
        self.len -= u64::from(open.count_ones());
        taken(last);
        true
    }

    /// The first deadline for an acknowledgement, and the queue that set it.
    pub(crate) fn first_due(&self) -> Option<(u64, QueueId)> {
        self.entries.values().map(|entry| (entry.ack_by, entry.source.queue)).min()
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = Held> + use<> {
        self.len = 0;
        std::mem::take(&mut self.entries)
            .into_iter()
            .map(|(first_tag, entry)| Held { first_tag, entry })
    }

    pub fn put_back(&mut self, held: Held) {
        self.len += held.word().count();
        let entry = self.entries.entry(held.first_tag).or_insert(held.entry);
        // The entry may have grown since this part was taken from it, or before.
        entry.delivered.bits |= held.entry.delivered.bits;
        entry.open |= held.entry.open;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(held: Held) -> impl Iterator<Item = (QueueId, u64)> {
        let word = held.word();
        (0..64)
            .filter(move |bit| word.bits >> bit & 1 == 1)
            .map(move |bit| (held.source().queue, word.index * 64 + bit))
    }

    #[test]
    fn agrees_with_a_map_from_tag_to_message() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut unsettled, mut model) = (Unsettled::default(), BTreeMap::new());
            let (mut next_seq, mut next_tag, mut staged, mut staged_model) =
                (0, 1, Vec::new(), Vec::new());
            for _ in 0..400 {
                match rng.u8(..10) {
                    0..4 => {
                        let queue = QueueId(1 + u64::from(rng.u8(..8) == 0));
                        let first = next_seq + rng.u64(..3);
                        next_seq = first + [1, 1, 5, 100][rng.usize(..4)];
                        assert_eq!(
                            unsettled.add(
                                Source { queue, consumer: None },
                                first..next_seq,
                                next_seq / 500
                            ),
                            next_tag
                        );
                        model.extend((next_tag..).zip((first..next_seq).map(|seq| (queue, seq))));
                        next_tag += next_seq - first;
                    }
                    4 => next_tag = unsettled.skip(2) + 2,
                    5 => {
                        staged.drain(..).for_each(|held| unsettled.put_back(held));
                        model.extend(staged_model.drain(..));
                    }
                    _ => {
                        let (tag, multiple) =
                            (next_tag.saturating_sub(rng.u64(..80)), rng.u8(..4) == 0);
                        let mut taken = Vec::new();
                        let known = model.contains_key(&tag);
                        assert_eq!(unsettled.take(tag, multiple, |held| taken.push(held)), known);
                        let wanted = |&held: &u64, _: &mut _| {
                            known && (held == tag || multiple && held < tag)
                        };
                        let expected = Vec::from_iter(model.extract_if(.., wanted));
                        let found = taken.iter().copied().flat_map(members);
                        assert!(
                            found.eq(expected.iter().map(|(_, message)| *message)),
                            "seed {seed}"
                        );
                        staged.extend(taken);
                        staged_model.extend(expected);
                    }
                }
            }
            assert_eq!(unsettled.len(), model.len() as u64);
            assert!(unsettled.take_all().flat_map(members).eq(model.into_values()), "seed {seed}");
        }
    }
}
