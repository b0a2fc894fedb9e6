//! Reads `rabbitmq.conf` files. Every key is honoured, noted as unneeded or refused:
//! `keys.rs` holds the table that says which.

mod draft;
mod error;
mod files;
mod keys;
mod lookup;
mod substitution;
mod syntax;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::net::{Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::Duration;

use tracing::level_filters::LevelFilter;

use crate::draft::Draft;
pub use crate::error::ConfigError;
use crate::substitution::Environment;

const AMQP_PORT: u16 = 5672;
const AUTH_MECHANISMS: [&str; 3] = ["PLAIN", "AMQPLAIN", "ANONYMOUS"];

/// The broker's settings. The defaults are RabbitMQ's, except for a longer accept backlog.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    /// `[::]` stands for every interface, IPv4 included.
    pub listeners: Vec<SocketAddr>,
    pub tcp: TcpOptions,
    pub default_vhost: String,
    pub default_user: String,
    pub default_pass: Secret,
    /// Users who may log in from a loopback address only.
    pub loopback_users: Vec<String>,
    /// In the order in which they are offered.
    pub auth_mechanisms: Vec<String>,
    /// The credentials that stand in for a client that sends none.
    pub anonymous_login: Option<(String, Secret)>,
    pub cluster_name: Option<String>,
    pub max_message_size: usize,
    /// Never 0: "no limit" becomes a frame that holds the largest message.
    pub frame_max: u32,
    /// The largest frame accepted before the connection is tuned.
    pub initial_frame_max: u32,
    /// Never 0: "no limit" becomes the protocol's maximum.
    pub channel_max: u16,
    /// In seconds; 0 proposes no heartbeats.
    pub heartbeat: u16,
    pub handshake_timeout: Duration,
    /// How long a delivery may go unacknowledged.
    pub consumer_timeout: Duration,
    pub local_random_exchanges: bool,
    pub connection_max: Option<usize>,
    pub consumer_max_per_channel: Option<usize>,
    pub memory_high_watermark: Threshold,
    pub disk_free_limit: Threshold,
    pub total_memory_override: Option<u64>,
    pub log_level: LevelFilter,
    /// What the operator should hear about the file, such as settings that have no effect.
    pub notices: Vec<String>,
}

/// Socket options of listeners and their connections. An absent size is left to the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TcpOptions {
    pub backlog: u32,
    pub nodelay: bool,
    pub keepalive: bool,
    pub send_buffer: Option<usize>,
    pub receive_buffer: Option<usize>,
}

/// The level at which a resource alarm goes off.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Threshold {
    Absolute(u64),
    /// A multiple of the machine's memory, for the disk too.
    Relative(f64),
}

impl Threshold {
    pub fn bytes(self, total_memory: u64) -> u64 {
        match self {
            Self::Absolute(bytes) => bytes,
            Self::Relative(factor) => (total_memory as f64 * factor) as u64,
        }
    }
}

/// A password that cannot reach a log by accident.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("[redacted]")
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl Default for TcpOptions {
    fn default() -> Self {
        Self {
            backlog: 4096,
            nodelay: true,
            keepalive: false,
            send_buffer: None,
            receive_buffer: None,
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: vec![(Ipv6Addr::UNSPECIFIED, AMQP_PORT).into()],
            tcp: TcpOptions::default(),
            default_vhost: "/".into(),
            default_user: "guest".into(),
            default_pass: Secret::new("guest"),
            loopback_users: vec!["guest".into()],
            auth_mechanisms: AUTH_MECHANISMS.map(String::from).into(),
            anonymous_login: Some(("guest".into(), Secret::new("guest"))),
            cluster_name: None,
            max_message_size: 16 << 20,
            frame_max: 131_072,
            initial_frame_max: 8192,
            channel_max: 2047,
            heartbeat: 60,
            handshake_timeout: Duration::from_secs(10),
            consumer_timeout: Duration::from_secs(30 * 60),
            local_random_exchanges: true,
            connection_max: None,
            consumer_max_per_channel: None,
            memory_high_watermark: Threshold::Relative(0.6),
            disk_free_limit: Threshold::Absolute(50_000_000),
            total_memory_override: None,
            log_level: LevelFilter::INFO,
            notices: Vec::new(),
        }
    }
}

impl Config {
    /// Reads a file, or the `*.conf` files of a directory in the order of their names.
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        Self::load_in(path, &|name| std::env::var(name).ok())
    }

    fn load_in(path: &Path, environment: Environment) -> Result<Self, ConfigError> {
        let files::Contents { settings, notices } = files::read(path)?;
        let mut draft = Draft::new(notices);
        let mut refusals = Vec::new();
        for setting in &settings {
            let outcome = substitution::expand(setting, &settings, environment)
                .and_then(|expanded| lookup::apply(&expanded, &mut draft));
            if let Err(reason) = outcome {
                refusals.push(setting.refusal(reason));
            }
        }
        if refusals.is_empty() { Ok(draft.finish()) } else { Err(ConfigError { refusals }) }
    }
}
