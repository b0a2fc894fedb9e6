//! The system's clock, for the broker.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use leveret_broker::{Clock, Sleep};

/// A sleep does not notice when the clock is set.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub struct SystemClock;

fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

impl Clock for SystemClock {
    fn now(&self) -> u64 {
        since_epoch().as_millis() as u64
    }

    fn sleep_until(&self, time: u64) -> Sleep {
        let left = Duration::from_millis(time).saturating_sub(since_epoch());
        // Made when first polled, which is on an event loop.
        Box::pin(async move { tokio::time::sleep(left.min(LONGEST_SLEEP)).await })
    }
}
