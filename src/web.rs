//! The HTTP listeners and the control socket. They have a thread of their own, so that a long reply
//! holds up no message.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leveret_config::Config;
use leveret_ctl::plugins;
use leveret_management::{Door, Management, Options};
use leveret_net::Listener;
use leveret_storage::disk::SyncTimes;
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::listeners::{self, Listening};
use crate::node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Service {
    Api,
    Metrics,
}

impl Service {
    pub const ALL: [Self; 2] = [Self::Api, Self::Metrics];

    pub fn plugin(self) -> &'static str {
        [plugins::MANAGEMENT, plugins::PROMETHEUS][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["HTTP API", "Prometheus"][self as usize]
    }

    fn listeners(self, config: &Config) -> &[leveret_config::Listener] {
        [&config.management.listeners, &config.prometheus.listeners][self as usize]
    }

    fn protocols(self) -> [&'static str; 2] {
        [["http", "https"], ["http/prometheus", "https/prometheus"]][self as usize]
    }
}

pub fn options(config: &Config, data_dir: &Path, sync_times: Arc<SyncTimes>) -> Options {
    let shown = |path: &Path| path.display().to_string();
    Options {
        path_prefix: config.management.path_prefix.clone(),
        metrics_path: config.prometheus.path.clone(),
        metrics_per_object: config.prometheus.per_object,
        cors_origins: config.management.cors_origins.clone(),
        cors_max_age: config.management.cors_max_age,
        max_body_size: config.management.max_body_size,
        header_timeout: config.handshake_timeout,
        hash_algorithm: node::hash_algorithm(config),
        mechanisms: config.auth_mechanisms.clone(),
        data_dir: shown(data_dir),
        config_files: config.files.iter().map(|path| shown(path)).collect(),
        log_files: config.log_file.iter().map(|log| shown(&log.path)).collect(),
        sync_times,
    }
}

/// Dropping it closes a service's listeners and their connections.
pub struct Running {
    pub listening: Vec<Listening>,
    _tasks: JoinSet<()>,
}

/// On the current event loop.
pub fn open(
    service: Service,
    config: &Config,
    management: &Arc<Management>,
    permits: &Arc<Semaphore>,
) -> anyhow::Result<Running> {
    let (mut listening, mut tasks) = (Vec::new(), JoinSet::new());
    for listener in
        service.listeners(config).iter().filter_map(|each| Listener::bind(each).transpose())
    {
        let listener = listener?;
        listening.push(Listening::of(&listener, service.protocols()));
        let (mut acceptor, management) = (listener.start(permits.clone())?, management.clone());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                tokio::select! {
                    Some(_) = connections.join_next() => {}
                    accepted = acceptor.accept() => {
                        let (stream, origin) = listeners::split(accepted);
                        let door = if service == Service::Api { Door::Api(origin) } else { Door::Metrics };
                        connections.spawn(management.clone().serve(stream, door));
                    }
                }
            }
        });
    }
    Ok(Running { listening, _tasks: tasks })
}

/// On the current event loop.
pub fn open_control_socket(data_dir: &Path, management: Arc<Management>) -> io::Result<()> {
    let listener = leveret_ctl::socket::listen(data_dir)?;
    listener.set_nonblocking(true)?;
    let listener = UnixListener::from_std(listener)?;
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => {
                    _ = tokio::spawn(management.clone().serve(stream, Door::Control))
                }
                Err(error) => {
                    tracing::error!("cannot accept on the control socket: {error}");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    Ok(())
}
