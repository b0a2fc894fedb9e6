//! Sets of sequence numbers, worked on 64 at a time. An unbroken range costs a constant, and the
//! worst pattern costs about one bit per number.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

const PAGE_WORDS: u64 = 16;

/// Some of the 64 numbers that start at `index * 64`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Word {
    pub index: u64,
    pub bits: u64,
}

impl Word {
    #[inline]
    pub fn of(seq: u64) -> Self {
        Self { index: seq / 64, bits: 1 << (seq % 64) }
    }

    #[inline]
    pub fn lane(self) -> u16 {
        crate::lane_of(self.index * 64)
    }

    /// `other` has the same index.
    #[inline]
    pub fn without(self, other: Self) -> Self {
        Self { bits: self.bits & !other.bits, ..self }
    }

    /// Its `count` lowest numbers.
    pub fn lowest(self, count: u64) -> Self {
        let rest = (0..count.min(self.count())).fold(self.bits, |rest, _| rest & (rest - 1));
        Self { bits: self.bits ^ rest, ..self }
    }

    /// Adds itself to `words`, within the last one if it can.
    #[inline]
    pub fn join(self, words: &mut Vec<Self>) {
        match words.last_mut() {
            Some(last) if last.index == self.index => last.bits |= self.bits,
            _ => words.extend((self.bits != 0).then_some(self)),
        }
    }

    #[inline]
    pub fn covering(range: Range<u64>) -> impl Iterator<Item = Self> {
        let indexes =
            if range.is_empty() { 0..0 } else { range.start / 64..range.end.div_ceil(64) };
        indexes.map(move |index| {
            let skip_low = range.start.saturating_sub(index * 64);
            let skip_high = (index * 64 + 64).saturating_sub(range.end);
            Self { index, bits: u64::MAX << skip_low & u64::MAX >> skip_high }
        })
    }

    #[inline]
    pub fn count(self) -> u64 {
        self.bits.count_ones().into()
    }

    /// From the lowest number to just past the highest. The word must not be empty.
    #[inline]
    pub fn bounds(self) -> Range<u64> {
        let base = self.index * 64;
        base + u64::from(self.bits.trailing_zeros())
            ..base + 64 - u64::from(self.bits.leading_zeros())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
enum Page {
    /// Every page from this one to just before `end` is full.
    Full { end: u64 },
    /// Neither empty nor full.
    Partial(Box<[u64; PAGE_WORDS as usize]>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeqSet {
    pages: BTreeMap<u64, Page>,
    len: u64,
}

impl SeqSet {
    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The part of `word` that is in the set.
    pub fn intersect(&self, word: Word) -> Word {
        let page = word.index / PAGE_WORDS;
        let held = match self.pages.range(..=page).next_back() {
            Some((_, &Page::Full { end })) if page < end => u64::MAX,
            Some((&start, Page::Partial(words))) if start == page => words[slot(word.index)],
            _ => 0,
        };
        Word { bits: held & word.bits, ..word }
    }

    pub fn contains(&self, seq: u64) -> bool {
        self.intersect(Word::of(seq)).bits != 0
    }

    pub fn insert(&mut self, word: Word) {
        if word.bits == 0 {
            return;
        }
        let page = word.index / PAGE_WORDS;
        let words = match self.pages.range_mut(..=page).next_back() {
            Some((_, Page::Full { end })) if page < *end => return,
            Some((&start, Page::Partial(words))) if start == page => words,
            _ => {
                let mut words = Box::new([0; PAGE_WORDS as usize]);
                words[slot(word.index)] = word.bits;
                self.pages.insert(page, Page::Partial(words));
                self.len += word.count();
                return;
            }
        };
        self.len += u64::from((word.bits & !words[slot(word.index)]).count_ones());
        words[slot(word.index)] |= word.bits;
        if words.iter().all(|&bits| bits == u64::MAX) {
            self.merge_full(page);
        }
    }

    fn merge_full(&mut self, page: u64) {
        self.pages.remove(&page);
        let mut end = page + 1;
        if let Some(&Page::Full { end: later }) = self.pages.get(&end) {
            self.pages.remove(&end);
            end = later;
        }
        match self.pages.range_mut(..page).next_back() {
            Some((_, Page::Full { end: earlier })) if *earlier == page => *earlier = end,
            _ => drop(self.pages.insert(page, Page::Full { end })),
        }
    }

    /// Returns the part of `word` that was in the set.
    pub fn remove(&mut self, word: Word) -> Word {
        let page = word.index / PAGE_WORDS;
        let removed = match self.pages.range_mut(..=page).next_back() {
            Some((_, Page::Full { end })) if page < *end && word.bits != 0 => {
                // A run that starts at this page is left empty here, and replaced just below.
                let end = std::mem::replace(end, page);
                if page + 1 < end {
                    self.pages.insert(page + 1, Page::Full { end });
                }
                let mut words = Box::new([u64::MAX; PAGE_WORDS as usize]);
                words[slot(word.index)] = !word.bits;
                self.pages.insert(page, Page::Partial(words));
                word.bits
            }
            Some((&start, Page::Partial(words))) if start == page => {
                let removed = words[slot(word.index)] & word.bits;
                words[slot(word.index)] ^= removed;
                if words.iter().all(|&bits| bits == 0) {
                    self.pages.remove(&page);
                }
                removed
            }
            _ => 0,
        };
        self.len -= u64::from(removed.count_ones());
        Word { bits: removed, ..word }
    }

    /// Adds a set whose numbers are all above these, and in other lanes.
    pub fn append(&mut self, later: &Self) {
        self.pages.extend(later.pages.clone());
        self.len += later.len;
    }

    pub fn insert_range(&mut self, range: Range<u64>) {
        Word::covering(range).for_each(|word| self.insert(word));
    }

    pub fn remove_range(&mut self, range: Range<u64>) {
        for word in Word::covering(range) {
            self.remove(word);
        }
    }

    /// The words that hold members within `range`, in order.
    pub fn words_in(&self, range: Range<u64>) -> impl Iterator<Item = Word> {
        let first_page = range.start / 64 / PAGE_WORDS;
        let from = self.pages.range(..=first_page).next_back().map_or(0, |(&start, _)| start);
        let page_len = PAGE_WORDS * 64;
        self.pages
            .range(from..)
            .take_while(move |&(&start, _)| start * page_len < range.end)
            .flat_map(move |(&start, page)| {
                let end = if let Page::Full { end } = *page { end } else { start + 1 };
                let within = range.start.max(start * page_len)..range.end.min(end * page_len);
                Word::covering(within).map(move |word| match page {
                    Page::Full { .. } => word,
                    Page::Partial(words) => {
                        Word { bits: word.bits & words[slot(word.index)], ..word }
                    }
                })
            })
            .filter(|word| word.bits != 0)
    }

    pub fn words(&self) -> impl Iterator<Item = Word> {
        self.words_in(0..u64::MAX)
    }

    /// The members within `range`, if it lies in one word, which is cheaper than iterating.
    #[inline]
    fn within_word(&self, range: &Range<u64>) -> Option<Word> {
        let mut words = Word::covering(range.clone());
        words.next().filter(|_| words.next().is_none()).map(|word| self.intersect(word))
    }

    pub fn count_in(&self, range: Range<u64>) -> u64 {
        if let Some(word) = self.within_word(&range) {
            return word.count();
        }
        self.words_in(range).map(Word::count).sum()
    }

    pub fn first(&self) -> Option<u64> {
        self.first_in(0..u64::MAX)
    }

    pub fn any_in(&self, range: Range<u64>) -> bool {
        self.first_in(range).is_some()
    }

    pub fn first_in(&self, range: Range<u64>) -> Option<u64> {
        let word = self.within_word(&range).or_else(|| self.words_in(range).next());
        word.filter(|word| word.bits != 0).map(|word| word.bounds().start)
    }

    /// The first unbroken stretch of members within `range`.
    pub fn first_stretch_in(&self, range: Range<u64>) -> Option<Range<u64>> {
        let mut words = self.words_in(range);
        let first = words.next()?;
        let start = first.bounds().start;
        let mut end = start + u64::from((first.bits >> (start % 64)).trailing_ones());
        while end % 64 == 0
            && let Some(word) = words.next().filter(|word| word.index * 64 == end)
        {
            end += u64::from(word.bits.trailing_ones());
            if word.bits != u64::MAX {
                break;
            }
        }
        Some(start..end)
    }
}

#[inline]
fn slot(word_index: u64) -> usize {
    (word_index % PAGE_WORDS) as usize
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut set, mut model) = (SeqSet::default(), BTreeSet::new());
            for _ in 0..150 {
                let mut range = || {
                    let (start, longest) = (rng.u64(..5000), [3, 130, 3000][rng.usize(..3)]);
                    start..start + rng.u64(..longest)
                };
                let (changed, probed) = (range(), range());
                if rng.u8(..5) < 3 {
                    set.insert_range(changed.clone());
                    model.extend(changed);
                } else {
                    set.remove_range(changed.clone());
                    model.retain(|seq| !changed.contains(seq));
                }
                let stretch = model.range(probed.clone()).next().map(|&start| {
                    start
                        ..(start..probed.end).find(|seq| !model.contains(seq)).unwrap_or(probed.end)
                });
                assert_eq!(set.len(), model.len() as u64, "seed {seed}");
                assert_eq!(
                    set.count_in(probed.clone()),
                    model.range(probed.clone()).count() as u64
                );
                assert_eq!(set.first_stretch_in(probed), stretch, "seed {seed}");
            }
        }
    }

    #[test]
    fn an_unbroken_range_takes_constant_space_in_whatever_order_it_is_filled() {
        let mut set = SeqSet::default();
        for bits in [0x5555_5555_5555_5555, 0xAAAA_AAAA_AAAA_AAAA] {
            (0..16_000).rev().for_each(|index| set.insert(Word { index, bits }));
        }
        assert_eq!((set.len(), set.pages.len()), (1_024_000, 1));
    }
}
