//! AMQP 0-9-1 frames and methods, for both ends of a connection. Decoding borrows from the input
//! and allocates nothing.

pub mod frame;
mod method;
#[cfg(test)]
mod tests;

pub use frame::{ContentHeader, Frame, FrameError, FrameKind, PROTOCOL_HEADER};
pub use leveret_message::wire::LongStr;
pub use method::{Method, MethodError, MethodId};
