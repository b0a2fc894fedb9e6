//! Prefetch per consumer and per channel.

use crate::support::*;

const TOTAL: u32 = 12;

/// A client and a full queue, with a count of what has been pushed from it.
struct Window {
    client: Client,
    queue: String,
    taken: u32,
}

impl Window {
    fn new(broker: &Broker) -> Self {
        let (client, queue) = broker.queue_with(&["m"; TOTAL as usize]);
        Self { client, queue, taken: 0 }
    }

    fn consume(&mut self, tag: &str) {
        self.client.call(consume(&self.queue, tag));
    }

    /// Checks that exactly `count` more messages come, and returns their consumers' tags.
    #[track_caller]
    fn expect(&mut self, count: u32) -> Vec<String> {
        let deliveries = (0..count).map(|_| self.client.pushed().method::<basic::Deliver>());
        let tags = deliveries.map(|deliver| deliver.consumer_tag.to_string()).collect();
        self.taken += count;
        assert_eq!(self.client.ready(&self.queue), TOTAL - self.taken);
        self.client.assert_idle();
        tags
    }
}

#[test]
fn each_way_of_settling_makes_room() {
    let broker = Broker::start();
    for limit in [qos(3), global_qos(3)] {
        let mut window = Window::new(&broker);
        window.client.call(limit);
        window.consume("a");
        window.expect(3);
        let steps = [(ack(2).bytes(), 1), (discard(1).bytes(), 1), (ack_up_to(4).bytes(), 2)];
        for (step, room) in steps {
            window.client.send(step);
            window.expect(room);
        }
        window.client.send(nack(0, true, false));
        window.expect(3);
    }
}

#[test]
fn a_consumers_limit_is_its_own_and_fixed_when_it_starts() {
    let broker = Broker::start();
    let mut window = Window::new(&broker);
    window.client.call(qos(1));
    window.consume("a");
    assert_eq!(window.expect(1), ["a"]);
    window.client.call(qos(3));
    window.expect(0);
    window.consume("b");
    assert_eq!(window.expect(3), ["b"; 3]);
    window.client.send(ack(1));
    assert_eq!(window.expect(1), ["a"]);
}

#[test]
fn a_channels_limit_is_shared_and_changes_at_once() {
    let broker = Broker::start();
    let mut window = Window::new(&broker);
    window.client.call(global_qos(2));
    window.consume("a");
    window.consume("b");
    window.expect(2);
    window.client.call(global_qos(3));
    window.expect(1);
    window.client.call(global_qos(1));
    window.client.send(ack_up_to(2));
    window.expect(0);
    window.client.send(ack(3));
    window.expect(1);
    window.client.call(global_qos(0));
    window.expect(TOTAL - 4);
}

#[test]
fn a_channels_limit_spans_queues() {
    let broker = Broker::start();
    let (mut client, first) = broker.queue_with(&["a"]);
    let (_, second) = broker.queue_with(&["b", "c"]);
    client.call(global_qos(1));
    client.call(consume(&first, "first"));
    assert_eq!(client.deliveries(1), ["a"]);
    client.call(consume(&second, "second"));
    assert_eq!(client.ready(&second), 2);
    client.send(ack(1));
    assert_eq!(client.deliveries(1), ["b"]);
    assert_eq!(client.ready(&second), 1);
}

#[test]
fn a_channels_limit_counts_earlier_deliveries() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a", "b"]);
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(2), ["a", "b"]);
    client.call(global_qos(2));
    client.await_ready(&queue, 0);
    client.fill(&queue, &["c"]);
    assert_eq!(client.ready(&queue), 1);
    client.send(ack(1));
    assert_eq!(client.deliveries(1), ["c"]);
}

#[test]
fn both_limits_apply_unless_the_consumers_is_set_last() {
    let broker = Broker::start();
    // What two consumers get between them.
    let cases = [
        ([qos(2), global_qos(3)], 3),
        ([qos(1), global_qos(3)], 2),
        ([global_qos(1), qos(3)], 6),
        ([global_qos(1), qos(0)], TOTAL),
    ];
    for (limits, count) in cases {
        println!("{limits:?}");
        let mut window = Window::new(&broker);
        for limit in limits {
            window.client.call(limit);
        }
        window.consume("a");
        window.consume("b");
        window.expect(count);
    }
}

#[test]
fn a_cancelled_consumers_messages_count_only_for_the_channel() {
    let broker = Broker::start();
    for (limit, for_the_next) in [(qos(1), 1), (global_qos(1), 0)] {
        let mut window = Window::new(&broker);
        window.client.call(limit);
        window.consume("a");
        window.expect(1);
        window.client.call(cancel("a"));
        window.consume("b");
        window.expect(for_the_next);
        window.client.send(ack(1));
        window.expect(1 - for_the_next);
    }
}

#[test]
fn gets_and_consumers_without_acks_are_not_limited() {
    let broker = Broker::start();
    for limit in [qos(1), global_qos(1)] {
        let mut window = Window::new(&broker);
        window.client.call(limit);
        window.client.hold(&window.queue, 2);
        window.taken = 2;
        window.consume("a");
        window.expect(1);
        window.client.send(ack_up_to(2));
        window.expect(0);
        // RabbitMQ holds back even a consumer without acks while others fill the channel's limit.
        window.client.call(cancel("a"));
        window.client.send(ack(3));
        window.client.call(consume_no_ack(&window.queue, "b"));
        assert_eq!(window.expect(TOTAL - 3), ["b"; TOTAL as usize - 3]);
    }
}

#[test]
fn an_ack_in_a_transaction_makes_room_at_the_commit() {
    let broker = Broker::start();
    let mut window = Window::new(&broker);
    window.client.call(TX);
    window.client.call(qos(1));
    window.consume("a");
    window.expect(1);
    window.client.send(ack(1));
    window.expect(0);
    window.client.call(COMMIT);
    window.expect(1);
}
