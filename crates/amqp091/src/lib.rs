//! AMQP 0-9-1 as RabbitMQ speaks it. A [`Session`] turns bytes into calls on the broker and the
//! broker's events into bytes; it sees no socket and no clock.

mod channel;
mod confirms;
mod connection;
mod endpoint;
mod fault;
mod handshake;
mod output;
mod session;

pub use endpoint::{Endpoint, Options};
pub use output::Output;
pub use session::{Session, Stall};
