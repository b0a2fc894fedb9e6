//! From the command line and the configuration to an opened broker.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use leveret_amqp091::Options;
use leveret_broker::{Account, Broker, Opened, Settings};
use leveret_config::Config;
use leveret_storage::OnDamage;
use leveret_storage::disk::Directory;

use crate::clock::SystemClock;
use crate::memory::Memory;

#[derive(clap::Args)]
pub struct Args {
    /// Settings, in the format of rabbitmq.conf
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where messages and definitions are kept [default: leveret, in the user's data directory]
    #[arg(long, value_name = "DIR", env = "LEVERET_DATA_DIR")]
    data_dir: Option<PathBuf>,
}

impl Args {
    /// Also starts logging, as the configuration asks.
    pub fn load_config(&self) -> anyhow::Result<Config> {
        let config = self.config.as_deref().map(Config::load).transpose()?.unwrap_or_default();
        let logger = tracing_subscriber::fmt().with_max_level(config.log_level).with_target(false);
        logger.log_internal_errors(false).with_writer(std::io::stderr).init();
        config.notices.iter().for_each(|notice| tracing::warn!("{notice}"));
        Ok(config)
    }

    pub fn data_dir(&self) -> anyhow::Result<PathBuf> {
        let default = || dirs::data_local_dir().map(|directory| directory.join("leveret"));
        let path = self
            .data_dir
            .clone()
            .or_else(default)
            .context("there is no home directory: give --data-dir")?;
        Ok(std::path::absolute(path)?)
    }

    pub fn open(
        &self,
        config: &Config,
        memory: &Memory,
        on_damage: OnDamage,
    ) -> anyhow::Result<Opened> {
        let path = self.data_dir()?;
        let open = || {
            anyhow::Ok(Broker::open(
                Arc::new(Directory::lock(&path)?),
                Arc::new(SystemClock),
                settings(config, memory),
                on_damage,
            )?)
        };
        open().with_context(|| format!("cannot open the data directory {}", path.display()))
    }
}

fn settings(config: &Config, memory: &Memory) -> Settings {
    let shards = std::thread::available_parallelism().map_or(1, usize::from);
    Settings {
        shards,
        default_vhost: config.default_vhost.clone(),
        accounts: vec![Account {
            name: config.default_user.clone(),
            password: config.default_pass.expose().into(),
            loopback_only: config.loopback_users.contains(&config.default_user),
        }],
        max_message_size: config.max_message_size,
        max_connections: config.connection_max,
        ack_timeout: config.consumer_timeout.as_millis() as u64,
        local_random_exchanges: config.local_random_exchanges,
        disk_free_limit: config.disk_free_limit.bytes(memory.total),
        memory_watermark: memory.watermark,
        ..Settings::default()
    }
}

pub fn amqp_options(config: &Config) -> Options {
    let default_name = || format!("leveret@{}", sysinfo::System::host_name().unwrap_or_default());
    Options {
        cluster_name: config.cluster_name.clone().unwrap_or_else(default_name),
        mechanisms: config.auth_mechanisms.clone(),
        anonymous_login: config
            .anonymous_login
            .as_ref()
            .map(|(user, password)| (user.clone(), password.expose().into())),
        initial_frame_max: config.initial_frame_max,
        frame_max: config.frame_max,
        channel_max: config.channel_max,
        heartbeat: config.heartbeat,
        handshake_timeout: config.handshake_timeout,
        consumer_max_per_channel: config.consumer_max_per_channel,
    }
}
