//! Transactions on a broker that stays up.

use crate::support::*;

#[test]
fn a_transaction_needs_its_mode() {
    let broker = Broker::start();
    let (missing, (_, queue)) = (&broker.name(), broker.queue_with(&["a"]));
    let refused = |text, ids| refusal(406, text, ids);
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![COMMIT],                          refused("channel is not transactional", (90, 20))),
        (frames![ROLLBACK],                        refused("channel is not transactional", (90, 30))),
        (frames![CONFIRM, TX],                     refused("cannot switch from confirm to tx mode", (90, 10))),
        (frames![TX, TX, CONFIRM],                 refused("cannot switch from tx to confirm mode", (85, 10))),
        // Errors do not wait for the commit.
        (frames![TX, publish(missing, "", "")],    no_exchange(missing, PUBLISH)),
        (frames![TX, ack(7)],                      refused("unknown delivery tag 7", ACK)),
        (frames![TX, get(&queue), ack(1), ack(1)], refused("unknown delivery tag 1", ACK)),
    ]);
}

#[test]
fn publishes_appear_at_the_commit_and_in_order() {
    let broker = Broker::start();
    let (mut observer, transient) = broker.queue_with(&[]);
    let (mut client, lasting) = (broker.connect(), broker.name());
    client.call(durable(&lasting));
    client.call(TX);
    client.call(COMMIT);
    for queue in [&transient, &lasting] {
        client.send(frames![publish("", queue, "a").persistent(), publish("", queue, "b")]);
    }
    client.sync();
    assert_eq!([observer.ready(&transient), observer.ready(&lasting)], [0, 0]);
    client.call(COMMIT);
    assert_eq!([observer.drain(&transient), observer.drain(&lasting)], [["a", "b"]; 2]);
}

#[test]
fn what_is_not_committed_is_dropped() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["held"]);
    client.call(TX);
    client.send(publish("", &queue, "rolled back"));
    client.call(ROLLBACK);
    client.send(publish("", &queue, "committed"));
    client.call(COMMIT);
    client.hold(&queue, 1);
    client.send(frames![ack(1), publish("", &queue, "abandoned")]);
    client.close();
    let mut observer = broker.connect();
    observer.await_ready(&queue, 2);
    assert_eq!(observer.drain(&queue), ["held*", "committed"]);
}

#[test]
fn settlements_take_effect_at_the_commit() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["acked", "requeued", "discarded", "held"]);
    client.call(TX);
    client.hold(&queue, 4);
    client.send(frames![ack(1), requeue(2), discard(3)]);
    assert_eq!(client.drain(&queue), [""; 0]);
    client.call(COMMIT);
    assert_eq!(client.drain(&queue), ["requeued*"]);
    client.call(RECOVER);
    assert_eq!(client.drain(&queue), ["held*"]);
}

#[test]
fn a_rolled_back_ack_leaves_the_message_unacknowledged() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a", "b", "c"]);
    client.call(TX);
    client.hold(&queue, 3);
    client.send(frames![ack_up_to(2), requeue(3)]);
    client.call(ROLLBACK);
    assert_eq!(client.drain(&queue), [""; 0]);
    client.send(ack(2));
    client.call(COMMIT);
    client.call(RECOVER);
    assert_eq!(client.drain(&queue), ["a*", "c*"]);
}

#[test]
fn a_message_is_routed_when_published_and_returned_at_the_commit() {
    let broker = Broker::start();
    let (mut client, queue) = (broker.connect(), broker.name());
    client.call(TX);
    client.send(publish("", &queue, "rolled back").mandatory());
    client.call(ROLLBACK);
    client.send(publish("", &queue, "too early").mandatory());
    client.call(declare(&queue));
    client.send(COMMIT);
    let returned = client.reply();
    assert_eq!(returned.method::<basic::Return>().reply_code, 312);
    assert_eq!(returned.text(), "too early");
    client.expect::<tx::CommitOk>();
    assert_eq!(client.drain(&queue), [""; 0]);
}
