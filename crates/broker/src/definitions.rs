//! The topology with its log. A command is applied and appended under one lock, so the log holds
//! commands in their order, and ahead of any message that relies on them.

use leveret_storage::Ticket;
use leveret_topology::{Command as Change, Topology};

use crate::Broker;
use crate::mail::Command;
use crate::shard::Charter;

pub(crate) struct Definitions {
    pub topology: Topology,
    /// Covers every command so far.
    pub ticket: Ticket,
    /// The commands that no checkpoint has taken yet.
    pub recent: Vec<Vec<u8>>,
}

impl Broker {
    /// Also tells the shards of new queues, and of exchanges that they keep something for.
    pub(crate) fn commit(&self, definitions: &mut Definitions, change: Change) {
        let Definitions { topology, ticket, recent } = definitions;
        let id = topology.next_queue_id();
        let record = topology.apply(change);
        *ticket = self.log.append_topology(&record);
        recent.push(record);
        self.log.submit();
        // Logged before its shard hears of it, so that no checkpoint holds an unlogged queue.
        if let Some(charter) = Charter::of(topology, id) {
            self.send_to(id, Command::Create(id, Box::new(charter)));
        }
        for id in topology.take_ended() {
            self.shards.iter().for_each(|shard| _ = shard.send(Command::ExchangeEnded(id)));
        }
    }
}
