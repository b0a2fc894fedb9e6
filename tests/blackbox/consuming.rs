//! Starting and cancelling consumers, and sharing a queue between them.

use crate::queues::is_generated;
use crate::support::*;

#[test]
fn a_delivery_names_its_consumer_and_its_route() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["got"]);
    client.call(bind(&queue, "amq.direct", &queue));
    client.confirmed(publish("amq.direct", &queue, "pushed"));
    let got = basic::GetOk {
        delivery_tag: 1,
        redelivered: false,
        exchange: "".into(),
        routing_key: queue.as_str().into(),
        message_count: 1,
    };
    assert_eq!(client.fetch(get_no_ack(&queue)).unwrap().method::<basic::GetOk>(), got);

    // `no_local` is ignored.
    client.send(basic::Consume { no_local: true, ..consume(&queue, "") });
    let tag = client.receive().unwrap().method::<basic::ConsumeOk>().consumer_tag;
    assert!(is_generated(tag.as_str(), "amq.ctag-"), "{tag}");
    let deliver = basic::Deliver {
        consumer_tag: tag,
        delivery_tag: 2,
        redelivered: false,
        exchange: "amq.direct".into(),
        routing_key: queue.into(),
    };
    assert_eq!(client.pushed().method::<basic::Deliver>(), deliver);
}

#[test]
fn consumers_take_turns() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let mut consumers = [(); 3].map(|()| broker.connect());
    for consumer in &mut consumers {
        consumer.call(consume(&queue, "tag"));
    }
    client.fill(&queue, &["1", "2", "3", "4", "5", "6"]);
    let shares = consumers.each_mut().map(|consumer| consumer.deliveries(2));
    assert_eq!(shares, [["1", "4"], ["2", "5"], ["3", "6"]]);
}

#[test]
fn a_bad_consume_is_refused() {
    let broker = Broker::start();
    let ((_, q), missing) = (&broker.queue_with(&[]), &broker.name());
    let alone = |tag| basic::Consume { exclusive: true, ..consume(q, tag) };
    let with = |arguments| basic::Consume { arguments, ..consume(q, "a") };
    let reuse = || refusal(530, "attempt to reuse consumer tag 'a'", CONSUME);
    let in_use = || refusal(403, format!("{} in exclusive use", the_queue(q)), CONSUME);
    let invalid = |name, detail| {
        refusal(406, format!("invalid arg '{name}' for {}{detail}", the_queue(q)), CONSUME)
    };
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![alone("a"), consume(q, "b")],                 in_use()),
        (frames![consume(q, "a"), alone("b")],                 in_use()),
        (frames![with(table! { "x-priority" => "a" })],        invalid("x-priority", ": \"expected integer, got longstr\"")),
        (frames![with(table! { "x-stream-offset" => "last" })], invalid("x-stream-offset", " of queue type rabbit_classic_queue")),
        (frames![consume(q, "a"), consume(q, "a")],            reuse()),
        (frames![consume(q, "a"), consume(missing, "a")],      reuse()),
    ]);
}

#[test]
fn an_exclusive_consumer_keeps_out_only_consumers_and_only_while_it_lasts() {
    let broker = Broker::start();
    let ((mut first, queue), mut second) = (broker.queue_with(&["a", "b"]), broker.connect());
    first.call(qos(1));
    first.call(basic::Consume { exclusive: true, ..consume(&queue, "tag") });
    assert_eq!(first.deliveries(1), ["a"]);
    assert_eq!(second.try_call(consume(&queue, "tag")).unwrap_err().code, 403);
    assert_eq!(second.drain(&queue), ["b"]);
    first.call(cancel("tag"));
    second.call(consume(&queue, "tag"));
}

#[test]
fn cancelling_requeues_nothing() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a", "b"]);
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(2), ["a", "b"]);
    assert_eq!(client.call(cancel("tag")).consumer_tag.as_str(), "tag");
    client.fill(&queue, &["c"]);
    assert_eq!(client.drain(&queue), ["c"]);
    client.send(frames![ack(1), requeue(2)]);
    assert_eq!(client.drain(&queue), ["b*"]);
    assert_eq!(client.call(cancel("unknown")).consumer_tag.as_str(), "unknown");
}

#[test]
fn a_cancel_in_mid_stream_loses_nothing_and_nothing_follows_its_reply() {
    const COUNT: usize = 2000;
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let bodies: Vec<_> = (0..COUNT).map(|number| number.to_string()).collect();
    client
        .send(bodies.iter().flat_map(|body| publish("", &queue, body).bytes()).collect::<Vec<_>>());
    client.await_ready(&queue, COUNT as u32);

    client.call(consume_no_ack(&queue, "tag"));
    client.send(cancel("tag"));
    let before_reply = std::iter::from_fn(|| client.receive());
    let before_reply = before_reply.take_while(|next| !next.is::<basic::CancelOk>());
    let mut seen: Vec<_> = before_reply.map(|delivery| delivery.label()).collect();
    seen.extend(client.drain(&queue));
    client.assert_idle();
    assert_eq!(seen, bodies);
}

#[test]
fn deleting_a_queue_cancels_its_consumers() {
    let broker = Broker::start();
    let (mut admin, queue) = broker.queue_with(&[]);
    let mut aware = broker.connect();
    let mut unaware = Login { capabilities: table! {}, ..broker.login() }.connect();
    aware.call(consume(&queue, "tag"));
    unaware.call(consume(&queue, "tag"));
    admin.call(delete(&queue));
    let notice = basic::Cancel { nowait: true, ..cancel("tag") };
    assert_eq!(aware.pushed().method::<basic::Cancel>(), notice);
    unaware.assert_idle();

    admin.call(declare(&queue));
    aware.call(consume(&queue, "tag"));
    admin.fill(&queue, &["again"]);
    assert_eq!(aware.deliveries(1), ["again"]);
}

#[test]
fn a_consumer_that_was_slow_to_read_gets_everything_in_order() {
    // Far more than the socket buffers hold.
    const COUNT: usize = 400;
    let broker = Broker::start();
    let ((mut publisher, queue), mut consumer) = (broker.queue_with(&[]), broker.connect());
    consumer.call(consume_no_ack(&queue, "tag"));
    let body = |number: usize| number.to_be_bytes().repeat(8192);
    for number in 0..COUNT {
        assert!(publisher.confirmed(publish("", &queue, body(number))));
    }
    for number in 0..COUNT {
        assert!(consumer.pushed().body == body(number), "message {number}");
    }
}
