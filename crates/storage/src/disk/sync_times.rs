//! How long syncs take.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// A histogram.
#[derive(Debug, Default)]
pub struct SyncTimes {
    /// One for each bound, and one for the rest.
    counts: [AtomicU64; Self::BOUNDS.len() + 1],
    total_micros: AtomicU64,
}

impl SyncTimes {
    /// In microseconds.
    pub const BOUNDS: [u64; 11] =
        [100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 100_000, 500_000, 2_500_000];

    pub(super) fn record(&self, time: Duration) {
        let micros = time.as_micros() as u64;
        self.counts[Self::BOUNDS.partition_point(|&bound| bound < micros)]
            .fetch_add(1, Ordering::Relaxed);
        self.total_micros.fetch_add(micros, Ordering::Relaxed);
    }

    /// How many took no longer than each bound, and then how many there were.
    pub fn cumulative_counts(&self) -> [u64; Self::BOUNDS.len() + 1] {
        let mut sum = 0;
        self.counts.each_ref().map(|count| {
            sum += count.load(Ordering::Relaxed);
            sum
        })
    }

    pub fn total(&self) -> Duration {
        Duration::from_micros(self.total_micros.load(Ordering::Relaxed))
    }
}
