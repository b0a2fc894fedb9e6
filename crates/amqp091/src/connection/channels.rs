//! Opening and closing channels, and choosing their mode.

use leveret_amqp091_codec::{Method, MethodId};
use leveret_broker::{ChannelMeter, Outcome};

use super::{Connection, Exit, Handled, Need, not_open, open, unimplemented};
use crate::Output;
use crate::channel::{Channel, Mode};
use crate::fault::{Code, Fault};

impl Connection {
    /// For a channel that is not open, or that the broker is closing.
    pub(super) fn handle_unopened(
        &mut self,
        number: u16,
        method: &Method<'_>,
        output: &mut Output,
    ) -> Result<(), Fault> {
        match (method, self.channels.contains_key(&number)) {
            (Method::ChannelOpen, true) => return Err(second_open()),
            (Method::ChannelOpen, false) => {
                let (count, max) = (self.channels.len(), self.agreement.channel_max);
                if count >= usize::from(max) {
                    return Err(Code::NotAllowed.outside_method(format_args!(
                        "number of channels opened ({count}) has reached the negotiated channel_max ({max})"
                    )));
                }
                let meter = self.client.open_channel(number);
                let meter =
                    meter.map_err(|refusal| Fault::from(refusal).during(MethodId::default()))?;
                self.channels.insert(number, Channel::new(meter));
                output.method(number, Method::ChannelOpenOk);
            }
            (_, false) => return Err(not_open()),
            // The two closes crossed, and the client's answer is still to come.
            (Method::ChannelClose { .. }, true) => output.method(number, Method::ChannelCloseOk),
            (Method::ChannelCloseOk, true) => drop(self.channels.remove(&number)),
            (_, true) => {}
        }
        Ok(())
    }

    pub(super) fn handle_channel_method(
        &mut self,
        number: u16,
        method: &Method<'_>,
        output: &mut Output,
    ) -> Handled {
        let Channel { mode, meter, .. } = open(&mut self.channels, number)?;
        let refuse = |text| Err(Code::PreconditionFailed.because(text));
        let answer = match (*method, &*mode) {
            (Method::ChannelOpen, _) => return Err(second_open()),
            (Method::ChannelClose { .. }, _) => match self.close_channel(number, true) {
                None | Some((0, _)) => Method::ChannelCloseOk,
                Some((consumers, _)) => return Ok(Some(Need::Ends(consumers))),
            },
            (Method::ChannelFlow { active: true }, _) => Method::ChannelFlowOk { active: true },
            (Method::ChannelFlow { active: false }, _) => {
                return Err(Code::NotImplemented.because("active=false"));
            }
            (Method::AccessRequest { .. }, _) => Method::AccessRequestOk { ticket: 1 },
            (Method::ConfirmSelect { .. }, Mode::Transactional(_)) => {
                return refuse("cannot switch from tx to confirm mode");
            }
            (Method::ConfirmSelect { no_wait }, current) => {
                if matches!(current, Mode::Plain) {
                    *mode = Mode::Confirm { published: 0 };
                    meter.begin_confirms();
                }
                if no_wait {
                    return Ok(None);
                }
                Method::ConfirmSelectOk
            }
            (Method::TxSelect, Mode::Confirm { .. }) => {
                return refuse("cannot switch from confirm to tx mode");
            }
            (Method::TxSelect, Mode::Transactional(_)) => Method::TxSelectOk,
            (Method::TxSelect, Mode::Plain) => {
                *mode = Mode::Transactional(Box::default());
                meter.transactional.set(1);
                Method::TxSelectOk
            }
            (Method::TxCommit, _) => return self.end_transaction(number, true, output),
            (Method::TxRollback, _) => return self.end_transaction(number, false, output),
            _ => return Err(unimplemented()),
        };
        output.method(number, answer);
        Ok(None)
    }

    /// Closes the channel, or passes on a fault that closes the connection.
    pub(super) fn fail_channel(
        &mut self,
        number: u16,
        fault: Fault,
        output: &mut Output,
    ) -> Result<(), Exit> {
        if !fault.closes_only_channel() {
            return Err(fault.into());
        }
        self.close_with(number, &fault, output);
        Ok(())
    }

    pub(super) fn close_with(&mut self, number: u16, fault: &Fault, output: &mut Output) {
        tracing::debug!(peer = %self.peer, channel = number, reason = %fault, "closing a channel");
        if let Some((_, meter)) = self.close_channel(number, false) {
            self.channels.entry(number).or_insert(Channel::new(meter)).closing = true;
        }
        fault.write(number, &mut output.frames);
    }

    /// Returns how many of its consumers have yet to end, and its meter.
    fn close_channel(&mut self, number: u16, awaited: bool) -> Option<(usize, ChannelMeter)> {
        let channel = self.channels.remove(&number)?;
        self.confirms.forget_channel(number);
        _ = self.client.count_buffered(channel.buffered, 0);
        if let Some(address) = &channel.reply_address {
            self.consumers.remove(&address.consumer);
        }
        let mut ending = 0;
        for id in channel.consumers.values() {
            if let Some(consumer) = self.consumers.get_mut(id) {
                consumer.abandon(awaited);
                self.client.cancel(*id);
                ending += 1;
            }
        }
        Some((ending, self.release(*channel)))
    }

    /// Requeues all that the channel holds.
    pub(super) fn release(&mut self, mut channel: Channel) -> ChannelMeter {
        if let Mode::Transactional(uncommitted) = channel.mode {
            uncommitted.transaction.roll_back(&mut channel.unsettled);
        }
        for held in channel.unsettled.take_all() {
            self.client.settle(held, Outcome::Fail, &mut channel.shared_prefetch);
        }
        channel.meter.unacknowledged.set(0);
        channel.meter
    }
}

fn second_open() -> Fault {
    Code::ChannelError.because("second 'channel.open' seen")
}
