//! Exchanges and queues that drop a message whose `x-deduplication-header` they know.

use crate::support::*;

const KIND: &str = "x-message-deduplication";
const KEY: &str = "x-deduplication-header";

pub fn deduplicating_exchange(name: &str, arguments: FieldTable) -> exchange::Declare {
    let arguments = merged(table! { "x-cache-size" => 100 }, arguments);
    exchange::Declare { arguments, ..durable_exchange(name, KIND) }
}

/// `arguments`, and the one that makes a queue deduplicate.
pub fn deduplicating(arguments: FieldTable) -> FieldTable {
    merged(arguments, table! { KIND => true })
}

/// Publishes persistent messages whose first letter is their key. Each must be acked.
#[track_caller]
pub fn send_keyed(client: &mut Client, [exchange, key]: [&str; 2], bodies: &[&str]) {
    for body in bodies {
        let message = publish(exchange, key, body).persistent();
        assert!(client.acked(message.headers(table! { KEY => &body[..1] })), "{body}");
    }
}

/// A client, an exchange with these arguments, and a queue behind it.
fn behind_exchange(broker: &Broker, arguments: FieldTable) -> (Client, String, String) {
    let ((mut client, queue), exchange) = (broker.queue_with(&[]), broker.name());
    client.call(deduplicating_exchange(&exchange, arguments));
    client.call(bind(&queue, &exchange, ""));
    (client, exchange, queue)
}

/// The same window on an exchange and on a queue. The default exchange leads to the latter.
fn windows(broker: &Broker, arguments: FieldTable) -> [(Client, String, String); 2] {
    let (client, queue) = broker.queue_of(deduplicating(arguments.clone()));
    [behind_exchange(broker, arguments), (client, String::new(), queue)]
}

#[test]
fn an_exchange_needs_a_cache_size() {
    let broker = leveret_only!();
    let name = &broker.name();
    let text = "Missing or invalid argument, 'x-cache-size' must be an integer greater than 0";
    let sized =
        |size: AMQPValue| frames![exchange_with(name, KIND, table! { "x-cache-size" => size })];
    let with = |arguments| frames![deduplicating_exchange(name, arguments)];
    let bad = |text| refusal(406, text, EXCHANGE_DECLARE);
    broker.check_refusals([
        (frames![declare_exchange(name, KIND)], bad(text)),
        (sized(0.field()), bad(text)),
        (sized((-1).field()), bad(text)),
        (sized("many".field()), bad(text)),
        (sized(10_000_001.field()), bad(ANY)),
        (with(table! { "x-cache-persistence" => "tape" }), bad(ANY)),
    ]);
    broker.connect().call(deduplicating_exchange(name, table! { "x-cache-size" => 10_000_000 }));
}

#[test]
fn an_exchange_fans_out_the_first_message_with_each_key() {
    let broker = leveret_only!();
    let stored = |place| table! { "x-cache-persistence" => place };
    for arguments in [table! {}, stored("disk"), stored("memory")] {
        let (mut client, exchange, first) = behind_exchange(&broker, arguments);
        let (mut other, second) = broker.queue_with(&[]);
        client.call(bind(&second, &exchange, "ignored"));
        send_keyed(&mut client, [&exchange, "one"], &["a1", "b1", "a2"]);
        assert_eq!([client.drain(&first), client.drain(&second)], [["a1", "b1"]; 2]);
        send_keyed(&mut other, [&exchange, "two"], &["b2", "c1"]);
        assert_eq!([client.drain(&first), client.drain(&second)], [["c1"]; 2]);
    }
}

#[test]
fn a_message_without_a_key_is_never_a_duplicate() {
    let broker = leveret_only!();
    for (mut client, exchange, queue) in windows(&broker, table! {}) {
        for _ in 0..2 {
            assert!(client.confirmed(publish(&exchange, &queue, "a")));
        }
        assert_eq!(client.drain(&queue), ["a", "a"]);
    }
}

#[test]
fn each_exchange_and_queue_has_keys_of_its_own() {
    let broker = leveret_only!();
    let (_, plain) = broker.queue_with(&[]);
    for (mut client, exchange, queue) in
        [(); 2].into_iter().flat_map(|()| windows(&broker, table! {}))
    {
        send_keyed(&mut client, [&exchange, &queue], &["a1", "a2"]);
        assert_eq!(client.drain(&queue), ["a1"]);
        send_keyed(&mut client, ["", &plain], &["a1", "a2"]);
        assert_eq!(client.drain(&plain), ["a1", "a2"]);
    }
}

#[test]
fn a_full_window_forgets_its_oldest_key() {
    let broker = leveret_only!();
    for (mut client, exchange, queue) in windows(&broker, table! { "x-cache-size" => 2 }) {
        send_keyed(&mut client, [&exchange, &queue], &["a1", "b1"]);
        assert_eq!(client.drain(&queue), ["a1", "b1"]);
        send_keyed(&mut client, [&exchange, &queue], &["a2", "b2", "c1", "b3", "a3"]);
        assert_eq!(client.drain(&queue), ["c1", "a3"]);
    }
}

#[test]
fn a_key_outlasts_its_message_in_a_window_of_time() {
    let broker = leveret_only!();
    for (mut client, exchange, queue) in windows(&broker, table! { "x-cache-ttl" => 600_000 }) {
        send_keyed(&mut client, [&exchange, &queue], &["a1"]);
        assert_eq!(client.drain(&queue), ["a1"]);
        send_keyed(&mut client, [&exchange, &queue], &["a2"]);
        assert_eq!(client.drain(&queue), [""; 0]);
    }
}

#[test]
fn a_key_is_forgotten_after_its_time_even_if_its_message_is_still_there() {
    let broker = leveret_only!();
    for (mut client, exchange, queue) in windows(&broker, table! { "x-cache-ttl" => 100 }) {
        send_keyed(&mut client, [&exchange, &queue], &["a1"]);
        broker.let_pass(150);
        send_keyed(&mut client, [&exchange, &queue], &["a2"]);
        assert_eq!(client.drain(&queue), ["a1", "a2"]);
    }
}

#[test]
fn a_header_sets_the_time_of_one_key_in_an_exchange() {
    let broker = leveret_only!();
    for arguments in [table! {}, table! { "x-cache-ttl" => 600_000 }] {
        let (mut client, exchange, queue) = behind_exchange(&broker, arguments);
        send_keyed(&mut client, [&exchange, ""], &["a1"]);
        let headers = table! { KEY => "b", "x-cache-ttl" => 100 };
        assert!(client.acked(publish(&exchange, "", "b1").headers(headers)));
        broker.let_pass(150);
        send_keyed(&mut client, [&exchange, ""], &["a2", "b2"]);
        assert_eq!(client.drain(&queue), ["a1", "b1", "b2"]);
    }
}

#[test]
fn without_a_window_a_queue_holds_a_key_until_its_message_is_settled() {
    let broker = leveret_only!();
    let (mut client, queue) = broker.queue_of(deduplicating(table! {}));
    let to = ["", &*queue];
    send_keyed(&mut client, to, &["a1", "a ready"]);
    client.hold(&queue, 1);
    send_keyed(&mut client, to, &["a held"]);
    client.send(requeue(1));
    send_keyed(&mut client, to, &["a requeued"]);
    assert_eq!(client.fetch(get(&queue)).unwrap().label(), "a1*");
    client.send(ack(2));
    assert_eq!(client.drain(&queue), [""; 0]);
    send_keyed(&mut client, to, &["a2"]);
    assert_eq!(client.drain(&queue), ["a2"]);
}

#[test]
fn a_key_is_freed_however_its_message_leaves() {
    let broker = leveret_only!();
    for way in ["taken", "discarded", "purged", "expired", "pushed out"] {
        let (mut client, queue, dead) =
            broker.dead_lettering(deduplicating(table! { "x-max-length" => 1 }));
        let message = publish("", &queue, "a1").headers(table! { KEY => "a" });
        assert!(client.acked(message.expiring(if way == "expired" { 50 } else { NEVER })));
        match way {
            "taken" => assert_eq!(client.drain(&queue), ["a1"]),
            "discarded" => client.discard_next(&queue),
            "purged" => assert_eq!(client.call(purge(&queue)).message_count, 1),
            "pushed out" => client.fill(&queue, &["other"]),
            _ => {}
        }
        if !["taken", "purged"].contains(&way) {
            client.await_drained(&dead, &["a1"]);
        }
        send_keyed(&mut client, ["", &queue], &["a2"]);
        assert_eq!(client.drain(&queue), ["a2"], "{way}");
    }
}

#[test]
fn a_nacked_publish_leaves_no_key() {
    let broker = leveret_only!();
    let one = || table! { "x-max-length" => 1, "x-overflow" => "reject-publish" };
    let windowed = merged(one(), table! { "x-cache-size" => 100 });
    for (arguments, by_exchange) in
        [(deduplicating(one()), false), (deduplicating(windowed), false), (one(), true)]
    {
        let (mut client, queue) = broker.queue_of(arguments);
        let exchange = if by_exchange { broker.name() } else { String::new() };
        if by_exchange {
            client.call(deduplicating_exchange(&exchange, table! {}));
            client.call(bind(&queue, &exchange, ""));
        }
        client.fill(&queue, &["in the way"]);
        assert!(!client.acked(publish(&exchange, &queue, "a1").headers(table! { KEY => "a" })));
        assert_eq!(client.drain(&queue), ["in the way"]);
        send_keyed(&mut client, [&exchange, &queue], &["a2"]);
        assert_eq!(client.drain(&queue), ["a2"], "by exchange: {by_exchange}");
    }
}

#[test]
fn a_key_is_free_for_a_publish_that_comes_with_its_acknowledgement() {
    let broker = leveret_only!();
    let (mut client, queue, _) = broker.dead_lettering(deduplicating(table! {}));
    let again = |body| publish("", &queue, body).headers(table! { KEY => "a" });
    client.send(again("first"));
    client.hold(&queue, 1);
    client.send(frames![ack(1), again("second")]);
    client.hold(&queue, 1);
    client.send(frames![discard(2), again("third")]);
    assert_eq!(client.drain(&queue), ["third"]);
}

#[test]
fn a_void_key_is_no_key() {
    let broker = leveret_only!();
    let (mut client, queue) = broker.queue_of(deduplicating(table! {}));
    for body in ["a", "b"] {
        client.send(publish("", &queue, body).headers(table! { KEY => AMQPValue::Void }));
    }
    assert_eq!(client.drain(&queue), ["a", "b"]);
}
