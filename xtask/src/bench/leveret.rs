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
const CERTIFICATE_FILE: &str = "certificate.pem";
/// Any free ports; and its stderr is ours, which routine lines would clutter.
const BASE_CONFIG: &str = "
    listeners.tcp.1 = 127.0.0.1:0
    management.tcp.ip = 127.0.0.1
    management.tcp.port = 0
    prometheus.tcp.listener = 127.0.0.1:0
    log.console.level = warning";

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
    uris: Uris,
    start_time: Duration,
    binary: PathBuf,
    home: TempDir,
}

struct Uris {
    plain: Uri,
    tls: Option<Uri>,
}

impl Leveret {
    /// `settings` are further lines for its configuration.
    pub fn start(binary: &Path, settings: &[String], with_tls: bool) -> Result<Self> {
        fs::create_dir_all(scratch_dir())?;
        let home = tempfile::Builder::new().prefix("node-").tempdir_in(scratch_dir())?;
        let mut config = format!("{BASE_CONFIG}\n{}\n", settings.join("\n"));
        if with_tls {
            let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
            fs::write(
                home.path().join(CERTIFICATE_FILE),
                own.cert.pem() + &own.signing_key.serialize_pem(),
            )?;
            config += &format!(
                "listeners.ssl.1 = 127.0.0.1:0\nssl_options.certfile = {CERTIFICATE_FILE}"
            );
        }
        fs::write(home.path().join(CONFIG_FILE), config)?;
        let (process, uris, start_time) = launch(binary, home.path())?;
        Ok(Self { process, uris, start_time, binary: binary.into(), home })
    }
}

fn launch(binary: &Path, home: &Path) -> Result<(Process, Uris, Duration)> {
    let mut command = Command::new(binary);
    command.arg("serve").arg("--config").arg(home.join(CONFIG_FILE));
    command.arg("--data-dir").arg(home.join("data"));
    command.stdin(Stdio::null()).stdout(Stdio::piped());

    let began = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {}", binary.display()))?;
    let mut process = Process(child);
    let uris = process.await_ready(home)?;
    let client = Client::connect(&uris.plain, PATIENCE)?;
    let start_time = began.elapsed();
    client.close()?;
    Ok((process, uris, start_time))
}

impl Broker for Leveret {
    fn uri(&self) -> &Uri {
        &self.uris.plain
    }

    fn tls_uri(&self) -> Option<&Uri> {
        self.uris.tls.as_ref()
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.0.id())
    }

    fn restart(&mut self) -> Result<bool> {
        self.process.kill();
        (self.process, self.uris, self.start_time) = launch(&self.binary, self.home.path())?;
        Ok(true)
    }

    fn start_time(&self) -> Option<Duration> {
        Some(self.start_time)
    }
}

/// Killed when dropped.
struct Process(Child);

impl Process {
    fn await_ready(&mut self, home: &Path) -> Result<Uris> {
        let (mut plain, mut tls) = (None, None);
        for line in BufReader::new(self.0.stdout.as_mut().context("no stdout")?).lines() {
            let line = line?;
            if let Some(listener) = line.strip_prefix("AMQP 0-9-1 listening on ") {
                plain.get_or_insert(format!("amqp://{listener}").parse()?);
            } else if let Some(listener) = line.strip_prefix("AMQP 0-9-1 over TLS listening on ") {
                tls = Some(Uri::parse(
                    &format!("amqps://{listener}"),
                    Some(&home.join(CERTIFICATE_FILE)),
                )?);
            } else if line == "Leveret is ready" {
                return Ok(Uris { plain: plain.context("Leveret printed no AMQP address")?, tls });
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
