//! Publishes and settlements that take effect together, also across a crash.

use std::sync::Arc;

use super::{Client, PrefetchLimit, Serial};
use crate::outgoing::Outgoing;
use crate::{Held, Outcome, Unsettled};

#[derive(Default)]
pub struct Transaction {
    pub(super) outgoing: Outgoing,
    settlements: Vec<(Held, Outcome)>,
}

impl Transaction {
    /// Roughly the memory that its messages take.
    pub fn weight(&self) -> usize {
        self.outgoing.weight()
    }

    pub fn settle(&mut self, held: Held, outcome: Outcome) {
        self.settlements.push((held, outcome));
    }

    pub fn holds_messages(&self) -> bool {
        !self.settlements.is_empty()
    }

    /// What was settled in it is held again.
    pub fn roll_back(self, unsettled: &mut Unsettled) {
        self.settlements.into_iter().for_each(|(held, _)| unsettled.put_back(held));
    }
}

impl Client {
    /// The transaction is durable once [`Self::stored_through`] reaches the result.
    pub fn commit(&mut self, transaction: Transaction, limit: &mut PrefetchLimit) -> Serial {
        self.flush();
        transaction
            .settlements
            .into_iter()
            .for_each(|(held, outcome)| self.settle(held, outcome, limit));
        let (serial, settlements) = (self.current_batch(), std::mem::take(&mut self.settlements));
        self.hand_over(transaction.outgoing, settlements, Some(Arc::new(self.broker.log.hold())));
        serial
    }
}
