//! Spaces messages evenly.

use crate::progress::Nanos;

/// A publisher that is held up catches up on this much of its schedule, and drops the rest.
const MAX_LAG_NANOS: f64 = 10e6;

#[derive(Debug)]
pub struct Pacer {
    period: f64,
    next_due: f64,
}

impl Pacer {
    /// The pacer of one of several publishers that take turns to make up `total_rate`.
    pub fn new(total_rate: u64, publisher: usize, publishers: usize) -> Self {
        let gap = 1e9 / total_rate as f64;
        Self { period: gap * publishers as f64, next_due: gap * publisher as f64 }
    }

    /// Takes up to `most` of the messages that are due, or says when the next one is.
    pub fn take(&mut self, now: Nanos, most: u64) -> Result<u64, Nanos> {
        let now = now as f64;
        if now < self.next_due {
            return Err(self.next_due.ceil() as Nanos);
        }
        self.next_due = self.next_due.max(now - MAX_LAG_NANOS);
        let taken = most.min(((now - self.next_due) / self.period) as u64 + 1);
        self.next_due += taken as f64 * self.period;
        Ok(taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn late_wakeups_do_not_shift_the_schedule() {
        let mut pacer = Pacer::new(10_000, 0, 1);
        for due in (0..10_000).map(|message| message * 100_000) {
            let now = due + due % 70_001;
            assert_eq!(pacer.take(now, 250), Ok(1));
            assert_eq!(pacer.take(now, 250), Err(due + 100_000));
        }
    }

    #[test]
    fn publishers_take_turns() {
        let mut second = Pacer::new(1000, 1, 4);
        assert_eq!(second.take(0, 1), Err(1_000_000));
        assert_eq!(second.take(1_000_000, 1), Ok(1));
        assert_eq!(second.take(1_000_000, 1), Err(5_000_000));
    }

    #[test]
    fn a_long_stall_is_not_followed_by_a_flood() {
        let mut pacer = Pacer::new(10_000, 0, 1);
        assert_eq!(pacer.take(5_000_000_000, 60), Ok(60));
        assert_eq!(pacer.take(5_000_000_000, 60), Ok(41));
        assert_eq!(pacer.take(5_000_000_000, 60), Err(5_000_100_000));
    }
}
