//! A consumer's side of the traffic: checks each delivery, and reports them once per read.

use anyhow::{Context, Result, ensure};

use super::ledger::Ledger;
use super::{Audit, Layout, Stamp};
use crate::engine::Turn;
use crate::progress::{Nanos, UnixNanos};
use crate::{Workload, units};

struct Account {
    ledger: Ledger,
    unreported: u64,
}

pub struct Sink {
    layout: Layout,
    /// Ordered by queue, then flow.
    accounts: Vec<Account>,
    /// The index of the last account used, which the next delivery is likely to use too.
    current: usize,
    /// The accounts with unreported deliveries.
    touched: Vec<usize>,
    /// Due times and the number of deliveries in a row that bore each.
    due_times: Vec<(UnixNanos, u64)>,
    /// Without waits, only a clock that was set back can make a message seem early.
    can_be_early: bool,
}

impl Sink {
    pub fn new(workload: &Workload, consumer: usize) -> Self {
        let layout = Layout::new(workload);
        let ledgers = layout.queues_read_by(consumer).flat_map(|queue| {
            layout.flows_into(queue).map(move |flow| Ledger::new(&layout, queue, flow))
        });
        Self {
            layout,
            accounts: ledgers.map(|ledger| Account { ledger, unreported: 0 }).collect(),
            current: 0,
            touched: Vec::new(),
            due_times: Vec::new(),
            can_be_early: workload.longest_wait().is_some(),
        }
    }

    #[inline(always)]
    pub fn accept(&mut self, queue: usize, stamp: Stamp) -> Result<()> {
        let last = &self.accounts[self.current].ledger;
        if (last.queue, last.flow) != (queue, stamp.flow) {
            self.current = self.find(queue, stamp.flow)?;
        }
        let account = &mut self.accounts[self.current];
        account.ledger.enter(stamp.sequence)?;
        if account.unreported == 0 {
            self.touched.push(self.current);
        }
        account.unreported += 1;
        match self.due_times.last_mut() {
            Some((due_at, count)) if *due_at == stamp.due_at => *count += 1,
            _ => self.due_times.push((stamp.due_at, 1)),
        }
        Ok(())
    }

    fn find(&self, queue: usize, flow: usize) -> Result<usize> {
        let key = |account: &Account| (account.ledger.queue, account.ledger.flow);
        let found = self.accounts.binary_search_by_key(&(queue, flow), key).ok();
        found.with_context(|| format!("queue {queue} gave a message that was not sent to it"))
    }

    /// Reports what was accepted since the last call as having arrived at `now`.
    pub fn report(&mut self, turn: &mut Turn, now: Nanos) -> Result<()> {
        for index in self.touched.drain(..) {
            let Account { ledger, unreported } = &mut self.accounts[index];
            let publisher = self.layout.publisher_of(ledger.flow);
            turn.progress.add_delivered(publisher, self.layout.copy_in(ledger.queue), *unreported);
            turn.tally.delivered += std::mem::take(unreported);
            turn.tally.last_progress = now;
        }
        let [began_at, arrived_at] = [0, now].map(|time| turn.progress.unix_time(time));
        for (due_at, count) in self.due_times.drain(..) {
            ensure!(
                due_at <= arrived_at || !self.can_be_early,
                "a message came {} early",
                units::seconds((due_at - arrived_at) as f64 / 1e9)
            );
            // What was due before this run has waited for a consumer, not for the broker.
            if (began_at..=arrived_at).contains(&due_at) {
                turn.tally.latency.saturating_record_n(arrived_at - due_at, count);
            }
        }
        Ok(())
    }

    pub fn audit(&self, audit: &mut Audit) {
        self.accounts.iter().for_each(|account| audit.record_ledger(&account.ledger));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::progress::{Phase, Progress, Tally};

    #[test]
    fn lateness_counts_from_the_due_time_and_an_early_message_fails() {
        let workload = "--delay 5".parse().unwrap();
        let (progress, mut tally) = (Progress::new(&Layout::new(&workload)), Tally::default());
        let mut turn = Turn { phase: Phase::Running, progress: &progress, tally: &mut tally };
        let mut sink = Sink::new(&workload, 0);
        let mut deliver = |sequence, due_at| {
            sink.accept(0, Stamp { flow: 0, sequence, due_at })?;
            sink.report(&mut turn, 1000)
        };
        deliver(0, progress.unix_time(0) - 1).unwrap();
        deliver(1, progress.unix_time(900)).unwrap();
        let error = deliver(2, progress.unix_time(1001)).unwrap_err();
        assert_eq!(error.to_string(), "a message came 1.00 ns early");
        assert_eq!((tally.latency.len(), tally.latency.max()), (1, 100));
    }
}
