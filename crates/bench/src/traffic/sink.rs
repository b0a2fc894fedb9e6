//! A consumer's side of the traffic: checks each delivery, and reports them once per read.

use anyhow::{Context, Result};

use super::ledger::Ledger;
use super::{Audit, Layout, Stamp};
use crate::Workload;
use crate::engine::Turn;
use crate::progress::Nanos;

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
    /// Send times and the number of deliveries in a row that bore each.
    send_times: Vec<(Nanos, u64)>,
    /// Stamps from an earlier run are on another clock.
    is_timed: bool,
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
            send_times: Vec::new(),
            is_timed: workload.drain_only.is_none(),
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
        match self.send_times.last_mut() {
            Some((sent_at, count)) if *sent_at == stamp.sent_at => *count += 1,
            _ => self.send_times.push((stamp.sent_at, 1)),
        }
        Ok(())
    }

    fn find(&self, queue: usize, flow: usize) -> Result<usize> {
        let key = |account: &Account| (account.ledger.queue, account.ledger.flow);
        let found = self.accounts.binary_search_by_key(&(queue, flow), key).ok();
        found.with_context(|| format!("queue {queue} gave a message that was not sent to it"))
    }

    /// Reports what was accepted since the last call as having arrived at `now`.
    pub fn report(&mut self, turn: &mut Turn, now: Nanos) {
        for index in self.touched.drain(..) {
            let Account { ledger, unreported } = &mut self.accounts[index];
            let publisher = self.layout.publisher_of(ledger.flow);
            turn.progress.add_delivered(publisher, self.layout.copy_in(ledger.queue), *unreported);
            turn.tally.delivered += std::mem::take(unreported);
            turn.tally.last_progress = now;
        }
        for (sent_at, count) in self.send_times.drain(..).filter(|_| self.is_timed) {
            turn.tally.latency.saturating_record_n(now.saturating_sub(sent_at), count);
        }
    }

    pub fn audit(&self, audit: &mut Audit) {
        self.accounts.iter().for_each(|account| audit.record_ledger(&account.ledger));
    }
}
