//! From `connection.start-ok` to `connection.open`.

use leveret_amqp091_codec::{LongStr, Method};
use leveret_broker::{Client, Origin, Profile, User, Way};
use leveret_message::{Table, TableRef, Value};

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

#[derive(Debug)]
pub struct Handshake {
    pub origin: Origin,
    mechanism: &'static str,
    client_properties: Table,
    user: Option<User>,
    tuned: bool,
    pub agreement: Agreement,
}

impl Handshake {
    pub fn new(origin: Origin) -> Box<Self> {
        let (mechanism, client_properties, user, tuned, agreement) = Default::default();
        Box::new(Self { origin, mechanism, client_properties, user, tuned, agreement })
    }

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
                let (mechanism, user) = log_in(mechanism, response, endpoint, &self.origin)?;
                (self.mechanism, self.user, self.client_properties) =
                    (mechanism, Some(user), properties.into());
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
                let profile = Profile {
                    origin: self.origin.clone(),
                    protocol: "AMQP 0-9-1",
                    mechanism: self.mechanism,
                    client_properties: std::mem::take(&mut self.client_properties),
                    frame_max: self.agreement.frame_max as u32,
                    channel_max: self.agreement.channel_max,
                    heartbeat: self.agreement.heartbeat,
                };
                let client =
                    endpoint.broker.connect(user.clone(), fault::text(vhost)?, Some(profile))?;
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

/// Also returns the mechanism's name.
fn log_in(
    mechanism: &[u8],
    response: &[u8],
    endpoint: &Endpoint,
    origin: &Origin,
) -> Result<(&'static str, User), Fault> {
    let is_offered = |name: &&str| {
        name.as_bytes() == mechanism && endpoint.mechanisms(origin).any(|each| each == *name)
    };
    let Some(name) = ["PLAIN", "AMQPLAIN", "ANONYMOUS", "EXTERNAL"].into_iter().find(is_offered)
    else {
        let name = String::from_utf8_lossy(mechanism);
        return Err(
            Code::CommandInvalid.because(format_args!("unknown authentication mechanism '{name}'"))
        );
    };
    let way = Way { protocol: "amqp091", mechanism: name };
    let anonymous = endpoint.options.anonymous_login.as_ref();
    let by_password = |(user, password)| endpoint.broker.authenticate(way, origin, user, password);
    let outcome = match name {
        "PLAIN" => plain(response).map(by_password),
        "AMQPLAIN" => amqplain(response).map(by_password),
        "ANONYMOUS" => {
            anonymous.map(|(user, password)| by_password((user.as_bytes(), password.as_bytes())))
        }
        _ => Some(endpoint.broker.authenticate_by_certificate(way, origin)),
    };
    let outcome = outcome
        .ok_or_else(|| Code::SyntaxError.because(format_args!("malformed {name} response")))?;
    outcome.map(|user| (name, user)).map_err(|refusal| {
        tracing::warn!(peer = %origin.peer, "login refused: {refusal}");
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
