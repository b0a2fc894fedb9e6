//! Acks, rejections and the order of requeued messages. A `*` marks a redelivery.

use crate::support::*;

const FOUR: &[&str] = &["a", "b", "c", "d"];

#[test]
fn settling_decides_what_returns() {
    let broker = Broker::start();
    let recover_async = basic::RecoverAsync { requeue: true };
    // The steps, what they requeue, and what only returns when the channel closes.
    #[rustfmt::skip]
    let cases: [(Vec<u8>, &[&str], &[&str]); 13] = [
        (frames![ack(2)],                             &[],                       &["a*", "c*", "d*"]),
        (frames![ack_up_to(3)],                       &[],                       &["d*"]),
        (frames![ack(2), ack_up_to(3)],               &[],                       &["d*"]),
        (frames![ack_up_to(0), ack_up_to(0)],         &[],                       &[]),
        (frames![discard(1), requeue(3)],             &["c*"],                   &["b*", "d*"]),
        (frames![nack(2, false, true)],               &["b*"],                   &["a*", "c*", "d*"]),
        (frames![nack(2, false, false)],              &[],                       &["a*", "c*", "d*"]),
        (frames![ack(2), nack(3, true, true)],        &["a*", "c*"],             &["d*"]),
        (frames![nack(3, true, false)],               &[],                       &["d*"]),
        (frames![nack(0, true, true)],                &["a*", "b*", "c*", "d*"], &[]),
        (frames![requeue(4), requeue(1), requeue(3)], &["a*", "c*", "d*"],       &["b*"]),
        (frames![ack(1), recover_async],              &["b*", "c*", "d*"],       &[]),
        (frames![recover_async, recover_async],       &["a*", "b*", "c*", "d*"], &[]),
    ];
    for (row, (steps, requeued, held)) in cases.into_iter().enumerate() {
        for pushed in [false, true] {
            let (mut client, queue) = broker.queue_with(FOUR);
            if pushed {
                client.call(consume(&queue, "tag"));
                assert_eq!(client.deliveries(4), FOUR);
                client.call(cancel("tag"));
            } else {
                client.hold(&queue, 4);
            }
            client.send(steps.clone());
            assert_eq!(client.drain(&queue), requeued, "row {row}, pushed: {pushed}");
            client.call(close_channel());
            client.call(OPEN);
            client.await_ready(&queue, held.len() as u32);
            assert_eq!(client.drain(&queue), held, "row {row}, pushed: {pushed}");
        }
    }
}

#[test]
fn a_tag_that_is_not_outstanding_closes_the_channel() {
    let broker = Broker::start();
    let unknown = |tag, ids| refusal(406, format!("unknown delivery tag {tag}"), ids);
    let after = |get: fn(&str) -> basic::Get, steps: Vec<u8>| {
        let (_, queue) = broker.queue_with(&["a", "b"]);
        frames![get(&queue), get(&queue), steps]
    };
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![ack(7)],                           unknown(7, ACK)),
        (frames![ack(0)],                           unknown(0, ACK)),
        (frames![ack_up_to(u64::MAX)],              unknown(u64::MAX, ACK)),
        (frames![requeue(0)],                       unknown(0, (60, 90))),
        (frames![nack(7, false, true)],             unknown(7, (60, 120))),
        (after(get, frames![ack(1), ack(1)]),       unknown(1, ACK)),
        (after(get, frames![requeue(1), ack(1)]),   unknown(1, ACK)),
        (after(get, frames![RECOVER, ack(1)]),      unknown(1, ACK)),
        (after(get, frames![ack_up_to(3)]),         unknown(3, ACK)),
        (after(get, frames![ack(2), ack_up_to(2)]), unknown(2, ACK)),
        (after(get_no_ack, frames![ack(1)]),        unknown(1, ACK)),
    ]);
}

#[test]
fn messages_return_to_their_place_however_the_consumer_leaves() {
    let broker = Broker::start();
    let ways = [frames![close_channel()], frames![ack(7)], frames![close_connection()], vec![]];
    for way in ways {
        let ((mut observer, queue), mut client) = (broker.queue_with(FOUR), broker.connect());
        client.call(qos(2));
        client.call(consume(&queue, "tag"));
        assert_eq!(client.deliveries(2), ["a", "b"]);
        client.offer(&way);
        let _kept_open = (!way.is_empty()).then_some(client);
        observer.await_ready(&queue, 4);
        assert_eq!(observer.drain(&queue), ["a*", "b*", "c", "d"]);
    }
}

#[test]
fn messages_held_by_several_clients_return_in_their_first_order() {
    let broker = Broker::start();
    let (mut observer, queue) = broker.queue_with(&["a", "b", "c", "d", "e"]);
    let (mut first, mut second) = (broker.connect(), broker.connect());
    for _ in 0..2 {
        first.hold(&queue, 1);
        second.hold(&queue, 1);
    }
    second.close();
    first.close();
    observer.await_ready(&queue, 5);
    assert_eq!(observer.drain(&queue), ["a*", "b*", "c*", "d*", "e"]);
}

#[test]
fn one_ack_can_cover_several_queues() {
    let broker = Broker::start();
    let (mut client, first) = broker.queue_with(&["a", "b"]);
    let (mut observer, second) = broker.queue_with(&["c", "d"]);
    for queue in [&first, &second, &first, &second] {
        client.hold(queue, 1);
    }
    client.send(ack_up_to(3));
    client.close();
    observer.await_ready(&second, 1);
    assert_eq!(observer.drain(&first), [""; 0]);
    assert_eq!(observer.drain(&second), ["d*"]);
}

#[test]
fn recover_redelivers_under_new_tags() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a", "b"]);
    client.call(qos(2));
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(2), ["a", "b"]);
    client.call(RECOVER);
    let again = [client.pushed(), client.pushed()].map(|got| (got.delivery().0, got.label()));
    assert_eq!(again, [(3, "a*".into()), (4, "b*".into())]);
}

#[test]
fn a_message_taken_without_acks_never_returns() {
    let broker = Broker::start();
    let ((mut observer, queue), mut client) = (broker.queue_with(FOUR), broker.connect());
    client.hold(&queue, 1);
    client.fetch(get_no_ack(&queue)).unwrap();
    client.call(consume_no_ack(&queue, "tag"));
    assert_eq!(client.deliveries(2), ["c", "d"]);
    client.call(cancel("tag"));
    client.close();
    observer.await_ready(&queue, 1);
    assert_eq!(observer.drain(&queue), ["a*"]);
}
