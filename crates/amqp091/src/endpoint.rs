//! What all sessions of a listener share.

use std::sync::Arc;
use std::time::Duration;

use leveret_amqp091_codec::{LongStr, Method};
use leveret_broker::Broker;
use leveret_message::{Table, Value};

/// Clients choose features by version, so this is the level of RabbitMQ that is implemented.
const COMPATIBLE_VERSION: &str = "4.2.5";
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
    pub cluster_name: String,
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
    /// The `connection.start` frame.
    pub(crate) greeting: Vec<u8>,
}

impl Endpoint {
    pub fn new(broker: Arc<Broker>, options: Options) -> Self {
        let capabilities = Table::from_iter(CAPABILITIES.map(|name| (name, Value::Bool(true))));
        let texts = [
            ("cluster_name", options.cluster_name.as_str()),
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
        let mut greeting = Vec::new();
        Method::ConnectionStart {
            major: 0,
            minor: 9,
            properties: properties.view(),
            mechanisms: LongStr(options.mechanisms.join(" ").as_bytes()),
            locales: LongStr(b"en_US"),
        }
        .write(0, &mut greeting);
        Self { broker, options, greeting }
    }
}
