//! Tracks which of a publisher's messages are confirmed. They are numbered from 1.

use std::collections::{BTreeSet, VecDeque};

use anyhow::{Result, ensure};

use crate::progress::Nanos;

#[derive(Debug, Default)]
pub struct Confirms {
    sent: u64,
    /// This and every earlier message is confirmed.
    settled: u64,
    /// Confirmed out of turn.
    early: BTreeSet<u64>,
    /// The last message of each write that is not all settled, and when it was sent.
    writes: VecDeque<(u64, Nanos)>,
}

impl Confirms {
    pub fn confirmed(&self) -> u64 {
        self.settled + self.early.len() as u64
    }

    pub fn outstanding(&self) -> u64 {
        self.sent - self.confirmed()
    }

    pub fn send(&mut self, count: u64, now: Nanos) {
        self.sent += count;
        self.writes.push_back((self.sent, now));
    }

    /// Calls `settle` with the send time and number of the messages that this settles.
    pub fn confirm(
        &mut self,
        number: u64,
        and_earlier: bool,
        mut settle: impl FnMut(Nanos, u64),
    ) -> Result<()> {
        ensure!(number <= self.sent, "message {number} was confirmed but never sent");
        let mut reached = self.settled;
        if and_earlier || number == reached + 1 {
            reached = reached.max(number);
        } else {
            let is_new = number > reached && self.early.insert(number);
            ensure!(is_new, "message {number} was confirmed twice");
        }
        while let Some(&first) = self.early.first().filter(|&&first| first <= reached + 1) {
            reached = reached.max(first);
            self.early.pop_first();
        }
        while let Some(&(last, sent_at)) = self.writes.front().filter(|_| self.settled < reached) {
            let count = last.min(reached) - self.settled;
            settle(sent_at, count);
            self.settled += count;
            if self.settled == last {
                self.writes.pop_front();
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn confirms_count_once_in_any_order() {
        let mut confirms = Confirms::default();
        confirms.send(3, 100);
        confirms.send(3, 200);
        let mut settled = Vec::new();
        let mut confirm = |number, and_earlier| {
            let outcome = confirms.confirm(number, and_earlier, |at, n| settled.push((at, n)));
            outcome.ok().map(|()| confirms.outstanding())
        };
        assert_eq!(confirm(2, false), Some(5));
        assert_eq!(confirm(5, false), Some(4));
        assert_eq!(confirm(5, false), None);
        assert_eq!(confirm(7, true), None);
        assert_eq!(confirm(4, true), Some(1));
        assert_eq!(confirm(1, false), None);
        assert_eq!(confirm(6, false), Some(0));
        assert_eq!(settled, [(100, 3), (200, 2), (200, 1)]);
    }
}
