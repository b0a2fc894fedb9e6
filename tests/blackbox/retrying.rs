//! Messages that wait before they are delivered again: the `x-delayed-retry-*` arguments.

use crate::delivery_limit::give_back;
use crate::support::*;

const TYPE: &str = "x-delayed-retry-type";
const MIN: &str = "x-delayed-retry-min";
const MAX: &str = "x-delayed-retry-max";

pub fn retry(kind: &str, min: u32) -> FieldTable {
    table! { TYPE => kind, MIN => i64::from(min) }
}

/// Gives a message back again and again, and checks that it stays away for each of `delays`.
fn check_delays(broker: &Broker, arguments: FieldTable, way: &str, delays: &[u32]) {
    let (mut client, queue) = broker.queue_of(arguments);
    client.fill(&queue, &["a"]);
    let mut got = client.await_message(get(&queue));
    for delay in delays {
        let watch = Stopwatch::start();
        give_back(&mut client, way, got.delivery().0);
        got = client.await_message(get(&queue));
        watch.assert_at_least(*delay);
        assert_eq!(got.label(), "a*");
    }
}

#[test]
fn the_type_says_which_returns_wait() {
    let broker = leveret_only!();
    let cases: [(_, &[&str]); 4] = [
        ("disabled", &[]),
        ("all", &["reject", "close", "nack", "recover"]),
        ("failed", &["reject", "close"]),
        ("returned", &["nack", "recover"]),
    ];
    for (kind, delayed) in cases {
        for way in ["reject", "close", "nack", "recover"] {
            println!("{kind}, {way}");
            let (mut client, queue) = broker.queue_of(retry(kind, NEVER));
            client.fill(&queue, &["a"]);
            client.hold(&queue, 1);
            give_back(&mut client, way, 1);
            if delayed.contains(&way) {
                // Only a purge can tell a waiting message from one that is still on its way back.
                eventually(1, || {
                    assert_eq!(client.drain(&queue), [""; 0]);
                    client.call(purge(&queue)).message_count
                });
            } else {
                client.await_drained(&queue, &["a*"]);
            }
        }
    }
}

#[test]
fn the_delay_grows_with_each_failure() {
    let broker = leveret_only!();
    for way in ["reject", "close"] {
        let arguments = merged(retry("all", 60), table! { MAX => 150 });
        check_delays(&broker, arguments, way, &[60, 120, 150]);
    }
}

/// Were the delay to grow, these rounds would take 25 seconds.
#[test]
fn the_delay_does_not_grow_past_the_maximum_or_without_failures() {
    const ROUNDS: u64 = 100;
    let broker = leveret_only!();
    let up_to = |max: i32| merged(retry("all", 5), table! { MAX => max });
    let cases = [(retry("all", 5), "reject"), (up_to(10), "reject"), (up_to(600_000), "nack")];
    for (arguments, way) in cases {
        let (mut client, queue) = broker.queue_of(arguments);
        client.fill(&queue, &["a"]);
        client.call(consume(&queue, "tag"));
        let watch = Stopwatch::start();
        eventually(ROUNDS + 1, || {
            let (tag, _) = client.pushed().delivery();
            give_back(&mut client, way, tag);
            tag
        });
        watch.assert_at_least(5 * ROUNDS as u32);
    }
}

#[test]
fn a_return_that_is_no_failure_waits_for_the_minimum() {
    let broker = leveret_only!();
    for way in ["nack", "recover"] {
        check_delays(&broker, retry("returned", 100), way, &[100, 100]);
    }
}

#[test]
fn a_waiting_message_is_not_ready_and_others_pass_it() {
    let broker = leveret_only!();
    let (mut client, queue) = broker.queue_of(retry("all", NEVER));
    client.fill(&queue, &["waiting", "b"]);
    client.hold(&queue, 1);
    client.send(requeue(1));
    client.fill(&queue, &["c"]);
    assert_eq!(client.ready(&queue), 2);
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(2), ["b", "c"]);
    assert_eq!(client.ready(&queue), 0);
    client.assert_idle();
}

#[test]
fn a_purge_removes_and_counts_waiting_messages() {
    let broker = leveret_only!();
    let (mut client, queue) = broker.queue_of(retry("all", 200));
    client.fill(&queue, &["waiting", "ready"]);
    client.hold(&queue, 1);
    client.send(requeue(1));
    assert_eq!(client.call(purge(&queue)).message_count, 2);
    broker.let_pass(300);
    assert_eq!(client.drain(&queue), [""; 0]);
}

#[test]
fn retries_end_at_the_delivery_limit() {
    let broker = leveret_only!();
    let arguments = merged(retry("all", 50), table! { "x-delivery-limit" => 2 });
    let (mut client, queue, dead) = broker.dead_lettering(arguments);
    client.fill(&queue, &["a"]);
    client.call(consume(&queue, "tag"));
    for count in [None, Some(1_i64), Some(2)] {
        let got = client.pushed();
        assert_eq!(got.header("x-delivery-count"), count.map(Field::field));
        client.send(requeue(got.delivery().0));
    }
    let letter = client.await_message(get_no_ack(&dead));
    assert_eq!(letter.deaths(), [died_in(&queue, "delivery_limit")]);
    client.assert_idle();
}

#[test]
fn a_rejection_without_requeue_does_not_wait() {
    let broker = leveret_only!();
    let (mut client, queue, dead) = broker.dead_lettering(retry("all", NEVER));
    client.fill(&queue, &["a"]);
    client.discard_next(&queue);
    client.await_drained(&dead, &["a"]);
}

#[test]
fn bad_values_are_refused() {
    let broker = leveret_only!();
    let queue = &broker.name();
    let bad = |key, value: AMQPValue| {
        invalid_argument(queue, key, merged(retry("all", 100), table! { key => value }))
    };
    broker.check_refusals([
        bad(TYPE, "sometimes".field()),
        bad(TYPE, 1.field()),
        bad(MIN, 0.field()),
        bad(MIN, (-1).field()),
        bad(MIN, "100".field()),
        bad(MAX, (-1).field()),
        bad(MAX, "100".field()),
        bad(MAX, 99.field()),
    ]);
    let without_min = broker.connect().try_call(declare_with(queue, table! { TYPE => "all" }));
    let expected = refusal(406, format!("invalid arg 'x-delayed-retry-{ANY}"), DECLARE);
    assert!(without_min.as_ref().is_err_and(|got| got.matches(&expected)), "{without_min:?}");
}
