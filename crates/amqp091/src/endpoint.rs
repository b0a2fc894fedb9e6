//! What all sessions of a listener share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leveret_amqp091_codec::{LongStr, Method};
use leveret_broker::{Broker, COMPATIBLE_VERSION, Origin};
use leveret_message::{Table, Value};

const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

#[derive(Clone)]
pub struct Options {
    pub mechanisms: Vec<String>,
    /// The user and password that stand in for `ANONYMOUS`.
    pub anonymous_login: Option<(String, String)>,
    pub initial_frame_max: u32,
    pub frame_max: u32,
    pub channel_max: u16,
    /// In seconds.
    pub heartbeat: u16,
    pub handshake_timeout: Duration,
    pub consumer_max_per_channel: Option<usize>,
}

pub struct Endpoint {
    pub(crate) broker: Arc<Broker>,
    pub(crate) options: Options,
    /// Whether `EXTERNAL` may be offered.
    pub accepts_certificates: AtomicBool,
}

impl Endpoint {
    pub fn new(broker: Arc<Broker>, options: Options) -> Self {
        Self { broker, options, accepts_certificates: true.into() }
    }

    /// As in RabbitMQ, `EXTERNAL` is offered only over TLS.
    pub(crate) fn mechanisms(&self, origin: &Origin) -> impl Iterator<Item = &str> {
        let external = origin.tls.is_some() && self.accepts_certificates.load(Ordering::Relaxed);
        self.options
            .mechanisms
            .iter()
            .map(|name| &**name)
            .filter(move |&name| external || name != "EXTERNAL")
    }

    /// Appends `connection.start`.
    pub(crate) fn greet(&self, origin: &Origin, out: &mut Vec<u8>) {
        let cluster_name = self.broker.cluster_name();
        let capabilities = Table::from_iter(CAPABILITIES.map(|name| (name, Value::Bool(true))));
        let texts = [
            ("cluster_name", cluster_name.as_str()),
            ("copyright", "Copyright the Leveret authors"),
            ("information", "Licensed under the Apache License, Version 2.0"),
            ("leveret_version", env!("CARGO_PKG_VERSION")),
            ("platform", "Rust"),
            ("product", "Leveret"),
            ("version", COMPATIBLE_VERSION),
        ];
        let texts = texts.map(|(key, text)| (key, Value::String(text.as_bytes())));
        let properties = Table::from_iter(
            [("capabilities", Value::Table(capabilities.view()))].into_iter().chain(texts),
        );
        Method::ConnectionStart {
            major: 0,
            minor: 9,
            properties: properties.view(),
            mechanisms: LongStr(Vec::from_iter(self.mechanisms(origin)).join(" ").as_bytes()),
            locales: LongStr(b"en_US"),
        }
        .write(0, out);
    }
}
