//! The workloads and their targets. `options` are those of `leveret bench`, whose defaults are one
//! publisher, durable queue and consumer, transient messages of 16 B and automatic acks.

use super::figure::Target::{self, AtLeast, AtMost, LowerOrAtRelay, TimesPeer};

pub struct Row {
    pub name: &'static str,
    pub scenario: Scenario,
    pub options: &'static str,
    /// By the name of a figure that the scenario reports.
    pub targets: &'static [(&'static str, Target)],
}

#[derive(Clone, Copy)]
pub enum Scenario {
    Rate,
    Latency,
    /// Fill, restart and drain, and run the named rows both before and beside the backlog.
    Backlog(&'static [&'static str]),
    /// Fill, take everything, ack every other message and requeue the rest.
    Requeue,
    Start,
    Connections(usize),
    Queues,
}

use Scenario::{Backlog, Connections, Latency, Queues, Rate, Requeue, Start};

const KB: f64 = 1e3;
const MB: f64 = 1e6;

/// Takes its `--count` from `--backlog`.
const BACKLOG: &str = "--size 100 --persistent --confirm 10000 --timeout 300";

pub const ROWS: &[Row] = &[
    Row { name: "classic-16b", scenario: Rate, options: "", targets: &[("rate", TimesPeer(25.0))] },
    Row {
        name: "classic-1k-acked",
        scenario: Rate,
        options: "--size 1KiB --ack each",
        targets: &[("rate", TimesPeer(18.0))],
    },
    Row {
        name: "classic-16b-safe",
        scenario: Rate,
        options: "--persistent --confirm 10000 --ack 100",
        targets: &[("rate", TimesPeer(20.0))],
    },
    Row {
        name: "classic-1k-safe",
        scenario: Rate,
        options: "--size 1KiB --persistent --confirm 1000 --ack 100",
        targets: &[("rate", TimesPeer(18.0))],
    },
    Row {
        name: "classic-64k",
        scenario: Rate,
        options: "--size 64KiB --prefetch 100 --ack 10",
        targets: &[("rate", TimesPeer(1.5))],
    },
    Row {
        name: "fanout",
        scenario: Rate,
        options: "--size 256 --exchange fanout --queues 20",
        targets: &[("rate", TimesPeer(30.0))],
    },
    Row {
        name: "topic",
        scenario: Rate,
        options: "--size 256 --exchange topic --queues 10 --publishers 10 --bindings 10000",
        targets: &[("rate", TimesPeer(40.0))],
    },
    Row {
        // With one write per message, a single generator thread would be the limit.
        name: "pairs",
        scenario: Rate,
        options: "--size 256 --queues 50 --publishers 50 --persistent --batch 1 --confirm 10 \
                  --prefetch 10 --ack each --threads 4",
        targets: &[("rate", TimesPeer(10.0))],
    },
    Row {
        name: "latency",
        scenario: Latency,
        options: "--size 256 --rate 10000 --batch 1 --ack each",
        targets: &[("p99", LowerOrAtRelay(3.0))],
    },
    // Shapes without a target, to find cliffs.
    Row {
        name: "workers",
        scenario: Rate,
        options: "--size 256 --consumers 100 --prefetch 1 --ack each",
        targets: &[],
    },
    Row { name: "headers", scenario: Rate, options: "--size 256 --headers 50", targets: &[] },
    Row {
        name: "topic-many-keys",
        scenario: Rate,
        options: "--size 256 --exchange topic --queues 10 --publishers 10 --bindings 10000 \
                  --routing-keys 1000000",
        targets: &[],
    },
    Row {
        name: "durable-fanout",
        scenario: Rate,
        options: "--size 256 --exchange fanout --queues 1000 --consumers 10 --persistent \
                  --confirm 100 --in-flight 100 --ack 100",
        targets: &[],
    },
    Row {
        name: "one-confirm",
        scenario: Rate,
        options: "--size 256 --persistent --confirm 1 --ack each",
        targets: &[],
    },
    Row { name: "classic-8m", scenario: Rate, options: "--size 8MiB --ack each", targets: &[] },
    // Footprint and backlogs, measured once.
    Row {
        name: "start",
        scenario: Start,
        options: "",
        targets: &[("first connection", AtMost(0.05)), ("idle, anonymous", AtMost(5.0 * MB))],
    },
    Row {
        name: "connections",
        scenario: Connections(10_000),
        options: "",
        targets: &[("open all", AtMost(2.0)), ("memory each", AtMost(8.0 * KB))],
    },
    Row {
        name: "queues",
        scenario: Queues,
        options: "--queues 10000",
        targets: &[
            ("declare all", AtMost(4.0)),
            ("memory each", AtMost(4.0 * KB)),
            ("idle CPU", AtMost(0.01)),
        ],
    },
    Row {
        name: "backlog",
        scenario: Backlog(&["classic-16b", "classic-1k-safe"]),
        options: BACKLOG,
        targets: &[
            ("fill", TimesPeer(20.0)),
            ("filled, anonymous", AtMost(32.0 * MB)),
            ("classic-16b beside it", AtLeast(0.8)),
            ("classic-1k-safe beside it", AtLeast(0.8)),
            ("restart after kill -9", AtMost(0.5)),
            ("drain", TimesPeer(30.0)),
        ],
    },
    Row { name: "requeue", scenario: Requeue, options: BACKLOG, targets: &[] },
    Row {
        name: "backlog-1000-queues",
        scenario: Backlog(&[]),
        options: "--size 100 --persistent --confirm 10000 --timeout 300 \
                  --queues 1000 --consumers 10 --ack 100",
        targets: &[],
    },
];

pub fn find(name: &str) -> Option<&'static Row> {
    ROWS.iter().find(|row| row.name == name)
}

impl Scenario {
    /// Whether it is run several times for a median. The others need a newly started broker.
    pub fn is_repeated(self) -> bool {
        matches!(self, Rate | Latency)
    }

    pub fn suits_peer(self, skip_slow: bool) -> bool {
        match self {
            Backlog(_) => !skip_slow,
            // RabbitMQ needs minutes for these acks with a hundredth of the messages.
            Requeue => false,
            Rate | Latency | Start | Connections(_) | Queues => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_has_valid_options_and_refers_to_rows_that_exist() {
        for row in ROWS {
            row.options.parse::<leveret_bench::Workload>().expect(row.name);
            if let Backlog(neighbours) = row.scenario {
                assert!(neighbours.iter().all(|name| find(name).is_some()), "{}", row.name);
            }
        }
    }
}
