//! The topology with its log. A command is applied and appended under one lock, so the log holds
//! commands in their order, and ahead of any message that relies on them.

use leveret_storage::{Log, Ticket};
use leveret_topology::{Command, Topology};

pub(crate) struct Definitions {
    pub topology: Topology,
    /// Covers every command so far.
    pub ticket: Ticket,
    /// The commands that no checkpoint has taken yet.
    pub recent: Vec<Vec<u8>>,
}

impl Definitions {
    pub fn commit(&mut self, command: Command, log: &Log) {
        let record = self.topology.apply(command);
        self.ticket = log.append_topology(&record);
        self.recent.push(record);
        log.submit();
    }
}
