//! `leveret publish` and `leveret consume`, which speak AMQP for speed.

mod consume;
mod publish;
mod records;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use leveret_bench::amqp::Client;
use leveret_bench::{Uri, units};

pub use consume::Consume;
pub use publish::Publish;

#[derive(clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Connection")]
struct Broker {
    /// The broker, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST [defaults: guest, guest, 5672 or 5671, /]
    // Not parsed by clap, whose errors quote the value.
    #[arg(long, env = "AMQP_URI", hide_env_values = true, default_value = "amqp://localhost")]
    url: String,
    /// With amqps://, trust the authorities in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// How long to wait for an answer from the broker
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = units::parse_seconds)]
    timeout: Duration,
}

impl Broker {
    fn connect(&self) -> Result<Client> {
        Client::connect(&Uri::parse(&self.url, self.ca_file.as_deref())?, self.timeout)
    }
}

/// Text that AMQP can carry as a short string.
fn short(text: &str) -> Result<String> {
    ensure!(text.len() <= 255, "it is longer than 255 bytes");
    Ok(text.into())
}
