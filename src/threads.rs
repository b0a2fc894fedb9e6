//! The threads that run the broker's workers: an event loop for each shard, and one each for those
//! that block on files.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use anyhow::Context;
use leveret_broker::Workers;
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, watch};

const TIDY_INTERVAL: Duration = Duration::from_secs(1);

pub struct Threads {
    /// By shard.
    pub event_loops: Arc<[Handle]>,
    /// The event loop for HTTP.
    pub web: Handle,
    outcomes: mpsc::UnboundedReceiver<anyhow::Result<()>>,
}

impl Threads {
    pub fn start(workers: Workers) -> io::Result<Self> {
        // A node with a broken invariant or a missing worker must not go on.
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            report(panic);
            std::process::abort();
        }));
        let (sender, outcomes) = mpsc::unbounded_channel();
        let spawn = |name: String, work: Box<dyn FnOnce() -> io::Result<()> + Send>| {
            let sender = sender.clone();
            thread::Builder::new().name(name.clone()).spawn(move || {
                _ = sender.send(work().with_context(|| format!("the {name} failed")))
            })
        };
        let (tidy, _) = watch::channel(());
        let mut event_loops = Vec::new();
        for (index, shard) in workers.shards.into_iter().enumerate() {
            // Other threads' wake-ups must not wait long behind a busy connection.
            let runtime = Builder::new_current_thread()
                .enable_all()
                .global_queue_interval(3)
                .event_interval(31)
                .build()?;
            event_loops.push(runtime.handle().clone());
            let shard = runtime.spawn(shard);
            runtime.spawn(return_memory(tidy.subscribe()));
            spawn(format!("shard {index}"), Box::new(move || runtime.block_on(shard)?))?;
        }
        for (name, worker) in workers.blocking {
            let worker = futures_lite::future::or(worker, return_memory(tidy.subscribe()));
            spawn(name.into(), Box::new(|| futures_lite::future::block_on(worker)))?;
        }
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let (web, idle) = (runtime.handle().clone(), return_memory(tidy.subscribe()));
        thread::Builder::new().name("web".into()).spawn(move || runtime.block_on(idle))?;
        tokio::spawn(async move {
            while tidy.send(()).is_ok() {
                tokio::time::sleep(TIDY_INTERVAL).await;
            }
        });
        Ok(Self { event_loops: event_loops.into(), web, outcomes })
    }

    /// Returns at the first failure, or when every worker has finished.
    pub async fn finished(&mut self) -> anyhow::Result<()> {
        while let Some(outcome) = self.outcomes.recv().await {
            outcome?;
        }
        Ok(())
    }
}

/// The allocator gives a thread's free memory back only while the thread keeps allocating. Without
/// this a burst would stay resident, and a memory alarm might never clear.
async fn return_memory(mut due: watch::Receiver<()>) -> io::Result<()> {
    while due.changed().await.is_ok() {
        mimalloc::collect(true);
    }
    std::future::pending().await
}
