//! From `connection.start-ok` to `connection.open`.

use std::net::SocketAddr;

use leveret_amqp091_codec::{LongStr, Method};
use leveret_broker::{Client, User};
use leveret_message::{TableRef, Value};

use crate::fault::{self, Code, Fault};
use crate::{Endpoint, Output};

/// The specification's minimum, which old clients still ask for.
const MIN_FRAME_MAX: u32 = 4096;

/// What the two ends agreed on.
#[derive(Clone, Copy, Debug, Default)]
pub struct Agreement {
    pub frame_max: usize,
    pub channel_max: u16,
    pub heartbeat: u16,
    pub hears_blocked: bool,
    pub hears_cancel: bool,
    hears_login_failure: bool,
}

#[derive(Debug, Default)]
pub struct Handshake {
    user: Option<User>,
    tuned: bool,
    pub agreement: Agreement,
}

impl Handshake {
    /// Whether the client can be told of a fault, rather than just dropped.
    pub fn may_report_fault(&self) -> bool {
        self.tuned || self.user.is_some() || self.agreement.hears_login_failure
    }

    pub fn is_tuned(&self) -> bool {
        self.tuned
    }

    /// Returns the client once the connection is open.
    pub fn handle(
        &mut self,
        method: Method<'_>,
        endpoint: &Endpoint,
        peer: SocketAddr,
        output: &mut Output,
    ) -> Result<Option<Client>, Fault> {
        let options = &endpoint.options;
        match (method, &self.user, self.tuned) {
            (
                Method::ConnectionStartOk {
                    properties,
                    mechanism,
                    response: LongStr(response),
                    ..
                },
                None,
                _,
            ) => {
                let can = |name| match properties.get("capabilities") {
                    Some(Value::Table(capabilities)) => {
                        capabilities.get(name) == Some(Value::Bool(true))
                    }
                    _ => false,
                };
                self.agreement.hears_blocked = can("connection.blocked");
                self.agreement.hears_cancel = can("consumer_cancel_notify");
                self.agreement.hears_login_failure = can("authentication_failure_close");
                self.user = Some(log_in(mechanism, response, endpoint, peer)?);
                let (channel_max, frame_max, heartbeat) =
                    (options.channel_max, options.frame_max, options.heartbeat);
                output.method(0, Method::ConnectionTune { channel_max, frame_max, heartbeat });
            }
            (Method::ConnectionTuneOk { channel_max, frame_max, heartbeat }, Some(_), false) => {
                self.agreement.frame_max =
                    negotiate("frame_max", frame_max, MIN_FRAME_MAX, options.frame_max)? as usize;
                let channel_max = if channel_max == 0 { options.channel_max } else { channel_max };
                self.agreement.channel_max =
                    negotiate("channel_max", channel_max, 1, options.channel_max)?;
                self.agreement.heartbeat = heartbeat;
                self.tuned = true;
            }
            (Method::ConnectionOpen { vhost, .. }, Some(user), true) => {
                let client = endpoint.broker.connect(user.clone(), fault::text(vhost)?)?;
                output.method(0, Method::ConnectionOpenOk);
                return Ok(Some(client));
            }
            _ => return Err(Code::ChannelError.because("unexpected method in the handshake")),
        }
        Ok(None)
    }
}

fn negotiate<T: PartialOrd + std::fmt::Display>(
    name: &str,
    value: T,
    least: T,
    most: T,
) -> Result<T, Fault> {
    if least <= value && value <= most {
        return Ok(value);
    }
    Err(Code::NotAllowed
        .because(format_args!("negotiated {name} = {value} is not between {least} and {most}")))
}

fn log_in(
    mechanism: &[u8],
    response: &[u8],
    endpoint: &Endpoint,
    peer: SocketAddr,
) -> Result<User, Fault> {
    let name = String::from_utf8_lossy(mechanism);
    if !endpoint.options.mechanisms.iter().any(|offered| *offered == name) {
        return Err(
            Code::CommandInvalid.because(format_args!("unknown authentication mechanism '{name}'"))
        );
    }
    let credentials = match mechanism {
        b"PLAIN" => plain(response),
        b"AMQPLAIN" => amqplain(response),
        _ => endpoint
            .options
            .anonymous_login
            .as_ref()
            .map(|(user, password)| (user.as_bytes(), password.as_bytes())),
    };
    let (user, password) = credentials
        .ok_or_else(|| Code::SyntaxError.because(format_args!("malformed {name} response")))?;
    endpoint.broker.authenticate(user, password, peer.ip()).map_err(|refusal| {
        tracing::warn!(%peer, "login refused: {refusal}");
        Code::AccessRefused.outside_method(format_args!(
            "Login was refused using authentication mechanism {name}. For details see the broker logfile."
        ))
    })
}

fn plain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let mut fields = response.strip_prefix(b"\0")?.split(|&byte| byte == 0);
    fields.next().zip(fields.next()).filter(|_| fields.next().is_none())
}

fn amqplain(response: &[u8]) -> Option<(&[u8], &[u8])> {
    let table = TableRef::parse(response).ok()?;
    match (table.get("LOGIN")?, table.get("PASSWORD")?) {
        (Value::String(user), Value::String(password)) => Some((user, password)),
        _ => None,
    }
}
