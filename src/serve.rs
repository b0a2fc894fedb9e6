//! `leveret serve`: start, keep time, stop.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use leveret_amqp091::Endpoint;
use leveret_broker::{Broker, Opened};
use leveret_config::Config;
use leveret_storage::OnDamage;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::memory::Memory;
use crate::threads::Threads;
use crate::{listeners, node};

/// How long clients get to hear of a shutdown and answer it.
const FAREWELL: Duration = Duration::from_secs(2);
const LAST_CHECKPOINT: Duration = Duration::from_secs(60);

pub fn run(args: &node::Args) -> anyhow::Result<()> {
    let config = args.load_config()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(serve(args, &config))
}

async fn serve(args: &node::Args, config: &Config) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let bound = listeners::bind(config)?;
    let mut memory = Memory::new(config)?;
    let Opened { broker, workers, queues, messages, .. } =
        args.open(config, &memory, OnDamage::Refuse)?;
    tracing::info!(queues, messages, "recovered");
    broker.tick(memory.is_short());
    let permits = leveret_net::socket_permits(workers.shards.len());
    let mut threads = Threads::start(workers)?;

    let endpoint = Arc::new(Endpoint::new(broker.clone(), node::amqp_options(config)));
    let all_permits = permits.available_permits() as u32;
    let (mut acceptors, mut banner) = (JoinSet::new(), String::new());
    for listener in bound {
        banner += &listeners::announcement(&listener);
        let event_loops = threads.event_loops.clone();
        listeners::spawn_acceptor(
            &mut acceptors,
            listener,
            endpoint.clone(),
            event_loops,
            permits.clone(),
        )?;
    }
    // Nobody reading the output is no reason to stop.
    _ = writeln!(io::stdout(), "{banner}Data in {}\nLeveret is ready", args.data_dir()?.display());
    tokio::spawn(keep_time(broker.clone(), memory));

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        failure = threads.finished() => {
            return failure.context("stopping: all that was confirmed is safe, and a restart recovers it");
        }
    }
    tracing::info!("shutting down");
    acceptors.shutdown().await;
    broker.dismiss_clients();
    _ = timeout(FAREWELL, permits.acquire_many(all_permits)).await;
    broker.stop();
    timeout(LAST_CHECKPOINT, threads.finished()).await.context("gave up waiting for the disk")?
}

async fn keep_time(broker: Arc<Broker>, mut memory: Memory) {
    let mut reported = None;
    loop {
        let alarm = broker.alarm();
        match alarm {
            _ if alarm == reported => {}
            Some(alarm) => tracing::warn!("{alarm}: publishers are blocked"),
            None => tracing::info!("alarms have cleared: publishers may go on"),
        }
        reported = alarm;
        sleep(Broker::TICK).await;
        broker.tick(memory.is_short());
    }
}
