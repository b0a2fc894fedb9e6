//! Time, as far as a test on a busy machine can rely on it.

use super::*;

/// Longer than any test, in milliseconds.
pub const NEVER: u32 = 600_000;

/// Checks lower bounds only: anything may happen late.
pub struct Stopwatch(Instant);

impl Stopwatch {
    pub fn start() -> Self {
        Self(Instant::now())
    }

    #[track_caller]
    pub fn assert_at_least(&self, millis: u32) {
        let elapsed = self.0.elapsed();
        assert!(
            elapsed >= Duration::from_millis(millis.into()),
            "{elapsed:?} is under {millis} ms"
        );
    }
}

impl Login {
    /// Returns once a message with that TTL has expired, so that the broker has seen the time pass.
    pub fn let_pass(&self, millis: u32) {
        let mut client = self.connect();
        let alarm = client.call(exclusive("")).queue.to_string();
        let arguments = dying_into(&alarm, table! {});
        let timer = client.call(queue::Declare { arguments, ..exclusive("") }).queue;
        client.call(consume_no_ack(&alarm, "alarm"));
        client.send(publish("", timer.as_str(), "").expiring(millis));
        client.pushed();
        client.close();
    }
}

impl Broker {
    pub fn let_pass(&self, millis: u32) {
        self.login().let_pass(millis);
    }
}
