//! The time, as the broker is told it.

use std::pin::Pin;

pub type Sleep = Pin<Box<dyn Future<Output = ()> + Send>>;

/// Counts milliseconds of Unix time, since deadlines must hold across a restart.
pub trait Clock: Send + Sync {
    fn now(&self) -> u64;

    /// May end early.
    fn sleep_until(&self, time: u64) -> Sleep;
}
