//! When and how a consumer answers its deliveries.

use leveret_amqp091_codec::Method;

use super::CHANNEL;
use crate::engine::{Turn, Wait};
use crate::progress::{Nanos, Phase};
use crate::workload::Ack;

/// A run waits for its dead letters, so a last few rejections cannot wait for the run to end.
const LONGEST_REJECTION: Nanos = 10_000_000;

pub struct Receipts {
    ack: Ack,
    rejects: bool,
    unanswered: u16,
    last_tag: u64,
    flush_at: Option<Nanos>,
}

impl Receipts {
    pub fn new(ack: Ack, rejects: bool) -> Self {
        Self { ack, rejects, unanswered: 0, last_tag: 0, flush_at: None }
    }

    pub fn are_automatic(&self) -> bool {
        self.ack == Ack::Auto
    }

    #[inline(always)]
    pub fn add(&mut self, tag: u64, out: &mut Vec<u8>) {
        if let Ack::Every(every) = self.ack {
            (self.unanswered, self.last_tag) = (self.unanswered + 1, tag);
            if self.unanswered == every {
                self.write(out);
            }
        }
    }

    /// Answers an incomplete group if its time has come, or says what to wait for. `None` if there
    /// is nothing to answer.
    pub fn flush(&mut self, turn: &Turn, out: &mut Vec<u8>) -> Option<Result<(), Wait>> {
        if self.unanswered == 0 {
            return None;
        }
        if turn.phase != Phase::Closing {
            if !self.rejects {
                return Some(Err(Wait::Socket));
            }
            // Complete groups leave the deadline alone, as each new one costs a system call.
            let now = turn.progress.now();
            let deadline = *self.flush_at.get_or_insert(now + LONGEST_REJECTION);
            if now < deadline {
                return Some(Err(Wait::Until(deadline)));
            }
            self.flush_at = None;
        }
        self.write(out);
        Some(Ok(()))
    }

    #[inline]
    fn write(&mut self, out: &mut Vec<u8>) {
        let (delivery_tag, multiple) = (self.last_tag, self.unanswered > 1);
        if self.rejects {
            Method::BasicNack { delivery_tag, multiple, requeue: false }.write(CHANNEL, out);
        } else {
            Method::BasicAck { delivery_tag, multiple }.write(CHANNEL, out);
        }
        self.unanswered = 0;
    }
}
