//! Tests that see the broker only as its clients and its operator do.
//!
//! Each test starts its own `leveret`. With `LEVERET_TEST_URI` set, all but the `process` tests use
//! that broker instead, which is how they are checked against RabbitMQ:
//!
//! ```text
//! LEVERET_TEST_URI=amqp://guest:guest@127.0.0.1:5672 cargo test --test blackbox -- --skip process::
//! ```
//!
//! Where Leveret differs on purpose, the test branches on `is_leveret`.

#![allow(clippy::unwrap_used, reason = "the helpers are test code too")]

#[macro_use]
mod support;

mod acknowledging;
mod arguments;
mod channels;
mod connecting;
mod consuming;
mod content;
mod exchanges;
mod framing;
mod patterns;
mod prefetch;
#[cfg(unix)]
mod process;
mod publishing;
mod queues;
mod reply_to;
mod routing;
mod transactions;
