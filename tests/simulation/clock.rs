//! Time that passes only when a test says so.

use std::future::poll_fn;
use std::sync::{Arc, Mutex};
use std::task::{Poll, Waker};

use leveret_broker::{Clock, Sleep};

#[derive(Clone)]
pub struct VirtualClock(Arc<Mutex<State>>);

struct State {
    now: u64,
    sleepers: Vec<(u64, Waker)>,
}

impl Default for VirtualClock {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(State { now: 1_800_000_000_000, sleepers: Vec::new() })))
    }
}

impl VirtualClock {
    pub fn pass(&self, millis: u64) {
        let State { now, sleepers } = &mut *self.0.lock().unwrap();
        *now += millis;
        sleepers.extract_if(.., |(time, _)| time <= now).for_each(|(_, waker)| waker.wake());
    }

    /// How long the first sleeper has to go.
    pub fn next_alarm(&self) -> Option<u64> {
        let state = self.0.lock().unwrap();
        state.sleepers.iter().map(|(time, _)| time - state.now).min()
    }
}

impl Clock for VirtualClock {
    fn now(&self) -> u64 {
        self.0.lock().unwrap().now
    }

    fn sleep_until(&self, time: u64) -> Sleep {
        let (clock, mut is_listed) = (self.clone(), false);
        Box::pin(poll_fn(move |cx| {
            let mut state = clock.0.lock().unwrap();
            if state.now >= time {
                return Poll::Ready(());
            }
            if !std::mem::replace(&mut is_listed, true) {
                state.sleepers.push((time, cx.waker().clone()));
            }
            Poll::Pending
        }))
    }
}
