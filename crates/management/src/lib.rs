//! RabbitMQ's management API and its Prometheus metrics.
//!
//! Every endpoint is a row of `routes`, which also says who may call it and is the source of the
//! OpenAPI document. Whatever an AMQP client could do too goes through a `session`, so the broker
//! applies the same rights and checks.

mod call;
mod convert;
pub mod definitions;
mod endpoints;
mod fault;
mod fields;
mod history;
mod host;
mod listing;
mod metrics;
mod openapi;
mod origins;
mod roles;
mod routes;
mod server;
mod session;
mod survey;

use std::sync::Arc;
use std::time::Duration;

use leveret_broker::Broker;
use leveret_storage::disk::SyncTimes;
use leveret_topology::HashAlgorithm;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use crate::history::History;
pub use crate::host::{Host, ListenerFacts, Setting, Vitals};
pub use crate::server::Door;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// How many requests may have a large body in memory.
const LARGE_BODIES: usize = 4;

pub struct Options {
    /// These two are empty, or start with a slash.
    pub path_prefix: String,
    pub metrics_path: String,
    pub metrics_per_object: bool,
    /// `*` stands for any.
    pub cors_origins: Vec<String>,
    pub cors_max_age: u32,
    pub max_body_size: usize,
    /// For a request's headers, and between requests.
    pub header_timeout: Duration,
    pub hash_algorithm: HashAlgorithm,
    pub mechanisms: Vec<String>,
    pub data_dir: String,
    pub config_files: Vec<String>,
    pub log_files: Vec<String>,
    pub sync_times: Arc<SyncTimes>,
}

pub struct Management {
    broker: Arc<Broker>,
    host: Arc<dyn Host>,
    options: Options,
    /// In milliseconds of Unix time.
    started: u64,
    router: routes::Router,
    history: Mutex<History>,
    large_bodies: Semaphore,
}

impl Management {
    pub fn new(broker: Arc<Broker>, host: Arc<dyn Host>, options: Options) -> Arc<Self> {
        let (started, large_bodies) = (broker.clock.now(), Semaphore::new(LARGE_BODIES));
        let (router, history) = (routes::Router::new(), Mutex::new(History::new(started)));
        Arc::new(Self { broker, host, options, started, router, history, large_bodies })
    }

    fn node(&self) -> &str {
        &self.broker.settings.node_name
    }
}
