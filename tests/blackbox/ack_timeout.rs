//! Deliveries that stay unacknowledged for too long.
//!
//! RabbitMQ looks for them once a minute, unless `channel_tick_interval` is set lower.

use crate::support::*;

pub fn timed_out(millis: u32) -> Refusal {
    let text = format!(
        "delivery acknowledgement on channel 1 timed out. Timeout value used: {millis} ms. \
         This timeout value can be configured, see consumers doc guide to learn more"
    );
    refusal(406, text, NO_METHOD)
}

#[test]
fn an_overdue_delivery_closes_its_channel_and_all_that_it_held_returns() {
    let broker = Broker::start();
    for pushed in [true, false] {
        let (mut client, queue) = broker.queue_of(table! { "x-consumer-timeout" => 300 });
        let (_, other) = broker.queue_with(&["b"]);
        client.fill(&queue, &["a"]);
        let watch = Stopwatch::start();
        if pushed {
            client.call(consume(&queue, "tag"));
            assert_eq!(client.deliveries(1), ["a"]);
        } else {
            client.hold(&queue, 1);
        }
        // Second, because RabbitMQ looks only at the oldest delivery of a channel.
        client.hold(&other, 1);
        assert_eq!(client.refusal(), timed_out(300));
        watch.assert_at_least(300);
        client.reopen();
        client.await_drained(&queue, &["a*"]);
        client.await_drained(&other, &["b*"]);
    }
}

#[test]
fn only_what_is_still_unacknowledged_can_be_overdue() {
    let broker = Broker::start();
    let (mut slow, queue) = broker.queue_of(table! { "x-consumer-timeout" => 500 });
    let (mut elsewhere, other) = broker.queue_with(&["held"]);
    let [mut prompt, mut automatic] = [(); 2].map(|()| broker.connect());
    elsewhere.hold(&other, 1);
    slow.fill(&queue, &["acked", "taken"]);
    prompt.send(frames![get(&queue), ack(1)]);
    prompt.expect::<basic::GetOk>();
    automatic.call(consume_no_ack(&queue, "tag"));
    assert_eq!(automatic.deliveries(1), ["taken"]);

    let (_, sentinel) = broker.queue_of(table! { "x-consumer-timeout" => 1500 });
    slow.fill(&sentinel, &["held"]);
    slow.hold(&sentinel, 1);
    assert_eq!(slow.refusal(), timed_out(1500));
    for mut client in [elsewhere, prompt, automatic] {
        client.sync();
    }
}
