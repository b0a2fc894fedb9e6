//! AMQP 0-9-1.

mod batch;
mod client;
mod consumer;
mod control;
mod publisher;
mod topic;
mod topology;

use anyhow::{Context, Result, ensure};
use leveret_amqp091_codec::Method;

use batch::Batch;
pub use client::Client;
use consumer::Consumer;
use control::Farewell;
use publisher::Publisher;
pub use topology::Topology;

use crate::engine::{Inbox, Link};
use crate::traffic::{Layout, Sink, Source};
use crate::{Report, Uri, Watch, Workload, interrupt, monitor, relay};

/// Every connection opens this one channel.
const CHANNEL: u16 = 1;
/// RabbitMQ's default frame size, less the frame's own bytes.
const MAX_PAYLOAD: usize = 128 * 1024 - leveret_amqp091_codec::frame::OVERHEAD;

/// Declares the workload's queues, runs it, and deletes them unless it is a fill.
pub fn measure(uri: &Uri, workload: &Workload, watch: Watch) -> Result<Report> {
    workload.check()?;
    let mut admin = Client::connect(uri, workload.timeout)?;
    let mut topology = Topology::new(workload)?;
    if workload.drain_only.is_some() {
        topology.adopt(&mut admin).context("cannot drain: are the options those of the fill?")?;
    }
    let outcome = declare_and_run(uri, workload, watch, admin, &mut topology);
    if workload.fill_only && outcome.is_ok() {
        return outcome.map(|report| Report { kept: Some(topology.name().into()), ..report });
    }
    let left_over = topology.delete(uri);
    if let (Err(_), Err(error)) = (&outcome, &left_over) {
        eprintln!("warning: {error:#}");
    }
    let (report, left_over) = (outcome?, left_over?);
    ensure!(left_over == 0, "{left_over} messages were still queued after all had been consumed");
    Ok(report)
}

fn declare_and_run(
    uri: &Uri,
    workload: &Workload,
    watch: Watch,
    mut admin: Client,
    topology: &mut Topology,
) -> Result<Report> {
    let layout = Layout::new(workload);
    let publishers = if workload.drain_only.is_some() { 0 } else { layout.publishers };
    let consumers = if workload.fill_only { 0 } else { layout.consumers };
    if publishers > 0 {
        topology.declare(&mut admin)?;
    }
    let publishers = (0..publishers).map(|index| connect_publisher(uri, workload, topology, index));
    let consumers = (0..consumers).map(|index| connect_consumer(uri, workload, topology, index));
    let links = (publishers.chain(consumers))
        .map(|link| interrupt::check().and(link))
        .collect::<Result<_>>()?;
    let report = monitor::measure(links, workload, watch)?;
    if workload.fill_only {
        topology.await_depth(&mut admin, topology.full_depth())?;
    }
    admin.close()?;
    Ok(report)
}

fn connect_publisher(
    uri: &Uri,
    workload: &Workload,
    topology: &Topology,
    index: usize,
) -> Result<Link> {
    let mut client = Client::connect(uri, workload.timeout)?;
    if workload.confirm.is_some() {
        client.call(Method::ConfirmSelect { no_wait: false })?;
    }
    let source = Source::new(workload, index);
    let batch = Batch::of_publishes(workload, topology, source.flows(), client.max_payload())?;
    let publisher = Publisher::new(source, batch, Farewell::Due);
    Link::new(format!("publisher {index}"), client.into_parts(), publisher)
}

fn connect_consumer(
    uri: &Uri,
    workload: &Workload,
    topology: &Topology,
    index: usize,
) -> Result<Link> {
    let mut client = Client::connect(uri, workload.timeout)?;
    let prefetch_count = workload.prefetch;
    client.call(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })?;
    let mut consumer = Consumer::new(workload, Sink::new(workload, index), Farewell::Due);
    for queue in Layout::new(workload).queues_read_by(index) {
        consumer.subscribe(&mut client, queue, &topology.queue(queue))?;
    }
    Link::new(format!("consumer {index}"), client.into_parts(), consumer)
}

/// Runs the workload through a byte relay in this process: the floor that the machine and the
/// generator set for any broker.
pub fn measure_relay(workload: &Workload) -> Result<Report> {
    workload.check()?;
    let Layout { publishers, consumers, queues, .. } = Layout::new(workload);
    let needs_broker =
        workload.confirm.is_some() || workload.fill_only || workload.drain_only.is_some();
    ensure!(
        [publishers, consumers, queues] == [1; 3] && !needs_broker,
        "a relay joins one publisher to one consumer, with no confirms and no backlog"
    );
    let (publishing, consuming) = relay::start()?;
    let batch = Batch::of_deliveries(workload, &Topology::new(workload)?)?;
    let publisher = Publisher::new(Source::new(workload, 0), batch, Farewell::Needless);
    let consumer = Consumer::new(workload, Sink::new(workload, 0), Farewell::Needless);
    let links = vec![
        Link::new("publisher".into(), (publishing, Inbox::default()), publisher)?,
        Link::new("consumer".into(), (consuming, Inbox::default()), consumer)?,
    ];
    monitor::measure(links, workload, Watch::default())
}
