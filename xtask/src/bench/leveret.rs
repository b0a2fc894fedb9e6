//! Builds Leveret and runs it on an empty data directory.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use leveret_bench::Uri;
use leveret_bench::amqp::Client;
use tempfile::TempDir;

use super::broker::{Broker, PATIENCE};

const CONFIG_FILE: &str = "leveret.conf";
/// Any free port; and its stderr is ours, which routine lines would clutter.
const BASE_CONFIG: &str = "listeners.tcp.1 = 127.0.0.1:0\nlog.console.level = warning";

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is inside the workspace")
}

fn target_dir() -> PathBuf {
    workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Under `target/` and not the temporary directory, which may be in memory and sync for free.
fn scratch_dir() -> PathBuf {
    target_dir().join("bench")
}

/// Returns the path of the binary.
pub fn build(profile: &str) -> Result<PathBuf> {
    let status = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
        .args(["build", "--package", "leveret", "--profile", profile])
        .current_dir(workspace())
        .status()?;
    ensure!(status.success(), "cannot build Leveret");
    Ok(target_dir().join(if profile == "dev" { "debug" } else { profile }).join("leveret"))
}

pub struct Leveret {
    // Before `home`, so that it ends before its files go.
    process: Process,
    uri: Uri,
    start_time: Duration,
    binary: PathBuf,
    home: TempDir,
}

impl Leveret {
    /// `settings` are further lines for its configuration.
    pub fn start(binary: &Path, settings: &[String]) -> Result<Self> {
        fs::create_dir_all(scratch_dir())?;
        let home = tempfile::Builder::new().prefix("node-").tempdir_in(scratch_dir())?;
        let config = format!("{BASE_CONFIG}\n{}\n", settings.join("\n"));
        fs::write(home.path().join(CONFIG_FILE), config)?;
        let (process, uri, start_time) = launch(binary, home.path())?;
        Ok(Self { process, uri, start_time, binary: binary.into(), home })
    }
}

fn launch(binary: &Path, home: &Path) -> Result<(Process, Uri, Duration)> {
    let mut command = Command::new(binary);
    command.arg("serve").arg("--config").arg(home.join(CONFIG_FILE));
    command.arg("--data-dir").arg(home.join("data"));
    command.stdin(Stdio::null()).stdout(Stdio::piped());

    let began = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {}", binary.display()))?;
    let mut process = Process(child);
    let uri = process.await_ready()?;
    let client = Client::connect(&uri, PATIENCE)?;
    let start_time = began.elapsed();
    client.close()?;
    Ok((process, uri, start_time))
}

impl Broker for Leveret {
    fn uri(&self) -> &Uri {
        &self.uri
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.0.id())
    }

    fn restart(&mut self) -> Result<bool> {
        self.process.kill();
        (self.process, self.uri, self.start_time) = launch(&self.binary, self.home.path())?;
        Ok(true)
    }

    fn start_time(&self) -> Option<Duration> {
        Some(self.start_time)
    }
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    fn await_ready(&mut self) -> Result<Uri> {
        let mut address = None;
        for line in BufReader::new(self.0.stdout.as_mut().context("no stdout")?).lines() {
            let line = line?;
            if let Some(listener) = line.strip_prefix("AMQP 0-9-1 listening on ") {
                address.get_or_insert(format!("amqp://{listener}"));
            } else if line == "Leveret is ready" {
                return address.context("Leveret printed no AMQP address")?.parse();
            }
        }
        bail!("Leveret ended before it was ready: {}", self.0.wait()?)
    }

    fn kill(&mut self) {
        // These fail only if it has already gone.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
