//! Which consumer gets a message: consumer priorities and single active consumer.

use crate::support::*;

/// A consumer on a connection of its own. A prefetch of 0 is no limit.
fn join(broker: &Broker, queue: &str, priority: Option<i32>, prefetch: u16) -> Client {
    let mut client = broker.connect();
    let arguments =
        priority.map(|priority| table! { "x-priority" => priority }).unwrap_or_default();
    client.call(qos(prefetch));
    client.call(basic::Consume { arguments, ..consume(queue, "tag") });
    client
}

fn single_active() -> FieldTable {
    table! { "x-single-active-consumer" => true }
}

#[test]
fn a_lower_priority_is_served_only_while_the_higher_ones_are_full() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let mut low = join(&broker, &queue, Some(-1), 0);
    let mut high = join(&broker, &queue, Some(1000), 2);
    let mut plain = join(&broker, &queue, None, 1);
    client.fill(&queue, &["a", "b", "c", "d", "e"]);
    assert_eq!(high.deliveries(2), ["a", "b"]);
    assert_eq!(plain.deliveries(1), ["c"]);
    assert_eq!(low.deliveries(2), ["d", "e"]);

    high.send(ack(1));
    // A get follows the ack to the queue.
    assert!(high.fetch(get(&queue)).is_none());
    client.fill(&queue, &["f", "g"]);
    assert_eq!([high.deliveries(1), low.deliveries(1)], [["f"], ["g"]]);
}

#[test]
fn consumers_of_one_priority_take_turns_until_they_leave() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let [mut low, mut first, mut second] = [1, 5, 5].map(|n| join(&broker, &queue, Some(n), 0));
    client.fill(&queue, &["a", "b", "c", "d"]);
    assert_eq!([first.deliveries(2), second.deliveries(2)], [["a", "c"], ["b", "d"]]);
    first.call(cancel("tag"));
    client.fill(&queue, &["e", "f"]);
    assert_eq!(second.deliveries(2), ["e", "f"]);
    second.call(cancel("tag"));
    client.fill(&queue, &["g"]);
    assert_eq!(low.deliveries(1), ["g"]);
}

#[test]
fn only_the_first_consumer_is_active_even_when_it_is_full() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(single_active());
    let [mut active, mut waiting] = [1, 0].map(|prefetch| join(&broker, &queue, None, prefetch));
    client.fill(&queue, &["a", "b", "c"]);
    assert_eq!(active.deliveries(1), ["a"]);
    let counts = client.call(passive(&queue));
    assert_eq!((counts.message_count, counts.consumer_count), (2, 2));
    active.send(ack(1));
    assert_eq!(active.deliveries(1), ["b"]);
    waiting.assert_idle();
    // A get is not a consumer.
    assert_eq!(client.drain(&queue), ["c"]);
}

#[test]
fn waiting_consumers_take_over_in_the_order_that_they_came() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(single_active());
    let [first, mut gone, second, third] = [(); 4].map(|()| join(&broker, &queue, None, 0));
    gone.call(cancel("tag"));
    for mut active in [first, second, third] {
        client.fill(&queue, &["a", "b"]);
        assert_eq!(active.deliveries(2), ["a", "b"]);
        active.send(ack_up_to(2));
        active.call(cancel("tag"));
    }
    client.fill(&queue, &["c"]);
    assert_eq!(join(&broker, &queue, None, 0).deliveries(1), ["c"]);
}

#[test]
fn a_priority_chooses_the_successor_but_does_not_unseat_the_active_consumer() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(single_active());
    let [mut active, _low, mut high, _middle] =
        [0, 1, 9, 5].map(|n| join(&broker, &queue, Some(n), 0));
    client.fill(&queue, &["a"]);
    assert_eq!(active.deliveries(1), ["a"]);
    active.call(cancel("tag"));
    client.fill(&queue, &["b"]);
    assert_eq!(high.deliveries(1), ["b"]);
}

#[test]
fn the_successor_starts_with_what_a_closed_channel_held() {
    let broker = Broker::start();
    for way in [frames![close_channel()], frames![close_connection()], vec![]] {
        let (mut client, queue) = broker.queue_of(single_active());
        let [mut active, mut next] = [2, 0].map(|prefetch| join(&broker, &queue, None, prefetch));
        client.fill(&queue, &["a", "b", "c", "d"]);
        assert_eq!(active.deliveries(2), ["a", "b"]);
        active.offer(&way);
        let _kept_open = (!way.is_empty()).then_some(active);
        assert_eq!(next.deliveries(4), ["a*", "b*", "c", "d"]);
    }
}

#[test]
fn the_successor_does_not_wait_for_what_a_cancelled_consumer_holds() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(single_active());
    let [mut active, mut next] = [1, 0].map(|prefetch| join(&broker, &queue, None, prefetch));
    client.fill(&queue, &["a", "b"]);
    assert_eq!(active.deliveries(1), ["a"]);
    active.call(cancel("tag"));
    client.fill(&queue, &["c"]);
    assert_eq!(next.deliveries(2), ["b", "c"]);
    active.close();
    assert_eq!(next.deliveries(1), ["a*"]);
}

#[test]
fn a_single_active_consumer_cannot_be_exclusive() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(single_active());
    let in_use = refusal(403, format!("{} in exclusive use", the_queue(&queue)), CONSUME);
    let alone = basic::Consume { exclusive: true, ..consume(&queue, "tag") };
    assert_eq!(client.try_call(alone), Err(in_use));
}

#[test]
fn waiting_consumers_are_told_when_the_queue_is_deleted() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(single_active());
    let consumers = [(); 2].map(|()| join(&broker, &queue, None, 0));
    client.call(delete(&queue));
    for mut consumer in consumers {
        consumer.pushed().method::<basic::Cancel>();
    }
}
