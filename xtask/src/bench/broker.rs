//! What the scenarios need of a broker.

use std::time::Duration;

use anyhow::{Context, Result};
use leveret_bench::amqp::{self, Client};
use leveret_bench::{Report, Uri, Watch, Workload};

/// The longest wait for one answer from a broker.
pub const PATIENCE: Duration = Duration::from_secs(300);

pub trait Broker {
    fn uri(&self) -> &Uri;

    fn tls_uri(&self) -> Option<&Uri>;

    /// `None` if its CPU time and memory cannot be read.
    fn pid(&self) -> Option<u32>;

    /// Kills it with SIGKILL and starts it on the same data. Returns `false`, having done nothing,
    /// if there is no way to.
    fn restart(&mut self) -> Result<bool>;

    /// From the last start to the first connection, if that start was ours.
    fn start_time(&self) -> Option<Duration>;

    fn connect(&self) -> Result<Client> {
        Client::connect(self.uri(), PATIENCE)
    }

    fn load(&self, workload: &Workload) -> Result<Report> {
        self.load_at(self.uri(), workload)
    }

    fn load_over_tls(&self, workload: &Workload) -> Result<Report> {
        self.load_at(self.tls_uri().context("it has no TLS listener")?, workload)
    }

    fn load_at(&self, uri: &Uri, workload: &Workload) -> Result<Report> {
        amqp::measure(uri, workload, Watch { live: false, broker_pid: self.pid() })
    }
}
