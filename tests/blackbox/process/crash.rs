//! `kill -9` under load. The page cache survives it, so these tests cannot show a missing sync.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::mpsc;
use std::thread;

use crate::support::*;

const ROUNDS: u32 = 4;
/// Bound to `amq.fanout`: one is consumed with plain acks, one in transactions, one not at all.
const QUEUES: [&str; 3] = ["acked", "committed", "backlog"];

/// The publisher, of which each round has new ones, and its sequence number.
type Id = (u32, u64);

fn body((publisher, number): Id) -> String {
    let size = if number % 211 == 0 { 200_000 } else { number * 37 % 2000 };
    let unit = format!("{publisher} {number} ");
    unit.repeat(1 + size as usize / unit.len())
}

/// Checks that the message is intact.
fn identify(message: &Incoming) -> Id {
    let text = message.text();
    let mut words = text.split(' ');
    let id = (words.next().unwrap().parse().unwrap(), words.next().unwrap().parse().unwrap());
    assert!(text == body(id), "{id:?} is damaged");
    id
}

/// Publishes until the broker is gone. Returns the last number sent and those confirmed.
fn publish_until_killed(
    mut client: Client,
    publisher: u32,
    progress: mpsc::Sender<()>,
) -> (u64, Vec<u64>) {
    let (mut sent, mut waiting, mut confirmed) = (0, BTreeSet::new(), Vec::new());
    loop {
        while waiting.len() < 100 {
            sent += 1;
            waiting.insert(sent);
            client.offer(&publish("amq.fanout", "", body((publisher, sent))).persistent().bytes());
        }
        let Some(reply) = client.receive() else { return (sent, confirmed) };
        let basic::Ack { delivery_tag, multiple } = reply.method();
        let first = if multiple { 0 } else { delivery_tag };
        for number in waiting.extract_if(first..=delivery_tag, |_| true) {
            confirmed.push(number);
            let _ = progress.send(());
        }
    }
}

/// What one queue has delivered, over all runs of the broker.
#[derive(Default)]
struct Ledger {
    seen: HashSet<Id>,
    seen_in_this_run: HashSet<Id>,
    latest: HashMap<u32, u64>,
    /// Acknowledged in a transaction whose commit was answered.
    settled: HashSet<Id>,
}

impl Ledger {
    fn record(&mut self, message: &Incoming) -> Id {
        let id @ (publisher, number) = identify(message);
        assert!(!self.settled.contains(&id), "{id:?} returned after its ack was committed");
        assert!(self.seen_in_this_run.insert(id), "{id:?} came twice without a fault");
        if self.seen.insert(id) {
            let previous = self.latest.insert(publisher, number);
            assert!(previous < Some(number), "{id:?} came after {previous:?}");
        } else {
            assert!(message.delivery().1, "the duplicate {id:?} is not marked redelivered");
        }
        id
    }

    fn consume_until_killed(&mut self, mut client: Client, queue: &str, transactional: bool) {
        client.offer(&basic::Consume { nowait: true, ..consume(queue, "tag") }.bytes());
        let (mut open, mut committing) = (Vec::new(), Vec::new());
        let mut last_tag = 0;
        while let Some(next) = client.receive() {
            if next.is::<tx::CommitOk>() {
                self.settled.extend(committing.drain(..));
            } else {
                last_tag = next.delivery().0;
                open.push(self.record(&next));
            }
            if !transactional {
                client.offer(&ack(last_tag).bytes());
            } else if committing.is_empty() && !open.is_empty() {
                client.offer(&frames![ack_up_to(last_tag), COMMIT]);
                committing = std::mem::take(&mut open);
            }
        }
        self.seen_in_this_run.clear();
    }
}

/// Kills the broker once the load has reported `steps` times.
fn kill_after(server: &mut Server, progress: &mpsc::Receiver<()>, steps: u32) {
    let reached = (0..steps).all(|_| progress.recv_timeout(DEADLINE).is_ok());
    // Also if the load has stalled, or its threads would never end.
    server.kill();
    assert!(reached, "the load stalled");
}

#[test]
fn a_kill_under_load_loses_nothing_that_was_confirmed() {
    let mut server = Server::start("");
    let mut client = server.connect();
    for queue in QUEUES {
        client.call(durable(queue));
        client.call(bind(queue, "amq.fanout", ""));
    }
    let mut ledgers: [Ledger; 3] = Default::default();
    let mut published = HashMap::new();

    for round in 0..ROUNDS {
        let (report, progress) = mpsc::channel();
        thread::scope(|scope| {
            for (ledger, queue) in ledgers.iter_mut().zip(&QUEUES[..2]) {
                let (mut client, transactional) = (server.connect(), *queue == "committed");
                client.call(qos(100));
                if transactional {
                    client.call(TX);
                }
                scope.spawn(move || ledger.consume_until_killed(client, queue, transactional));
            }
            let publishers = [2 * round, 2 * round + 1].map(|publisher| {
                let (mut client, report) = (server.connect(), report.clone());
                client.call(CONFIRM);
                scope.spawn(move || (publisher, publish_until_killed(client, publisher, report)))
            });
            kill_after(&mut server, &progress, 500 + 700 * round);
            published.extend(publishers.map(|publisher| publisher.join().unwrap()));
        });
        server.start_again("");
    }

    assert!(!ledgers[0].seen.is_empty() && !ledgers[1].settled.is_empty(), "nothing was consumed");
    let mut client = server.connect();
    for (ledger, queue) in ledgers.iter_mut().zip(QUEUES) {
        let left = client.ready(queue);
        client.call(consume_no_ack(queue, queue));
        for _ in 0..left {
            ledger.record(&client.pushed());
        }
        client.assert_idle();
        for (&publisher, (_, confirmed)) in &published {
            let lost =
                confirmed.iter().find(|&&number| !ledger.seen.contains(&(publisher, number)));
            assert_eq!(lost, None, "{queue} lost a message of publisher {publisher}");
        }
        for (publisher, number) in &ledger.seen {
            assert!(*number <= published[publisher].0, "{publisher} never sent {number}");
        }
    }
}

#[test]
fn a_kill_never_splits_a_transaction() {
    const TOKENS: u32 = 20;
    let mut server = Server::start("");
    let mut client = server.connect();
    client.call(durable("tokens"));
    client.call(durable("journal"));
    for _ in 0..TOKENS {
        client.confirmed(publish("", "tokens", "0").persistent());
    }
    // Each transaction replaces a token by one that counts one more, and adds two journal entries.
    // Any part of that without the rest breaks one of the sums below.
    let step = |client: &mut Client| {
        client.offer(&get("tokens").bytes());
        let token = client.receive()?;
        let count = token.text().parse::<u32>().unwrap() + 1;
        let entry = publish("", "journal", [0; 3000]).persistent();
        let next = publish("", "tokens", count.to_string()).persistent();
        client.offer(&frames![entry, ack(token.delivery().0), next, entry, COMMIT]);
        client.receive().map(|reply| reply.method::<tx::CommitOk>())
    };

    let mut committed = 0;
    for round in 0..ROUNDS {
        let (report, progress) = mpsc::channel();
        thread::scope(|scope| {
            let workers = [(); 3].map(|()| {
                let (mut client, report) = (server.connect(), report.clone());
                client.call(TX);
                scope.spawn(move || {
                    let commits = std::iter::from_fn(|| step(&mut client));
                    commits.inspect(|_| report.send(()).unwrap()).count() as u32
                })
            });
            kill_after(&mut server, &progress, 40 + 25 * round);
            committed += workers.into_iter().map(|worker| worker.join().unwrap()).sum::<u32>();
        });
        server.start_again("");

        let mut client = server.connect();
        let tokens = std::iter::from_fn(|| client.fetch(get("tokens")));
        let counts: Vec<u32> = tokens.map(|token| token.text().parse().unwrap()).collect();
        let steps: u32 = counts.iter().sum();
        assert_eq!(counts.len() as u32, TOKENS, "round {round}");
        assert_eq!(client.ready("journal"), 2 * steps, "round {round}");
        assert!(steps >= committed, "round {round}: {steps} of {committed} commits are left");
        client.call(RECOVER);
        client.await_ready("tokens", TOKENS);
    }
}
