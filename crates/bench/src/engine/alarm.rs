//! Ends a poll on time. Linux rounds epoll's timeout up to a millisecond, so it needs a timerfd.

use std::time::Duration;

use anyhow::Result;
use mio::{Registry, Token};

use crate::progress::{Nanos, Progress};

#[cfg(target_os = "linux")]
pub struct Alarm {
    timer: std::os::fd::OwnedFd,
    set_for: Option<Nanos>,
}

#[cfg(target_os = "linux")]
impl Alarm {
    pub fn new(registry: &Registry, token: Token) -> Result<Self> {
        use std::os::fd::AsRawFd;

        use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        let mut source = mio::unix::SourceFd(&timer.as_raw_fd());
        registry.register(&mut source, token, mio::Interest::READABLE)?;
        Ok(Self { timer, set_for: None })
    }

    /// Returns the timeout to poll with.
    pub fn set(&mut self, deadline: Nanos, progress: &Progress) -> Result<Option<Duration>> {
        use rustix::time::{Itimerspec, TimerfdTimerFlags, Timespec, timerfd_settime};

        // Setting the timer also clears it, so it is never read.
        if self.set_for.replace(deadline) != Some(deadline) {
            let it_value = time_until(deadline, progress).try_into()?;
            let once = Itimerspec { it_value, it_interval: Timespec::default() };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        Ok(None)
    }
}

#[cfg(not(target_os = "linux"))]
pub struct Alarm;

#[cfg(not(target_os = "linux"))]
impl Alarm {
    pub fn new(_: &Registry, _: Token) -> Result<Self> {
        Ok(Self)
    }

    pub fn set(&mut self, deadline: Nanos, progress: &Progress) -> Result<Option<Duration>> {
        Ok(Some(time_until(deadline, progress)))
    }
}

/// Never zero, which would switch a timerfd off.
fn time_until(deadline: Nanos, progress: &Progress) -> Duration {
    Duration::from_nanos(deadline.saturating_sub(progress.now()).max(1))
}
