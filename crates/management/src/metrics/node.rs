//! The metrics of the whole node.

use leveret_broker::{Alarm, COMPATIBLE_VERSION, Census, Count};
use leveret_storage::disk::SyncTimes;

use super::text::{Exposition, labels};
use crate::survey::{Queue, traffic};
use crate::{Management, VERSION};

const CHURN: [&str; 7] = [
    "connections_opened_total",
    "connections_closed_total",
    "channels_opened_total",
    "channels_closed_total",
    "queues_declared_total",
    "queues_created_total",
    "queues_deleted_total",
];

impl Management {
    pub(super) fn node_metrics(&self, out: &mut Exposition<'_>, queues: &[Queue], census: &Census) {
        let (broker, vitals, cluster) =
            (&self.broker, self.host.vitals(), self.broker.cluster_name());
        let identity = labels([
            ("rabbitmq_node", self.node()),
            ("rabbitmq_cluster", &cluster),
            ("rabbitmq_cluster_permanent_id", &cluster),
            ("rabbitmq_endpoint", out.endpoint()),
        ]);
        out.always("identity_info", "untyped", "The node and its cluster", [(identity, 1.0)]);
        let build = labels([
            ("rabbitmq_version", COMPATIBLE_VERSION),
            ("product_name", "Leveret"),
            ("product_version", VERSION),
        ]);
        out.always("build_info", "untyped", "Versions", [(build, 1.0)]);

        let channels =
            Vec::from_iter(census.connections.iter().flat_map(|connection| connection.channels()));
        let consumers = queues.iter().map(|(_, figures)| figures.consumers).sum();
        let publishers = channels
            .iter()
            .filter(|channel| channel.counts()[Count::Published as usize] > 0)
            .count();
        let syncs = self.options.sync_times.cumulative_counts();
        let coarse = "node_coarse_metrics";
        let plain = [
            (coarse, "process_open_fds", "Open files and sockets", vitals.files_used),
            (coarse, "process_open_tcp_sockets", "Open connections", vitals.sockets_used),
            (coarse, "process_resident_memory_bytes", "Memory in use", vitals.memory_used),
            (coarse, "disk_space_available_bytes", "Free disk space", broker.space.free()),
            ("node_metrics", "process_max_fds", "The limit on open files", vitals.files_limit),
            (
                "node_metrics",
                "process_max_tcp_sockets",
                "The limit on connections that follows",
                vitals.sockets_limit,
            ),
            (
                "node_metrics",
                "resident_memory_limit_bytes",
                "The memory alarm's level",
                vitals.memory_limit,
            ),
            (
                "node_metrics",
                "disk_space_available_limit_bytes",
                "The disk alarm's level",
                broker.space.free_limit(),
            ),
            (
                "node_metrics",
                "erlang_uptime_seconds",
                "Since the node started",
                broker.clock.now().saturating_sub(self.started) / 1000,
            ),
            (
                "node_persister_metrics",
                "io_sync_ops_total",
                "Syncs",
                syncs[SyncTimes::BOUNDS.len()],
            ),
            ("", "connections", "Connections", census.connections.len() as u64),
            ("", "channels", "Channels", channels.len() as u64),
            ("", "consumers", "Consumers", consumers),
            ("", "queues", "Queues", queues.len() as u64),
        ];
        let churn = CHURN
            .iter()
            .zip(census.churn)
            .map(|(&name, count)| ("connection_churn_metrics", name, "Since the start", count));
        for (family, name, help, value) in plain.into_iter().chain(churn) {
            out.metric(family, name, help, [("", value as f64)]);
        }
        let seconds = self.options.sync_times.total().as_secs_f64();
        out.metric(
            "node_persister_metrics",
            "io_sync_time_seconds_total",
            "Time spent in syncs",
            [("", seconds)],
        );
        let attempts = broker.login_attempts(false);
        for (name, counted) in [
            ("auth_attempts_total", 0..2),
            ("auth_attempts_failed_total", 0..1),
            ("auth_attempts_succeeded_total", 1..2),
        ] {
            let samples = attempts.iter().map(|(protocol, counts)| {
                (
                    labels([("protocol", protocol)]),
                    counts[counted.clone()].iter().sum::<u64>() as f64,
                )
            });
            out.metric("auth_attempt_metrics", name, "Logins", samples);
        }
        if out.endpoint() == "detailed" {
            return;
        }

        let alarms = [
            ("alarms_memory_used_watermark", broker.is_raised(Alarm::Memory)),
            ("alarms_free_disk_space_watermark", broker.is_raised(Alarm::Disk)),
            ("alarms_file_descriptor_limit", vitals.sockets_used >= vitals.sockets_limit),
        ];
        alarms.into_iter().for_each(|(name, is_raised)| {
            out.always(
                name,
                "untyped",
                "One while the alarm is raised",
                [("", u8::from(is_raised).into())],
            )
        });
        let bounds = SyncTimes::BOUNDS
            .map(|micros| (micros as f64 / 1e6).to_string())
            .into_iter()
            .chain(["+Inf".into()]);
        let buckets = bounds
            .zip(syncs)
            .map(|(bound, count)| (format!("_bucket{}", labels([("le", &bound)])), count as f64));
        let totals =
            [("_sum".into(), seconds), ("_count".into(), syncs[SyncTimes::BOUNDS.len()] as f64)];
        out.always(
            "io_sync_latency_seconds",
            "histogram",
            "How long syncs take",
            buckets.chain(totals),
        );
        global_metrics(out, census, [consumers, publishers as u64]);
    }
}

fn global_metrics(out: &mut Exposition<'_>, census: &Census, [consumers, publishers]: [u64; 2]) {
    let (protocol, classic) = (("protocol", "amqp091"), ("queue_type", "rabbit_classic_queue"));
    let count = |count: Count| census.totals[count as usize];
    let channels = census.connections.iter().flat_map(|connection| connection.channels());
    let unconfirmed: u64 = channels.filter_map(|channel| channel.unconfirmed()).sum();
    let by_protocol = [
        ("consumers", consumers),
        ("publishers", publishers),
        ("messages_received_total", count(Count::Published)),
        ("messages_received_confirm_total", count(Count::Confirmed) + unconfirmed),
        ("messages_confirmed_total", count(Count::Confirmed)),
        ("messages_routed_total", census.routed),
        ("messages_unroutable_dropped_total", count(Count::Dropped)),
        ("messages_unroutable_returned_total", count(Count::Returned)),
    ];
    let by_queue_type = [
        ("messages_delivered_total", traffic(&census.totals)[census.totals.len()]),
        ("messages_delivered_consume_manual_ack_total", count(Count::Delivered)),
        ("messages_delivered_consume_auto_ack_total", count(Count::DeliveredWithoutAck)),
        ("messages_delivered_get_manual_ack_total", count(Count::Got)),
        ("messages_delivered_get_auto_ack_total", count(Count::GotWithoutAck)),
        ("messages_get_empty_total", count(Count::GotNothing)),
        ("messages_redelivered_total", count(Count::Redelivered)),
        ("messages_acknowledged_total", count(Count::Acknowledged)),
    ];
    let mut put = |name: &str, labels: String, value: u64| {
        out.metric("", &format!("global_{name}"), "On the whole node", [(labels, value as f64)])
    };
    by_protocol.into_iter().for_each(|(name, value)| put(name, labels([protocol]), value));
    by_queue_type
        .into_iter()
        .for_each(|(name, value)| put(name, labels([protocol, classic]), value));
    for (reason, value) in
        ["rejected", "expired", "maxlen", "delivery_limit"].iter().zip(census.dead_lettered)
    {
        put(
            &format!("messages_dead_lettered_{reason}_total"),
            labels([classic, ("dead_letter_strategy", "at_least_once")]),
            value,
        );
    }
}
