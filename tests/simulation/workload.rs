//! A mixed workload: publishers with confirms, transactions across shards, consumers that
//! acknowledge out of order and requeue, backlogs, and queues that come and go.

use std::collections::VecDeque;

use fastrand::Rng;
use leveret_amqp091_codec::Method;
use leveret_storage::disk::Disk;

use crate::history::Workload;
use crate::ledger::{Copy, Ledger};
use crate::node::{LOG_FILE, Node};
use crate::peer::{Heard, Peer, drain};

/// `busy` has two consumers, `sparse` one that leaves survivors, and `backlog` none. Transactions
/// take from `source`, and publish to `left` and `right`, which are on different shards.
const QUEUES: [&str; 6] = ["busy", "sparse", "backlog", "source", "left", "right"];
const FANNED: [&str; 3] = ["busy", "sparse", "backlog"];

enum Role {
    Publisher { unconfirmed: VecDeque<usize>, confirmed: u64 },
    Consumer { queue: &'static str, held: Vec<(u64, Copy)> },
    Transactor { held: Vec<(u64, Copy)>, committing: bool },
    Declarer { queue: String, stage: u8, waiting: bool, last: usize },
}

struct Actor {
    name: usize,
    peer: Peer,
    role: Role,
    blocked: bool,
}

fn message_len(rng: &mut Rng) -> usize {
    match rng.u8(..100) {
        0 => LOG_FILE as usize + 100,
        1..8 => rng.usize(..10_000),
        _ => rng.usize(..500),
    }
}

impl Actor {
    fn act(&mut self, ledger: &mut Ledger, rng: &mut Rng) {
        let peer = &mut self.peer;
        match &mut self.role {
            Role::Publisher { unconfirmed, .. } if unconfirmed.len() < 20 => {
                for _ in 0..rng.usize(1..8) {
                    let (persistent, key) = (rng.u8(..5) > 0, QUEUES[rng.usize(..4)]);
                    let (exchange, queues) = if rng.u8(..3) == 0 {
                        ("amq.fanout", &FANNED[..])
                    } else {
                        ("", &[key][..])
                    };
                    for _ in 0..rng.usize(1..4) {
                        let (id, body) =
                            ledger.publish(self.name, queues, persistent, message_len(rng));
                        peer.publish(exchange, key, persistent, &body);
                        unconfirmed.push_back(id);
                    }
                }
            }
            Role::Consumer { queue, held } => {
                if rng.u8(..10) == 0 {
                    peer.send(Method::BasicGet { queue: queue.as_bytes(), no_ack: false });
                }
                // The sparse queue's consumer keeps every eighth message for good.
                let settled = |(_, copy): &mut (u64, Copy)| {
                    (*queue != "sparse" || copy.1 % 8 != 0) && rng.u8(..4) > 0
                };
                for (delivery_tag, copy) in Vec::from_iter(held.extract_if(.., settled)) {
                    let requeue = rng.u8(..8) == 0;
                    if !requeue {
                        ledger.ack_sent(&copy);
                    }
                    peer.send(match requeue || rng.bool() {
                        true => Method::BasicReject { delivery_tag, requeue },
                        false => Method::BasicAck { delivery_tag, multiple: false },
                    });
                }
            }
            Role::Transactor { held, committing: committing @ false } => {
                let mut published = Vec::new();
                for _ in 0..rng.usize(1..4) {
                    let queue = ["left", "right"][rng.usize(..2)];
                    let (id, body) = ledger.publish(self.name, &[queue], true, message_len(rng));
                    peer.publish("", queue, true, &body);
                    published.push((queue.to_string(), id));
                }
                held.iter().for_each(|&(delivery_tag, _)| {
                    peer.send(Method::BasicAck { delivery_tag, multiple: false })
                });
                *committing = rng.u8(..5) > 0;
                if *committing {
                    ledger.doubt(published, held.drain(..).map(|(_, copy)| copy).collect());
                } else {
                    published.iter().for_each(|copy| ledger.gone(copy));
                }
                peer.send(if *committing { Method::TxCommit } else { Method::TxRollback });
            }
            Role::Declarer { queue, stage, waiting: waiting @ false, last } => {
                *waiting = true;
                match *stage {
                    0 => {
                        *queue = format!("passing-{}", ledger.queues.len());
                        ledger.queues.insert(queue.clone(), None);
                        peer.declare(queue, false);
                    }
                    1 => peer.bind(queue, "amq.direct", queue),
                    2 | 4 => {
                        let (id, body) =
                            ledger.publish(self.name, &[queue], true, message_len(rng));
                        peer.publish("amq.direct", queue, true, &body);
                        *last = id;
                    }
                    _ => {
                        ledger.copies_in(queue).iter().for_each(|copy| ledger.ack_sent(copy));
                        let queue_name = queue.as_bytes();
                        if *stage == 3 {
                            return peer
                                .send(Method::QueuePurge { queue: queue_name, no_wait: false });
                        }
                        ledger.queues.insert(queue.clone(), None);
                        peer.send(Method::QueueDelete {
                            queue: queue_name,
                            if_unused: false,
                            if_empty: false,
                            no_wait: false,
                        });
                    }
                }
            }
            _ => {}
        }
    }

    fn hear(&mut self, heard: Heard, ledger: &mut Ledger, rng: &mut Rng) {
        match (&mut self.role, heard) {
            (_, Heard::Method("connection.blocked")) => self.blocked = true,
            (_, Heard::Method("connection.unblocked")) => self.blocked = false,
            (_, Heard::Method("basic.get_empty" | "tx.select_ok" | "tx.rollback_ok")) => {}
            (Role::Publisher { unconfirmed, confirmed }, Heard::Confirm { tag, multiple }) => {
                assert!(multiple || tag == *confirmed + 1, "a confirm was skipped");
                unconfirmed
                    .drain(..(tag - std::mem::replace(confirmed, tag)) as usize)
                    .for_each(|id| ledger.confirm(id));
            }
            (Role::Consumer { queue, held }, Heard::Message(message)) => {
                held.push((message.tag, ledger.deliver(self.name, queue, &message)))
            }
            (Role::Transactor { held, .. }, Heard::Message(message)) => {
                held.push((message.tag, ledger.deliver(self.name, "source", &message)))
            }
            (Role::Transactor { committing, .. }, Heard::Method("tx.commit_ok")) => {
                *committing = false;
                ledger.resolve_latest(true);
            }
            (Role::Declarer { queue, stage, waiting, last }, heard) => {
                match heard {
                    Heard::Count(0) => _ = ledger.queues.insert(queue.clone(), Some(true)),
                    Heard::Confirm { .. } => ledger.confirm(*last),
                    Heard::Method("queue.purge_ok") => {
                        ledger.copies_in(queue).iter().for_each(|copy| ledger.gone(copy))
                    }
                    Heard::Method("queue.delete_ok") => {
                        _ = ledger.queues.insert(queue.clone(), Some(false))
                    }
                    Heard::Method("queue.bind_ok") => _ = ledger.bound.insert(queue.clone()),
                    heard => panic!("unexpected {heard:?}"),
                }
                *waiting = false;
                *stage = if *stage == 4 && rng.bool() { 0 } else { (*stage + 1) % 6 };
            }
            (_, heard) => panic!("unexpected {heard:?}"),
        }
    }
}

const ACTORS: usize = 7;

impl Actor {
    fn connect(node: &Node, name: usize) -> Self {
        let mut peer = Peer::connect(node);
        let role = match name {
            0 | 1 => Role::Publisher { unconfirmed: VecDeque::new(), confirmed: 0 },
            2 | 3 => Role::Consumer { queue: "busy", held: Vec::new() },
            4 => Role::Consumer { queue: "sparse", held: Vec::new() },
            5 => Role::Transactor { held: Vec::new(), committing: false },
            _ => Role::Declarer { queue: String::new(), stage: 0, waiting: false, last: 0 },
        };
        match role {
            Role::Consumer { queue, .. } => {
                peer.consume(queue, if queue == "busy" { 10 } else { 0 }, false)
            }
            Role::Transactor { .. } => {
                peer.send(Method::TxSelect);
                peer.consume("source", 10, false);
            }
            _ => peer.send(Method::ConfirmSelect { no_wait: true }),
        }
        Self { name, peer, role, blocked: false }
    }

    fn turn(&mut self, ledger: &mut Ledger, rng: &mut Rng) -> bool {
        let had_reason = self.peer.turn(rng);
        while let Some(heard) = self.peer.heard.pop_front() {
            self.hear(heard, ledger, rng);
        }
        had_reason
    }

    fn is_waiting(&self) -> bool {
        match &self.role {
            Role::Publisher { unconfirmed, .. } => !unconfirmed.is_empty(),
            Role::Consumer { .. } => self.peer.has_unsent(),
            Role::Transactor { committing: waiting, .. } | Role::Declarer { waiting, .. } => {
                *waiting
            }
        }
    }
}

impl Workload for Ledger {
    fn next_life(&mut self) {
        Ledger::next_life(self);
    }

    fn run(&mut self, node: &mut Node, rounds: usize) {
        run(node, self, rounds);
    }

    fn audit(self, node: &mut Node) -> Vec<String> {
        audit(node, self)
    }
}

fn run(node: &mut Node, ledger: &mut Ledger, rounds: usize) {
    let mut setup = Peer::connect(node);
    for queue in QUEUES {
        ledger.queues.entry(queue.into()).or_default();
        setup.declare(queue, false);
    }
    FANNED.iter().for_each(|queue| setup.bind(queue, "amq.fanout", ""));
    if setup.finish(node).len() < QUEUES.len() + FANNED.len() {
        return;
    }
    ledger.queues.extend(QUEUES.map(|queue| (queue.into(), Some(true))));
    let mut actors = Vec::from_iter((0..ACTORS).map(|name| Actor::connect(node, name)));
    for _ in 0..rounds {
        if !node.is_up() {
            break;
        }
        let actor = &mut actors[node.rng.usize(..ACTORS)];
        match node.rng.u16(..2000) {
            0..300 if !actor.peer.has_unsent() => actor.act(ledger, &mut node.rng),
            300..400 => node.broker.tick(node.rng.u8(..20) == 0),
            400..1000 => _ = node.step(),
            1000..1010 if actor.name < 5 => {
                *actor = Actor::connect(node, actor.name);
                ledger.doubt_acks();
            }
            _ => _ = actor.turn(ledger, &mut node.rng),
        }
    }
    // After a fault too: whatever the broker would still say, its clients hear.
    let mut alarmed = false;
    for _ in 0..3 {
        node.broker.tick(false);
        // An alarm that clears after this tick frees its publishers only at the next.
        alarmed = node.broker.alarm().is_some();
        while actors
            .iter_mut()
            .fold(node.step(), |busy, actor| actor.turn(ledger, &mut node.rng) | busy)
        {}
    }
    if node.is_up() && !alarmed && node.broker.alarm().is_none() {
        ledger.trust_acks();
        let waiting = actors.iter().filter(|actor| {
            actor.is_waiting() && !(actor.blocked && node.disk.free_space().unwrap() < LOG_FILE * 4)
        });
        ledger
            .violations
            .extend(waiting.map(|actor| format!("client {} was never answered", actor.name)));
    }
}

fn audit(node: &mut Node, mut ledger: Ledger) -> Vec<String> {
    for (queue, expected) in ledger.queues.clone() {
        let mut peer = Peer::connect(node);
        peer.declare(&queue, true);
        let count = match peer.finish(node)[..] {
            [Heard::Count(count)] => Some(count as usize),
            [Heard::Closed(404)] => None,
            ref other => panic!("unexpected {other:?}"),
        };
        if expected.is_some_and(|expected| expected != count.is_some()) {
            ledger.violations.push(format!("{queue} should exist: {expected:?}"));
        }
        if let Some(count) = count {
            let messages = drain(node, &queue);
            if messages.len() != count {
                ledger
                    .violations
                    .push(format!("{queue} counted {count} and delivered {}", messages.len()));
            }
            ledger.drained(&queue, &messages);
            if ledger.bound.contains(&queue) && node.broker.alarm().is_none() {
                peer.publish("amq.direct", &queue, false, b"probe");
                peer.declare(&queue, true);
                if peer.finish(node) != [Heard::Count(1)] {
                    ledger.violations.push(format!("{queue} lost its binding"));
                }
            }
        }
    }
    let set_aside =
        node.disk.list().unwrap().into_iter().filter(|(name, _)| name.starts_with("damaged-"));
    ledger
        .violations
        .extend(set_aside.map(|(name, _)| format!("{name} holds data that was not damaged")));
    ledger.close()
}
