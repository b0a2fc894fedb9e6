//! Checks that every message arrives once and in order, in constant memory.

use std::collections::HashMap;
use std::mem;

use anyhow::{Result, anyhow, ensure};

use super::Layout;

/// Stands for a set of sequence numbers, whichever consumers they were spread over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Digest {
    count: u64,
    sum: u64,
    sum_of_squares: u64,
}

impl Digest {
    #[inline]
    fn of(sequence: u64) -> Self {
        Self { count: 1, sum: sequence, sum_of_squares: sequence.wrapping_mul(sequence) }
    }

    /// The digest of `0..count`.
    fn of_first(count: u64) -> Self {
        let n = i128::from(count);
        let sum = n * (n - 1) / 2;
        Self { count, sum: sum as u64, sum_of_squares: (sum * (2 * n - 1) / 3) as u64 }
    }

    #[inline]
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.sum = self.sum.wrapping_add(other.sum);
        self.sum_of_squares = self.sum_of_squares.wrapping_add(other.sum_of_squares);
    }
}

/// What one consumer has seen of one flow.
#[derive(Debug)]
pub struct Ledger {
    pub queue: usize,
    pub flow: usize,
    /// Other consumers of the queue get the messages that this one does not.
    may_skip: bool,
    /// The sequence number that each ordered series expects.
    next: Box<[u64]>,
    seen: Digest,
}

impl Ledger {
    pub fn new(layout: &Layout, queue: usize, flow: usize) -> Self {
        let may_skip = !layout.has_one_consumer(queue);
        let next = (0..layout.ordered_series(queue) as u64).collect();
        Self { queue, flow, may_skip, next, seen: Digest::default() }
    }

    #[inline]
    pub fn enter(&mut self, sequence: u64) -> Result<()> {
        let step = self.next.len() as u64;
        // The usual single series is spared a division.
        let series = if step > 1 { (sequence % step) as usize } else { 0 };
        if let Some(next) = self.next.get_mut(series) {
            let expected = mem::replace(next, sequence + step);
            if sequence != expected && !(self.may_skip && sequence > expected) {
                return Err(self.misplaced(sequence, expected));
            }
        }
        self.seen.add(Digest::of(sequence));
        Ok(())
    }

    #[cold]
    fn misplaced(&self, sequence: u64, next: u64) -> anyhow::Error {
        let queue = self.queue;
        let fault = if sequence < next { "repeated" } else { "lost" };
        anyhow!(
            "messages {fault} or out of order: queue {queue} gave {sequence} in place of {next}"
        )
    }
}

/// Compares, after a run, what all publishers sent with what all consumers saw.
pub struct Audit {
    layout: Layout,
    published: Vec<u64>,
    /// By queue and flow.
    seen: HashMap<(usize, usize), Digest>,
}

impl Audit {
    pub fn new(layout: Layout) -> Self {
        Self { layout, published: vec![0; layout.publishers], seen: HashMap::new() }
    }

    pub fn record_published(&mut self, publisher: usize, count: u64) {
        self.published[publisher] = count;
    }

    pub fn record_ledger(&mut self, ledger: &Ledger) {
        self.seen.entry((ledger.queue, ledger.flow)).or_default().add(ledger.seen);
    }

    pub fn verify(&self) -> Result<()> {
        for (&(queue, flow), seen) in &self.seen {
            let publisher = self.layout.publisher_of(flow);
            let sent = self.layout.flow_share(flow, self.published[publisher]);
            ensure!(
                seen.count == sent,
                "publisher {publisher} sent {sent} messages to queue {queue}, but {} arrived",
                seen.count
            );
            ensure!(*seen == Digest::of_first(sent), "queue {queue} lost and repeated messages");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Six messages go to one queue, and each consumer sees those listed for it.
    fn check(options: &str, consumers: &[&[u64]]) -> Result<()> {
        let layout = Layout::new(&format!("{options} --consumers {}", consumers.len()).parse()?);
        let mut audit = Audit::new(layout);
        audit.record_published(0, 6);
        for sequences in consumers {
            let mut ledger = Ledger::new(&layout, 0, 0);
            sequences.iter().try_for_each(|&sequence| ledger.enter(sequence))?;
            audit.record_ledger(&ledger);
        }
        audit.verify()
    }

    fn outcome(options: &str, consumers: &[&[u64]]) -> String {
        check(options, consumers).map_or_else(|e| e.to_string(), |()| "passed".into())
    }

    #[test]
    fn only_every_message_once_and_in_order_passes() {
        #[rustfmt::skip]
        let cases: [(&[&[u64]], &str); 9] = [
            (&[&[0, 1, 2, 3, 4, 5]],       "passed"),
            (&[&[0, 2, 5], &[1, 3, 4]],    "passed"),
            (&[&[0, 1, 3]],                "lost or out of order"),
            (&[&[0, 1, 1]],                "repeated or out of order"),
            (&[&[0, 1, 2, 3, 4]],          "but 5 arrived"),
            (&[&[0, 5, 2], &[1, 3, 4]],    "repeated or out of order"),
            (&[&[0, 2], &[1, 3, 4]],       "but 5 arrived"),
            (&[&[0, 1, 2, 5], &[1, 3, 4]], "but 7 arrived"),
            (&[&[0, 2, 3], &[2, 3, 5]],    "lost and repeated"),
        ];
        for (consumers, expected) in cases {
            let outcome = outcome("", consumers);
            assert!(outcome.contains(expected), "{consumers:?}: {outcome}");
        }
    }

    #[test]
    fn order_is_checked_only_where_a_broker_must_keep_it() {
        #[rustfmt::skip]
        let cases: [(&str, &[&[u64]], &str); 9] = [
            ("--priorities 3",   &[&[2, 5, 1, 0, 4, 3]],    "passed"),
            ("--priorities 3",   &[&[2, 4]],                "lost or out of order"),
            ("--priorities 3",   &[&[5, 2], &[0, 1, 3, 4]], "repeated or out of order"),
            ("--delay 9",        &[&[5, 0, 3, 1, 4, 2]],    "passed"),
            ("--delay 9",        &[&[5, 0, 3, 1, 4]],       "but 5 arrived"),
            ("--delay 9",        &[&[5, 0, 3, 3, 2, 2]],    "lost and repeated"),
            ("--ttl 9 --expire", &[&[5, 0, 3, 1, 4, 2]],    "passed"),
            ("--dead-letter",    &[&[1, 0]],                "lost or out of order"),
            ("--dead-letter",    &[&[5, 0, 3], &[1, 4, 2]], "passed"),
        ];
        for (options, consumers, expected) in cases {
            let outcome = outcome(options, consumers);
            assert!(outcome.contains(expected), "{options} {consumers:?}: {outcome}");
        }
    }
}
