//! One run of one row on one broker.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use leveret_bench::amqp::Topology;
use leveret_bench::process::{CpuTime, Memory};
use leveret_bench::{Report, Workload, interrupt};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::Scale;
use super::broker::Broker;
use super::figure::{Figure, Unit};
use super::workloads::{Row, Scenario};

/// How long a broker gets to finish background work before its memory is read.
const SETTLING: Duration = Duration::from_secs(3);
/// CPU time comes in steps of 10 ms, which this turns into 0.1%.
const IDLING: Duration = Duration::from_secs(10);

pub struct Trial<'a> {
    /// For progress lines.
    pub label: String,
    pub broker: &'a mut dyn Broker,
    pub scale: &'a Scale,
    /// Added to as they come, so that a failure keeps the earlier ones.
    pub figures: &'a mut Vec<Figure>,
}

impl Trial<'_> {
    pub fn run(&mut self, row: &Row) -> Result<()> {
        let workload = self.scale.workload(row)?;
        match row.scenario {
            Scenario::Rate => self.record(Figure::rate("rate", &self.broker.load(&workload)?)),
            Scenario::TlsRate => {
                self.record(Figure::rate("rate", &self.broker.load_over_tls(&workload)?))
            }
            Scenario::Latency => {
                let figures = latency_figures(&self.broker.load(&workload)?)?;
                figures.into_iter().for_each(|figure| self.record(figure));
            }
            Scenario::Lateness => self.record_lateness(&self.broker.load(&workload)?)?,
            Scenario::Delayed => self.delayed(workload)?,
            Scenario::Survival => self.survival(workload)?,
            Scenario::Backlog(neighbours) => self.backlog(workload, neighbours)?,
            Scenario::Requeue => self.requeue(workload)?,
            Scenario::Start => {
                self.record_start_time("first connection");
                self.record_memory("idle")?;
            }
            Scenario::Connections(count) => self.connections(count)?,
            Scenario::Queues => self.queues(&workload)?,
        }
        Ok(())
    }

    fn connections(&mut self, count: usize) -> Result<()> {
        let mut files = getrlimit(Resource::Nofile);
        files.current = files.maximum;
        setrlimit(Resource::Nofile, files).context("cannot raise the limit on open files")?;
        // Growing this process's table of descriptors is slow, and not the broker's doing.
        _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), count as i32 + 100);

        let clients = self.record_cost("open all", count, |broker| {
            (0..count).map(|_| interrupt::check().and(broker.connect())).collect::<Result<Vec<_>>>()
        })?;
        clients.into_iter().try_for_each(|client| client.close())
    }

    fn queues(&mut self, workload: &Workload) -> Result<()> {
        let mut client = self.broker.connect()?;
        let mut topology = Topology::new(workload)?;
        let count = workload.queues as usize;
        let declared = self.record_cost("declare all", count, |_| topology.declare(&mut client));
        let outcome = declared.and_then(|()| self.record_idle_cpu());
        outcome.and(topology.delete(self.broker.uri())).and_then(|_| client.close())
    }

    /// Records how long `create` takes to make `count` things, and the memory that each needs.
    fn record_cost<T>(
        &mut self,
        name: &str,
        count: usize,
        create: impl FnOnce(&dyn Broker) -> Result<T>,
    ) -> Result<T> {
        let before = self.settled_memory()?;
        let began = Instant::now();
        let created = create(self.broker)?;
        self.record(Figure::new(name, Unit::Seconds, began.elapsed().as_secs_f64()));
        if let Some((before, after)) = before.zip(self.settled_memory()?) {
            let growth = after.anonymous as f64 - before.anonymous as f64;
            self.record(Figure::new("memory each", Unit::Bytes, growth / count as f64));
        }
        Ok(created)
    }

    fn record_idle_cpu(&mut self) -> Result<()> {
        let Some(pid) = self.broker.pid() else { return Ok(()) };
        let before = CpuTime::of(pid)?;
        thread::sleep(IDLING);
        let cores = CpuTime::of(pid)?.since(&before).total / IDLING.as_secs_f64();
        self.record(Figure::new("idle CPU", Unit::Cores, cores));
        Ok(())
    }

    fn settled_memory(&self) -> Result<Option<Memory>> {
        let Some(pid) = self.broker.pid() else { return Ok(None) };
        thread::sleep(SETTLING);
        interrupt::check()?;
        Memory::of(pid).map(Some)
    }

    /// The peak is that since the previous call, or else since the broker started.
    pub fn record_memory(&mut self, state: &str) -> Result<()> {
        let Some((pid, memory)) = self.broker.pid().zip(self.settled_memory()?) else {
            return Ok(());
        };
        let mut kinds = vec![("anonymous", memory.anonymous), ("resident", memory.resident)];
        // The peak of another user's process cannot be reset, and would say nothing of this state.
        kinds.extend(Memory::reset_peak(pid).map(|()| ("peak resident", memory.peak_resident)));
        for (kind, bytes) in kinds {
            self.record(Figure::new(format!("{state}, {kind}"), Unit::Bytes, bytes as f64));
        }
        Ok(())
    }

    pub fn record_lateness(&mut self, report: &Report) -> Result<()> {
        let micros = report.latency_us.context("nothing fell due")?;
        for (name, value) in [("p50", micros.p50), ("p99", micros.p99), ("max", micros.max)] {
            self.record(Figure::new(format!("lateness {name}"), Unit::Seconds, value / 1e6));
        }
        Ok(())
    }

    pub fn record_start_time(&mut self, name: &str) {
        if let Some(time) = self.broker.start_time() {
            self.record(Figure::new(name, Unit::Seconds, time.as_secs_f64()));
        }
    }

    pub fn record(&mut self, figure: Figure) {
        eprintln!("{}: {} {}", self.label, figure.name, figure.unit.show(figure.value));
        self.figures.push(figure);
    }
}

pub fn latency_figures(report: &Report) -> Result<[Figure; 2]> {
    let micros = report.latency_us.context("nothing was delivered")?;
    Ok([
        Figure::new("p50", Unit::Seconds, micros.p50 / 1e6),
        Figure::new("p99", Unit::Seconds, micros.p99 / 1e6).with_cpu(report),
    ])
}
