//! Another broker, which the developer runs and may give us commands to control.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};
use leveret_bench::{Uri, interrupt};

use super::broker::Broker;

/// RabbitMQ needs several minutes to recover a large backlog.
const LONGEST_START: Duration = Duration::from_secs(1800);

// No `Debug`: the URI holds a password.
#[derive(Clone, clap::Args)]
#[group(id = "peer_options")]
#[command(next_help_heading = "Peer")]
pub struct Args {
    /// A running broker to compare with, as amqp://USER:PASSWORD@HOST:PORT/VHOST
    #[arg(long, value_name = "URI")]
    peer: Option<String>,

    /// Its TLS listener, as amqps://...; without one it is left out of the TLS rows
    #[arg(long, value_name = "URI", requires = "peer")]
    peer_tls: Option<String>,

    /// The authority of its certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "peer_tls")]
    peer_ca_file: Option<PathBuf>,

    /// Its process id, for CPU and memory figures; or a shell command that prints it
    #[arg(long, value_name = "PID|COMMAND", requires = "peer")]
    peer_pid: Option<String>,

    /// A shell command that ends it with SIGKILL. It is then restarted for each footprint row
    #[arg(long, value_name = "COMMAND", requires_all = ["peer", "peer_start"])]
    peer_kill: Option<String>,

    /// A shell command that starts it again on the same data
    #[arg(long, value_name = "COMMAND", requires = "peer_kill")]
    peer_start: Option<String>,
}

pub struct Peer {
    args: Args,
    uri: Uri,
    tls_uri: Option<Uri>,
    pid: Option<u32>,
    start_time: Option<Duration>,
}

impl Peer {
    pub fn find(args: &Args) -> Result<Option<Self>> {
        let Some(uri) = &args.peer else { return Ok(None) };
        ensure!(
            args.peer_kill.is_none() || args.fixed_pid().is_none(),
            "a restart changes the peer's process id: give --peer-pid a command that prints it"
        );
        let tls_uri = args
            .peer_tls
            .as_ref()
            .map(|uri| Uri::parse(uri, args.peer_ca_file.as_deref()))
            .transpose()?;
        let peer = Self {
            args: args.clone(),
            uri: uri.parse()?,
            tls_uri,
            pid: args.pid()?,
            start_time: None,
        };
        peer.connect()?.close()?;
        Ok(Some(peer))
    }

    /// Returns the time to the first connection. The command may return or stay in the foreground.
    fn start(&self, command: &str) -> Result<Duration> {
        let began = Instant::now();
        // In a group of its own, so that Ctrl-C does not reach the peer.
        let mut starter = shell(command).process_group(0).spawn()?;
        let client = loop {
            let failure = match self.connect() {
                Ok(client) => break client,
                Err(failure) => failure,
            };
            let status = starter.try_wait()?;
            ensure!(status.is_none_or(|status| status.success()), "--peer-start failed");
            ensure!(began.elapsed() < LONGEST_START, "the peer did not start: {failure:#}");
            interrupt::check()?;
            thread::sleep((began.elapsed() / 100).max(Duration::from_millis(1)));
        };
        let start_time = began.elapsed();
        thread::spawn(move || starter.wait());
        client.close().map(|()| start_time)
    }
}

impl Args {
    fn fixed_pid(&self) -> Option<u32> {
        self.peer_pid.as_ref()?.parse().ok()
    }

    fn pid(&self) -> Result<Option<u32>> {
        let (Some(command), None) = (&self.peer_pid, self.fixed_pid()) else {
            return Ok(self.fixed_pid());
        };
        let output = shell(command).stdout(Stdio::piped()).output()?;
        let pid = String::from_utf8_lossy(&output.stdout).trim().parse();
        pid.map(Some).context("the --peer-pid command printed no process id")
    }
}

/// Its output goes to stderr, away from the results.
fn shell(command: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdin(Stdio::null()).stdout(io::stderr()).stderr(io::stderr());
    shell
}

impl Broker for Peer {
    fn uri(&self) -> &Uri {
        &self.uri
    }

    fn tls_uri(&self) -> Option<&Uri> {
        self.tls_uri.as_ref()
    }

    fn pid(&self) -> Option<u32> {
        self.pid
    }

    fn restart(&mut self) -> Result<bool> {
        let (Some(kill), Some(start)) = (&self.args.peer_kill, &self.args.peer_start) else {
            return Ok(false);
        };
        ensure!(shell(kill).status()?.success(), "--peer-kill failed");
        self.start_time = Some(self.start(start)?);
        self.pid = self.args.pid()?;
        Ok(true)
    }

    fn start_time(&self) -> Option<Duration> {
        self.start_time
    }
}
