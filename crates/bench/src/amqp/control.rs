//! The methods that any connection may meet, whatever it is doing.

use anyhow::{Result, anyhow};
use leveret_amqp091_codec::Method;

use crate::engine::{Turn, Wait};
use crate::progress::Phase;

pub const CLOSE: Method = Method::ConnectionClose { code: 200, text: b"", class: 0, method: 0 };

/// Explains a method that came in place of what was expected.
#[cold]
pub fn unexpected(method: Method) -> anyhow::Error {
    let show = String::from_utf8_lossy;
    match method {
        Method::ConnectionClose { code, text, .. } => {
            anyhow!("the broker closed the connection: {code} {}", show(text))
        }
        Method::ChannelClose { code, text, .. } => {
            anyhow!("the broker closed the channel: {code} {}", show(text))
        }
        Method::ConnectionBlocked { reason } => {
            anyhow!("the broker blocked the connection: {}", show(reason))
        }
        Method::BasicNack { delivery_tag, .. } => {
            anyhow!("the broker refused message {delivery_tag} (basic.nack)")
        }
        Method::BasicCancel { .. } => {
            anyhow!("the broker cancelled the consumer: was its queue deleted?")
        }
        other => anyhow!("unexpected {} from the broker", other.id().name().unwrap_or("method")),
    }
}

/// How far a session's closing handshake has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Farewell {
    Due,
    Sent,
    /// Answered already, or with nobody to answer it.
    Needless,
}

impl Farewell {
    /// Appends `connection.close` when its time has come, or says why there is nothing to send.
    pub fn write(&mut self, turn: &Turn, out: &mut Vec<u8>) -> Result<(), Wait> {
        match (turn.phase, *self) {
            (Phase::Closing, Self::Due) => {
                CLOSE.write(0, out);
                *self = Self::Sent;
                Ok(())
            }
            (Phase::Closing, Self::Needless) => Err(Wait::Closed),
            _ => Err(Wait::Socket),
        }
    }

    /// Takes a method that the session has no use for, which is an error unless it is the answer.
    pub fn receive(&mut self, method: Method) -> Result<()> {
        if (*self, method) != (Self::Sent, Method::ConnectionCloseOk) {
            return Err(unexpected(method));
        }
        *self = Self::Needless;
        Ok(())
    }
}
