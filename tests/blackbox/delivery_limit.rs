//! `x-delivery-limit` and `x-delivery-count`. RabbitMQ has them on quorum queues only.

use crate::support::*;

/// A client, a queue with that limit, and the queue of its dead letters.
fn limited(broker: &Broker, limit: i32) -> (Client, String, String) {
    let ((mut client, dead), queue) = (broker.queue_with(&[]), broker.name());
    let kind = if broker.is_leveret() { "classic" } else { "quorum" };
    let arguments = table! { "x-queue-type" => kind, "x-delivery-limit" => limit };
    client.call(durable_with(&queue, dying_into(&dead, arguments)));
    (client, queue, dead)
}

/// Each way of giving a delivery back, on a channel that is open afterwards.
pub fn give_back(client: &mut Client, way: &str, tag: u64) {
    match way {
        "reject" => client.send(requeue(tag)),
        "nack" => client.send(nack(tag, false, true)),
        "recover" => drop(client.call(RECOVER)),
        "close" => {
            client.call(close_channel());
            client.call(OPEN);
        }
        _ => panic!("no way called {way}"),
    }
}

#[test]
fn a_limit_allows_one_delivery_more_however_the_message_comes_back() {
    let broker = Broker::start();
    for way in ["reject", "nack", "recover", "close"] {
        for limit in [0, 2] {
            println!("{way}, limit {limit}");
            let (mut client, queue, dead) = limited(&broker, limit);
            client.fill(&queue, &["a"]);
            for count in 0..=i64::from(limit) {
                if count == 0 || way == "close" {
                    client.call(consume(&queue, "tag"));
                }
                let got = client.pushed();
                let (tag, redelivered) = got.delivery();
                assert_eq!(redelivered, count > 0);
                assert_eq!(got.header("x-delivery-count"), redelivered.then(|| count.field()));
                give_back(&mut client, way, tag);
            }
            let letter = client.await_message(get_no_ack(&dead));
            assert_eq!(letter.deaths(), [died_in(&queue, "delivery_limit")]);
            assert_eq!(letter.header("x-first-death-reason"), Some("delivery_limit".field()));
            assert_eq!(letter.header("x-delivery-count"), None);
            client.assert_idle();
            client.await_ready(&queue, 0);
        }
    }
}

#[test]
fn each_message_has_a_count_of_its_own() {
    let broker = Broker::start();
    let (mut client, queue, dead) = limited(&broker, 1);
    client.call(qos(1));
    client.call(consume(&queue, "tag"));
    for (body, first, last) in [("poison", 1, frames![requeue(2)]), ("good", 3, frames![ack(4)])] {
        client.fill(&queue, &[body]);
        assert_eq!(client.deliveries(1), [body]);
        client.send(requeue(first));
        assert_eq!(client.pushed().header("x-delivery-count"), Some(1_i64.field()));
        client.send(last);
    }
    client.await_drained(&dead, &["poison"]);
}

#[test]
fn a_negative_limit_is_no_limit() {
    let broker = Broker::start();
    let (mut client, queue, _) = limited(&broker, -1);
    client.fill(&queue, &["a"]);
    client.call(consume(&queue, "tag"));
    // Past the 20 that a quorum queue allows by default.
    for tag in 1..=25 {
        assert_eq!(client.pushed().delivery(), (tag, tag > 1));
        client.send(requeue(tag));
    }
}

#[test]
fn a_classic_queue_counts_nothing_unless_asked() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a"]);
    for tag in 1..=25 {
        assert_eq!(client.fetch(get(&queue)).unwrap().header("x-delivery-count"), None);
        client.send(requeue(tag));
    }
}

#[test]
fn the_limit_must_be_an_integer() {
    let broker = leveret_only!();
    let (queue, key) = (&broker.name(), "x-delivery-limit");
    let values = ["3".field(), 3.0.field(), true.field()];
    broker
        .check_refusals(values.map(|value| invalid_argument(queue, key, table! { key => value })));
}

#[test]
fn the_limit_must_match_in_a_redeclaration() {
    let broker = Broker::start();
    let (mut client, queue, dead) = limited(&broker, 3);
    let (key, kind) = ("x-delivery-limit", if broker.is_leveret() { "classic" } else { "quorum" });
    let with = |limit| dying_into(&dead, merged(table! { "x-queue-type" => kind }, limit));
    client.call(durable_with(&queue, with(table! { key => 3_i64 })));
    let differs = |limit, difference| {
        let text = format!("inequivalent arg '{key}' for {}: {difference}", the_queue(&queue));
        (frames![durable_with(&queue, with(limit))], refusal(406, text, DECLARE))
    };
    broker.check_refusals([
        differs(table! { key => 4 }, "received '4' but current is '3'"),
        differs(table! {}, "received none but current is the value '3' of type 'signedint'"),
    ]);
}
