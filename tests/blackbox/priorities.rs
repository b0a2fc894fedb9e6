//! Queues with `x-max-priority`.

use crate::support::*;

fn levels(most: i32) -> FieldTable {
    table! { "x-max-priority" => most }
}

/// Each body starts with its priority, or with a letter if it has none.
pub fn fill_by_priority(client: &mut Client, queue: &str, bodies: &[&str]) {
    for body in bodies {
        let priority = body.trim_end_matches(char::is_alphabetic).parse().ok();
        let message = publish("", queue, body).persistent();
        assert!(client.confirmed(priority.into_iter().fold(message, Publish::priority)));
    }
}

#[test]
fn higher_priorities_go_first_up_to_the_maximum() {
    let broker = Broker::start();
    let sent = ["0a", "b", "3c", "1d", "255e", "3f", "0g", "4h"];
    let cases = [
        (table! {}, sent),
        // A maximum of 0 still gives two levels.
        (levels(0), ["3c", "1d", "255e", "3f", "4h", "0a", "b", "0g"]),
        (levels(1), ["3c", "1d", "255e", "3f", "4h", "0a", "b", "0g"]),
        (levels(3), ["3c", "255e", "3f", "4h", "1d", "0a", "b", "0g"]),
        (levels(255), ["255e", "4h", "3c", "3f", "1d", "0a", "b", "0g"]),
    ];
    for (arguments, expected) in cases {
        let (mut client, queue) = broker.queue_of(arguments.clone());
        fill_by_priority(&mut client, &queue, &sent);
        assert_eq!(client.ready(&queue), 8);
        assert_eq!(client.drain(&queue), expected, "{arguments:?}");
        fill_by_priority(&mut client, &queue, &sent);
        client.call(consume(&queue, "tag"));
        assert_eq!(client.deliveries(8), expected, "{arguments:?}");
    }
}

#[test]
fn the_property_is_delivered_as_it_was_sent() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(levels(3));
    fill_by_priority(&mut client, &queue, &["a", "200b"]);
    for expected in [Some(200), None] {
        assert_eq!(*client.fetch(get(&queue)).unwrap().properties.priority(), expected);
    }
}

#[test]
fn an_urgent_message_passes_those_that_wait_for_a_busy_consumer() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(levels(5));
    client.call(qos(1));
    client.call(consume(&queue, "tag"));
    fill_by_priority(&mut client, &queue, &["1a", "1b", "5c"]);
    for (tag, expected) in (1..).zip(["1a", "5c", "1b"]) {
        assert_eq!(client.deliveries(1), [expected]);
        client.send(ack(tag));
    }
}

#[test]
fn a_requeued_message_returns_to_its_place_in_its_level() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(levels(5));
    fill_by_priority(&mut client, &queue, &["1a", "3b", "1c"]);
    client.hold(&queue, 2);
    fill_by_priority(&mut client, &queue, &["5d", "3e", "2f"]);
    client.call(RECOVER);
    assert_eq!(client.drain(&queue), ["5d", "3b*", "3e", "2f", "1a*", "1c"]);
}

#[test]
fn purge_and_delete_count_every_level() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(levels(5));
    fill_by_priority(&mut client, &queue, &["a", "1b", "3c", "5d", "5e"]);
    client.hold(&queue, 1);
    assert_eq!(client.call(purge(&queue)).message_count, 4);
    assert_eq!(client.drain(&queue), [""; 0]);
    client.call(RECOVER);
    fill_by_priority(&mut client, &queue, &["f", "2g"]);
    client.await_ready(&queue, 3);
    assert_eq!(client.call(delete(&queue)).message_count, 3);
}

#[test]
fn consumers_are_woken_at_every_level_after_a_purge() {
    let broker = Broker::start();
    let ((mut client, queue), mut consumer) = (broker.queue_of(levels(5)), broker.connect());
    consumer.call(qos(1));
    consumer.call(consume(&queue, "tag"));
    fill_by_priority(&mut client, &queue, &["1a", "5b", "c", "3d"]);
    assert_eq!(consumer.deliveries(1), ["1a"]);
    assert_eq!(client.call(purge(&queue)).message_count, 3);
    for (held, body) in (1..).zip(["e", "5f", "3g"]) {
        consumer.send(ack(held));
        consumer.assert_idle();
        assert_eq!(client.call(purge(&queue)).message_count, 0);
        fill_by_priority(&mut client, &queue, &[body]);
        assert_eq!(consumer.deliveries(1), [body]);
    }
}

#[test]
fn a_dead_letter_keeps_its_priority() {
    let broker = Broker::start();
    let (mut client, dead) = broker.queue_of(levels(5));
    let (_, queue) = broker.queue_of(dying_into(&dead, table! { "x-message-ttl" => 50 }));
    fill_by_priority(&mut client, &queue, &["1a", "5b", "3c"]);
    client.await_ready(&dead, 3);
    assert_eq!(client.drain(&dead), ["5b", "3c", "1a"]);
}

#[test]
fn a_full_queue_drops_what_it_would_deliver_next() {
    let broker = Broker::start();
    let (mut client, queue) =
        broker.queue_of(table! { "x-max-priority" => 5, "x-max-length" => 1 });
    for (body, priority) in [("low", 1), ("high", 4)] {
        let properties = BasicProperties::default().with_priority(priority);
        assert!(client.confirmed(Publish { properties, ..publish("", &queue, body) }));
    }
    assert_eq!(client.drain(&queue), ["low"]);
}
