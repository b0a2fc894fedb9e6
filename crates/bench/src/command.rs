//! The `leveret bench` command.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::Result;

use crate::{Uri, Watch, Workload, amqp, interrupt};

/// Measure the throughput and latency of an AMQP 0-9-1 broker
///
/// Declares durable queues under a random name, sends numbered messages through them, and deletes
/// them. A message that is lost, repeated, early or out of order fails the run.
// No `Debug`: the URI holds a password.
#[derive(Clone, clap::Args)]
#[group(id = "bench")]
#[command(after_long_help = EXAMPLES)]
pub struct Args {
    /// The broker, as amqp[s]://USER:PASSWORD@HOST:PORT/VHOST [defaults: guest, guest, 5672 or 5671, /]
    // Not parsed by clap, whose errors quote the value.
    #[arg(env = "AMQP_URI", hide_env_values = true)]
    uri: String,

    /// With amqps://, trust the authorities in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,

    /// Print the result as JSON
    #[arg(long)]
    json: bool,

    /// Do not print each second's rates on stderr
    #[arg(long, short)]
    quiet: bool,

    /// Also report the CPU time of this local process (Linux only)
    #[arg(long, value_name = "PID")]
    broker_pid: Option<u32>,

    #[command(flatten)]
    workload: Workload,
}

const EXAMPLES: &str = "\
Examples:
  Small messages, as fast as they go:
    leveret bench amqp://localhost
  Persistent, confirmed and acknowledged:
    leveret bench amqp://localhost --size 1KiB --persistent --confirm 1000 --ack 100
  Latency at a steady rate:
    leveret bench amqp://localhost --size 256 --rate 10000 --batch 1 --ack each
  How late delayed messages arrive:
    leveret bench amqp://localhost --rate 10000 --delay 100..900";

pub fn run(args: Args) -> Result<()> {
    let uri = Uri::parse(&args.uri, args.ca_file.as_deref())?;
    interrupt::catch()?;
    let watch = Watch { live: !args.quiet, broker_pid: args.broker_pid };
    let report = amqp::measure(&uri, &args.workload, watch)?;
    let text = if args.json { serde_json::to_string_pretty(&report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
