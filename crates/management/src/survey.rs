//! Gathering the broker's figures, for replies and for their history.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use foldhash::HashMap;
use leveret_broker::{Census, ConnectionRecord, Count, Counters, Counts, Figures, Name};
use leveret_topology::{QueueEntry, Traffic, Vhost};

use crate::history::{Group, INTERVAL, Subject};
use crate::{Management, Vitals};

pub(crate) type Queue = (Arc<QueueEntry>, Figures);

/// A message that waits for a retry is in the total alone.
pub(crate) fn depths(figures: &Figures) -> [u64; 3] {
    [
        figures.ready + figures.unacknowledged + figures.waiting,
        figures.ready,
        figures.unacknowledged,
    ]
}

/// An estimate, from the mean size.
pub(crate) fn body_bytes(figures: &Figures, messages: u64) -> u64 {
    (figures.mean_body * messages as f64).round() as u64
}

pub(crate) fn traffic(counts: &Counts) -> [u64; 12] {
    let handed_out = counts[Count::Delivered as usize..=Count::GotWithoutAck as usize].iter().sum();
    std::array::from_fn(|index| counts.get(index).copied().unwrap_or(handed_out))
}

pub(crate) fn queue_traffic(counters: &Counters) -> [u64; 12] {
    let &Counters { published, delivered, got, got_nothing, redelivered, acknowledged, .. } =
        counters;
    traffic(&[
        published,
        0,
        0,
        0,
        delivered[1],
        delivered[0],
        got[1],
        got[0],
        got_nothing,
        redelivered,
        acknowledged,
    ])
}

pub(crate) fn routing(traffic: &Traffic) -> [u64; 2] {
    [&traffic.received, &traffic.routed].map(|count| count.load(Ordering::Relaxed))
}

/// Of each exchange, with the default one.
pub(crate) fn exchange_traffic(vhost: &Vhost) -> impl Iterator<Item = (Name, [u64; 2])> {
    let named = vhost
        .exchanges
        .values()
        .map(|exchange| (exchange.name.clone(), routing(&exchange.traffic)));
    named.chain([(Name::default(), routing(&vhost.traffic))])
}

pub(crate) fn octets(connection: &ConnectionRecord) -> [u64; 2] {
    [connection.bytes_received.get(), connection.bytes_sent.get()]
}

pub(crate) fn add<const N: usize>(total: &mut [u64; N], part: [u64; N]) {
    total.iter_mut().zip(part).for_each(|(total, part)| *total += part);
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    pub depths: [u64; 3],
    pub traffic: [u64; 12],
    pub octets: [u64; 2],
}

pub(crate) fn by_vhost(queues: &[Queue], census: &Census) -> HashMap<Name, Totals> {
    let begin = |(name, counts): (&Name, _)| {
        (name.clone(), Totals { traffic: traffic(counts), ..Totals::default() })
    };
    let mut all = HashMap::from_iter(census.by_vhost.iter().map(begin));
    for (entry, figures) in queues {
        add(&mut all.entry(entry.vhost.clone()).or_default().depths, depths(figures));
    }
    for connection in &census.connections {
        add(&mut all.entry(connection.vhost.clone()).or_default().octets, octets(connection));
    }
    all
}

impl Management {
    /// Leaves out those that have been deleted meanwhile.
    pub(crate) async fn measure(&self, entries: Vec<Arc<QueueEntry>>) -> Vec<Queue> {
        let mut figures = self.broker.figures(entries.iter().map(|entry| entry.id)).await;
        entries
            .into_iter()
            .filter_map(|entry| figures.remove(&entry.id).map(|found| (entry, found)))
            .collect()
    }

    pub(crate) async fn measure_all(&self) -> Vec<Queue> {
        self.measure(self.broker.inspect(|topology| topology.queues().cloned().collect())).await
    }

    pub(crate) fn usage(&self, vitals: Vitals) -> [u64; 4] {
        [vitals.memory_used, vitals.files_used, vitals.sockets_used, self.broker.space.free()]
    }

    pub async fn keep_history(self: Arc<Self>) {
        loop {
            let (queues, census) = (self.measure_all().await, self.broker.census());
            self.sample(&queues, &census);
            drop((queues, census));
            tokio::time::sleep(Duration::from_millis(
                INTERVAL - self.broker.clock.now() % INTERVAL,
            ))
            .await;
        }
    }

    fn sample(&self, queues: &[Queue], census: &Census) {
        let mut exchanges = Vec::new();
        self.broker.inspect(|topology| {
            for vhost in topology.vhosts() {
                let used = exchange_traffic(vhost).filter(|(_, [received, _])| *received > 0);
                exchanges.extend(
                    used.map(|(name, counts)| {
                        (Subject::Exchange(vhost.name.clone(), name), counts)
                    }),
                );
            }
        });
        self.history.lock().record(self.broker.clock.now(), |record| {
            let mut all_depths = [0; 3];
            for (name, totals) in by_vhost(queues, census) {
                add(&mut all_depths, totals.depths);
                record(Subject::Vhost(name.clone()), Group::Depths, &totals.depths);
                record(Subject::Vhost(name.clone()), Group::Traffic, &totals.traffic);
                record(Subject::Vhost(name), Group::Octets, &totals.octets);
            }
            record(Subject::Node, Group::Depths, &all_depths);
            record(Subject::Node, Group::Traffic, &traffic(&census.totals));
            record(Subject::Node, Group::Churn, &census.churn);
            record(Subject::Node, Group::Vitals, &self.usage(self.host.vitals()));
            for (entry, figures) in queues {
                record(Subject::Queue(entry.id), Group::Depths, &depths(figures));
                record(Subject::Queue(entry.id), Group::Traffic, &queue_traffic(&figures.counters));
            }
            exchanges
                .into_iter()
                .for_each(|(subject, counts)| record(subject, Group::Routing, &counts));
            for connection in &census.connections {
                record(Subject::Connection(connection.id), Group::Octets, &octets(connection));
                for channel in connection.channels() {
                    record(
                        Subject::Channel(connection.id, channel.number),
                        Group::Traffic,
                        &traffic(&channel.counts()),
                    );
                }
            }
        });
    }
}
