//! A workload in which messages travel by themselves: they wait in a delayed exchange, expire,
//! overflow, are retried and are dead-lettered, and all must reach the queue where their way ends.

use std::collections::VecDeque;

use fastrand::Rng;
use leveret_amqp091_codec::Method;
use leveret_broker::Clock;
use leveret_message::{Properties, Table, Value};

use crate::history::Workload;
use crate::node::Node;
use crate::peer::{Heard, Peer, Received, drain};

const LONGEST_WAIT: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Way {
    Delayed,
    Expiring,
    /// Into a short queue, after a delay.
    Overflowing,
    /// Returned by its consumer until it passes the delivery limit, or rejected.
    Failing,
    /// Sent again in each life until it is confirmed, and now and then after that.
    Deduplicated,
    Ranked,
}

impl Way {
    const ALL: [Self; 6] = [
        Self::Delayed,
        Self::Expiring,
        Self::Overflowing,
        Self::Failing,
        Self::Deduplicated,
        Self::Ranked,
    ];

    /// The exchange and the key.
    fn start(self) -> (&'static str, &'static str) {
        match self {
            Self::Delayed => ("later", "arrived"),
            Self::Expiring => ("", "expiring"),
            Self::Overflowing => ("later", "short"),
            Self::Failing => ("", "failing"),
            Self::Deduplicated => ("", "once"),
            Self::Ranked => ("", "ranked"),
        }
    }

    fn may_end_in(self, queue: &str) -> bool {
        match self {
            Self::Expiring | Self::Failing => queue == "dead",
            Self::Overflowing => ["short", "dead"].contains(&queue),
            _ => queue == self.start().1,
        }
    }
}

struct Journey {
    way: Way,
    priority: u8,
    wait: u64,
    len: usize,
    not_before: u64,
    confirmed: bool,
    /// At the end of its way: all deliveries, and those that were not marked as redelivered.
    arrivals: usize,
    unmarked: usize,
}

#[derive(Default)]
pub struct Journeys {
    all: Vec<Journey>,
    violations: Vec<String>,
}

fn body(id: usize, len: usize) -> Vec<u8> {
    id.to_be_bytes().repeat(len)
}

fn id_of(message: &Received) -> usize {
    usize::from_be_bytes(*message.body.first_chunk().unwrap())
}

/// Returns whether it was all answered.
fn declare(node: &mut Node) -> bool {
    let text = |text: &'static str| Value::String(text.as_bytes());
    let mut peer = Peer::connect(node);
    let mut mortal = |queue, arguments: &[(&str, Value<'_>)]| {
        let route =
            [("x-dead-letter-exchange", text("")), ("x-dead-letter-routing-key", text("dead"))];
        peer.declare_with(queue, false, &[&route[..], arguments].concat());
    };
    mortal("expiring", &[("x-max-priority", Value::U8(2))]);
    mortal("short", &[("x-max-length-bytes", Value::I32(2000))]);
    mortal(
        "failing",
        &[
            ("x-delivery-limit", Value::U8(2)),
            ("x-delayed-retry-type", text("all")),
            ("x-delayed-retry-min", Value::U8(50)),
        ],
    );
    let filter =
        [("x-message-deduplication", Value::Bool(true)), ("x-cache-size", Value::I32(100_000))];
    peer.declare_with("once", false, &filter);
    peer.declare_with("ranked", false, &[("x-max-priority", Value::U8(3))]);
    ["dead", "arrived"].iter().for_each(|queue| peer.declare(queue, false));
    peer.declare_delayed("later");
    ["arrived", "short"].iter().for_each(|queue| peer.bind(queue, "later", queue));
    peer.finish(node).len() == 10
}

struct Clients {
    publisher: Peer,
    /// Oldest first, and how many were confirmed before them.
    unconfirmed: VecDeque<usize>,
    confirmed: u64,
    consumers: [(&'static str, Peer); 3],
}

impl Clients {
    fn connect(node: &Node) -> Self {
        let mut publisher = Peer::connect(node);
        publisher.send(Method::ConfirmSelect { no_wait: true });
        let consumers = ["failing", "dead", "arrived"].map(|queue| {
            let mut peer = Peer::connect(node);
            peer.consume(queue, 10, false);
            (queue, peer)
        });
        Self { publisher, unconfirmed: VecDeque::new(), confirmed: 0, consumers }
    }
}

impl Journeys {
    pub fn confirmed(&self) -> usize {
        self.all.iter().filter(|journey| journey.confirmed).count()
    }

    /// How many reached the end of their way more than once.
    pub fn repeated(&self) -> usize {
        self.all.iter().filter(|journey| journey.arrivals > 1).count()
    }

    fn begin(&mut self, way: Way, now: u64, rng: &mut Rng) -> usize {
        let longest = [100, 2000, LONGEST_WAIT, LONGEST_WAIT][rng.usize(..4)];
        let waits = matches!(way, Way::Delayed | Way::Expiring | Way::Overflowing);
        let wait = if waits { rng.u64(..longest) } else { 0 };
        let (priority, len, not_before) = (rng.u8(..4), rng.usize(1..40), now + wait);
        self.all.push(Journey {
            way,
            priority,
            wait,
            len,
            not_before,
            confirmed: false,
            arrivals: 0,
            unmarked: 0,
        });
        self.all.len() - 1
    }

    fn send(&self, id: usize, clients: &mut Clients) {
        let Journey { way, priority, wait, len, .. } = self.all[id];
        let number = |number| Value::I64(number as i64);
        let headers = Table::from_iter([
            ("x-delay", number(wait)),
            ("x-deduplication-header", number(id as u64)),
        ]);
        let expiration = wait.to_string();
        let properties = Properties {
            delivery_mode: Some(2),
            priority: Some(priority),
            headers: Some(headers.view()),
            expiration: (way == Way::Expiring).then_some(expiration.as_bytes()),
            ..Properties::default()
        };
        let (exchange, key) = way.start();
        clients.publisher.publish_with(exchange, key, &properties, &body(id, len));
        clients.unconfirmed.push_back(id);
    }

    fn arrive(&mut self, queue: &str, message: &Received, now: u64) {
        let id = id_of(message);
        let journey = &mut self.all[id];
        journey.arrivals += 1;
        journey.unmarked += usize::from(!message.redelivered);
        let faults = [
            (message.body != body(id, journey.len), "was changed"),
            (!journey.way.may_end_in(queue), "went astray"),
            (now < journey.not_before, "came early"),
            (journey.unmarked > 1, "came twice without a mark"),
            (journey.way == Way::Deduplicated && journey.arrivals > 1, "was not deduplicated"),
        ];
        let found = faults.iter().filter(|(is_so, _)| *is_so);
        self.violations
            .extend(found.map(|(_, fault)| format!("{id}, {:?}, {fault} in {queue}", journey.way)));
    }

    /// Gives client `index` a turn, and returns whether it had a reason to take it.
    fn turn(&mut self, clients: &mut Clients, index: usize, node: &mut Node) -> bool {
        let Some((queue, peer)) = clients.consumers.get_mut(index) else {
            let had_reason = clients.publisher.turn(&mut node.rng);
            for heard in clients.publisher.heard.drain(..) {
                if let Heard::Confirm { tag, .. } = heard {
                    let count = (tag - std::mem::replace(&mut clients.confirmed, tag)) as usize;
                    clients.unconfirmed.drain(..count).for_each(|id| self.all[id].confirmed = true);
                } else {
                    assert!(
                        matches!(heard, Heard::Method(name) if name.ends_with("blocked")),
                        "{heard:?}"
                    );
                }
            }
            return had_reason;
        };
        let had_reason = peer.turn(&mut node.rng);
        while let Some(heard) = peer.heard.pop_front() {
            let Heard::Message(message) = heard else { panic!("unexpected {heard:?}") };
            let delivery_tag = message.tag;
            if *queue == "failing" {
                peer.send(Method::BasicReject { delivery_tag, requeue: node.rng.u8(..5) > 0 });
            } else {
                self.arrive(queue, &message, node.clock.now());
                peer.send(Method::BasicAck { delivery_tag, multiple: false });
            }
        }
        had_reason
    }

    fn run_until_idle(&mut self, clients: &mut Clients, node: &mut Node) {
        while (0..4).fold(node.step(), |busy, index| self.turn(clients, index, node) | busy) {}
    }

    /// Like [`Node::pass_time`], with the clients taking part.
    pub fn wait_for_all(&mut self, node: &mut Node) {
        let (mut clients, end) = (Clients::connect(node), node.clock.now() + LONGEST_WAIT * 2);
        while node.clock.now() < end {
            node.broker.tick(false);
            self.run_until_idle(&mut clients, node);
            node.clock.pass(node.clock.next_alarm().unwrap_or(LONGEST_WAIT).min(LONGEST_WAIT));
        }
    }
}

impl Workload for Journeys {
    fn next_life(&mut self) {}

    fn run(&mut self, node: &mut Node, rounds: usize) {
        if !declare(node) {
            return;
        }
        let mut clients = Clients::connect(node);
        for (id, journey) in self.all.iter().enumerate() {
            if journey.way == Way::Deduplicated && (!journey.confirmed || node.rng.u8(..4) == 0) {
                self.send(id, &mut clients);
            }
        }
        for _ in 0..rounds {
            match node.rng.u8(..100) {
                _ if !node.is_up() => break,
                0..10 if clients.unconfirmed.len() < 30 => {
                    let way = Way::ALL[node.rng.usize(..Way::ALL.len())];
                    for _ in 0..node.rng.usize(1..20) {
                        let id = self.begin(way, node.clock.now(), &mut node.rng);
                        self.send(id, &mut clients);
                    }
                }
                10..15 => node.broker.tick(node.rng.u8(..20) == 0),
                15..20 => node.clock.pass(node.rng.u64(..40)),
                20..55 => _ = node.step(),
                choice => _ = self.turn(&mut clients, usize::from(choice % 4), node),
            }
        }
        self.run_until_idle(&mut clients, node);
    }

    fn audit(mut self, node: &mut Node) -> Vec<String> {
        assert!(declare(node));
        self.wait_for_all(node);
        for queue in ["short", "once", "ranked", "expiring", "failing"] {
            let messages = drain(node, queue);
            messages.iter().for_each(|message| self.arrive(queue, message, node.clock.now()));
            let rank = |id: usize| (std::cmp::Reverse(self.all[id].priority), id);
            if queue == "ranked" && !messages.iter().map(id_of).is_sorted_by_key(rank) {
                self.violations.push("priorities are out of order".into());
            }
        }
        let lost = self
            .all
            .iter()
            .enumerate()
            .filter(|(_, journey)| journey.confirmed && journey.arrivals == 0);
        self.violations.extend(
            lost.map(|(id, Journey { way, .. })| format!("{id}, {way:?}, was confirmed and lost")),
        );
        self.violations
    }
}
