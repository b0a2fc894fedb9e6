//! Acknowledging, rejecting and recovering, and the end of a transaction.

use leveret_amqp091_codec::Method;
use leveret_broker::{Count, Outcome};

use super::{Connection, Exit, Handled, Need, open};
use crate::Output;
use crate::channel::{Channel, Mode, Uncommitted};
use crate::fault::{Code, Fault};

impl Connection {
    #[inline]
    pub(super) fn settle(
        &mut self,
        number: u16,
        tag: u64,
        multiple: bool,
        outcome: Outcome,
    ) -> Handled {
        let Channel { mode, unsettled, shared_prefetch, meter, .. } =
            open(&mut self.channels, number)?;
        let before = unsettled.len();
        if !shared_prefetch.is_stale() && self.stale_limits.last() != Some(&number) {
            self.stale_limits.push(number);
        }
        let settle = |held| match mode {
            Mode::Transactional(uncommitted) => uncommitted.transaction.settle(held, outcome),
            _ => self.client.settle(held, outcome, shared_prefetch),
        };
        if tag == 0 && multiple {
            unsettled.take_all().for_each(settle);
        } else if !unsettled.take(tag, multiple, settle) {
            return Err(
                Code::PreconditionFailed.because(format_args!("unknown delivery tag {tag}"))
            );
        }
        meter.unacknowledged.set(unsettled.len());
        if outcome == Outcome::Accept {
            meter.add(Count::Acknowledged, before - unsettled.len());
        }
        Ok(None)
    }

    pub(super) fn recover(&mut self, number: u16, requeue: bool) -> Result<(), Fault> {
        if !requeue {
            return Err(Code::NotImplemented.because("requeue=false"));
        }
        let channel = open(&mut self.channels, number)?;
        for held in channel.unsettled.take_all() {
            self.client.settle(held, Outcome::Return, &mut channel.shared_prefetch);
        }
        channel.show_unsettled();
        self.stale_limits.push(number);
        Ok(())
    }

    /// Closes the channels that have held a message for too long.
    pub(super) fn check_acks(&mut self, output: &mut Output) -> Result<(), Exit> {
        let mut overdue = Vec::new();
        for (&number, channel) in &self.channels {
            overdue.extend(self.client.check_acks(&channel.unsettled).map(|ms| (number, ms)));
        }
        for (number, timeout) in overdue {
            // Its answer must not follow the close.
            if self.waiting.as_ref().is_some_and(|waiting| waiting.channel == number) {
                self.client.watch_acks(0);
                continue;
            }
            let fault = Code::PreconditionFailed.outside_method(format_args!(
                "delivery acknowledgement on channel {number} timed out. Timeout value used: \
                 {timeout} ms. This timeout value can be configured, see consumers doc guide to \
                 learn more"
            ));
            tracing::warn!(peer = %self.peer, channel = number, "an acknowledgement timed out");
            self.fail_channel(number, fault, output)?;
        }
        Ok(())
    }

    pub(super) fn end_transaction(
        &mut self,
        number: u16,
        commit: bool,
        output: &mut Output,
    ) -> Handled {
        let channel = open(&mut self.channels, number)?;
        let Mode::Transactional(uncommitted) = &mut channel.mode else {
            return Err(Code::PreconditionFailed.because("channel is not transactional"));
        };
        let Uncommitted { transaction, returns } = std::mem::take(&mut **uncommitted);
        let need = if commit {
            output.frames.extend_from_slice(&returns);
            self.stale_limits.push(number);
            Some(Need::Stored(self.client.commit(transaction, &mut channel.shared_prefetch)))
        } else {
            transaction.roll_back(&mut channel.unsettled);
            channel.show_unsettled();
            // Their deadlines may have been passed over meanwhile.
            self.client.watch_acks(0);
            output.method(number, Method::TxRollbackOk);
            None
        };
        self.count_buffers(number).map(|()| need)
    }
}
