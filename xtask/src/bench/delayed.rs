//! The scenarios with a backlog of delayed messages.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, ensure};
use leveret_bench::process::Memory;
use leveret_bench::{Span, Workload};

use super::figure::{Figure, Unit};
use super::trial::Trial;

const SHORTEST_DELAY: Duration = Duration::from_secs(20);
const DUE_PER_MILLISECOND: u64 = 10;
const FIRING: Duration = Duration::from_secs(30);
/// For the consumer to clear what fell due before it came.
const CATCHING_UP: Duration = Duration::from_secs(1);
const SAMPLING: Duration = Duration::from_millis(50);

impl Trial<'_> {
    pub fn delayed(&mut self, workload: Workload) -> Result<()> {
        let min = SHORTEST_DELAY.as_millis() as u32;
        let max = min + u32::try_from(self.scale.backlog / DUE_PER_MILLISECOND)?;
        let workload = Workload { delay: Some(Span { min, max }), ..workload };
        // The rate is steady once the last message may be due, and until the first must be.
        let steady_until = Instant::now() + Duration::from_millis(max.into());
        self.with_backlog(workload, |trial, drain, _| {
            let steady_from = Instant::now() + SHORTEST_DELAY;
            trial.record_memory("filled")?;
            trial.crash(drain)?;

            let now = Instant::now();
            let warmup = steady_from.saturating_duration_since(now).max(CATCHING_UP);
            let duration = steady_until.saturating_duration_since(now + warmup).min(FIRING);
            ensure!(!duration.is_zero(), "--backlog is too small to fall due at a steady rate");
            let firing = Workload { count: None, warmup, duration, ..drain.clone() };
            let (report, peak) = peak_anonymous(trial.broker.pid(), || trial.broker.load(&firing))?;
            trial.record(Figure::rate("firing", &report));
            if let Some(bytes) = peak {
                trial.record(Figure::new("firing, peak anonymous", Unit::Bytes, bytes as f64));
            }
            trial.record_lateness(&report)
        })
    }

    /// The drain fails unless every message arrives, once and not early.
    pub fn survival(&mut self, workload: Workload) -> Result<()> {
        self.with_backlog(workload, |trial, drain, _| {
            trial.crash(drain)?;
            let report = trial.broker.load(drain)?;
            trial.record(Figure::new("all arrived after", Unit::Seconds, report.seconds));
            trial.record_memory("drained")
        })
    }
}

/// Samples the process during `work`, since the kernel's own peak includes mapped files.
fn peak_anonymous<T>(
    pid: Option<u32>,
    work: impl FnOnce() -> Result<T>,
) -> Result<(T, Option<u64>)> {
    let (working, done) = mpsc::channel::<()>();
    let sampler = thread::spawn(move || {
        let mut peak = 0;
        while done.recv_timeout(SAMPLING) == Err(RecvTimeoutError::Timeout) {
            peak = peak.max(Memory::of(pid?).ok()?.anonymous);
        }
        Some(peak)
    });
    let outcome = work();
    drop(working);
    Ok((outcome?, sampler.join().map_err(|_| anyhow!("cannot sample the memory use"))?))
}
