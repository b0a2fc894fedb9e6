//! How much memory there is, and how much of it and of its files the process uses.

use leveret_config::Config;
use leveret_management::Vitals;
use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub struct Memory {
    /// The machine's, or the container's if that is less.
    pub total: u64,
    pub watermark: u64,
    system: System,
}

impl Memory {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut system = System::new()?;
        system.refresh_memory();
        let own = refreshed(&mut system).and_then(Process::cgroup_limits);
        let measured = own.map_or(system.total_memory(), |limits| limits.total_memory);
        let total = config.total_memory_override.unwrap_or(measured);
        Ok(Self { total, watermark: config.memory_high_watermark.bytes(total).min(total), system })
    }

    /// Without the sockets.
    pub fn vitals(&mut self) -> Vitals {
        let process = refreshed(&mut self.system);
        Vitals {
            memory_used: process.map_or(0, Process::memory),
            memory_limit: self.watermark,
            memory_total: self.total,
            files_used: process.and_then(Process::open_files).unwrap_or(0) as u64,
            files_limit: process.and_then(Process::open_files_limit).unwrap_or(0) as u64,
            ..Vitals::default()
        }
    }

    /// Whether resident memory is over the watermark.
    pub fn is_short(&mut self) -> bool {
        refreshed(&mut self.system).is_some_and(|process| process.memory() > self.watermark)
    }
}

fn refreshed(system: &mut System) -> Option<&Process> {
    let pid = sysinfo::get_current_pid().ok()?;
    let only_memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    _ = system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    system.process(pid)
}
