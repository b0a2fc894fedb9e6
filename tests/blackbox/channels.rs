//! The life of a channel, and the order of its replies.

use crate::support::*;

#[test]
fn channel_max_limits_the_count_and_not_the_numbers() {
    let broker = Broker::start();
    let mut client = broker.login().tuned(2, 131_072, 0).connect();
    client.call_on(u16::MAX, OPEN);
    client.send(OPEN.on(2));
    let text = "number of channels opened (2) has reached the negotiated channel_max (2)";
    assert_eq!(client.refusal(), refusal(530, text, NO_METHOD));
}

#[test]
fn many_channels_each_number_their_own_deliveries() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let channels = 100..400;
    for channel in channels.clone() {
        client.call_on(channel, OPEN);
        client.call_on(channel, qos(1));
        client.call_on(channel, consume(&queue, "same tag"));
    }
    client.send(publish("", &queue, "").bytes().repeat(channels.len()));
    let deliveries = channels.clone().map(|_| client.pushed());
    let mut seen: Vec<_> = deliveries.map(|got| (got.channel, got.delivery().0)).collect();
    seen.sort_unstable();
    assert_eq!(seen, channels.map(|channel| (channel, 1)).collect::<Vec<_>>());
}

#[test]
fn an_error_closes_only_its_channel_and_what_follows_is_ignored() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["kept"]);
    let missing = broker.name();
    client.call_on(2, OPEN);
    client.send(frames![passive(&missing), purge(&queue)]);
    assert_eq!(client.refusal(), no_queue(&missing, DECLARE));
    client.send(frames![publish("", &queue, "ignored"), delete(&queue)]);
    assert_eq!(client.call_on(2, passive(&queue)).message_count, 1);
    client.reopen();
    assert_eq!(client.drain(&queue), ["kept"]);
}

#[test]
fn crossing_channel_closes_are_both_answered() {
    let broker = Broker::start();
    let (mut client, missing) = (broker.connect(), broker.name());
    client.send(frames![passive(&missing), close_channel()]);
    assert_eq!(client.refusal(), no_queue(&missing, DECLARE));
    client.expect::<channel::CloseOk>();
    client.reopen();
    client.sync();
}

#[test]
fn a_reopened_channel_starts_afresh() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a", "b"]);
    client.call(TX);
    client.call(qos(1));
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(1), ["a"]);

    client.call(close_channel());
    client.call(OPEN);
    client.await_ready(&queue, 2);
    client.call(CONFIRM);
    client.call(consume(&queue, "tag"));
    assert_eq!([client.pushed().delivery(), client.pushed().delivery()], [(1, true), (2, false)]);
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let broker = Broker::start();
    let (mut client, [queue, exchange]) = (broker.connect(), broker.names());
    // Durable declarations wait for the disk, and what follows them must wait too.
    client.send(frames![
        durable_exchange(&exchange, "direct"),
        durable(&queue),
        bind(&queue, &exchange, "key"),
        publish(&exchange, "key", "first").persistent(),
        publish(&exchange, "key", "second"),
        qos(1),
        get_no_ack(&queue),
        purge(&queue),
        get(&queue),
        delete(&queue),
        close_channel(),
    ]);
    client.expect::<exchange::DeclareOk>();
    client.expect::<queue::DeclareOk>();
    client.expect::<queue::BindOk>();
    client.expect::<basic::QosOk>();
    assert_eq!(client.reply().label(), "first");
    assert_eq!(client.expect::<queue::PurgeOk>().message_count, 1);
    client.expect::<basic::GetEmpty>();
    client.expect::<queue::DeleteOk>();
    client.expect::<channel::CloseOk>();
}

#[test]
fn nowait_methods_take_effect_without_a_reply() {
    let broker = Broker::start();
    let (mut client, [queue, outer, inner]) = (broker.connect(), broker.names());
    let nowait = true;
    client.send(frames![
        exchange::Declare { nowait, ..declare_exchange(&outer, "fanout") },
        exchange::Declare { nowait, ..durable_exchange(&inner, "fanout") },
        exchange::Bind { nowait, ..bind_exchange(&inner, &outer, "") },
        queue::Declare { nowait, ..durable(&queue) },
        queue::Bind { nowait, ..bind(&queue, &inner, "") },
        publish(&outer, "", "purged"),
        queue::Purge { nowait, ..purge(&queue) },
        publish(&outer, "", "routed"),
        exchange::Unbind { nowait, ..unbind_exchange(&inner, &outer, "") },
        publish(&outer, "", "unbound"),
    ]);
    assert_eq!(client.drain(&queue), ["routed"]);

    client.send(basic::Consume { nowait, ..consume(&queue, "tag") });
    assert_eq!(client.call(passive(&queue)).consumer_count, 1);
    client.send(basic::Cancel { nowait, ..cancel("tag") });
    assert_eq!(client.call(passive(&queue)).consumer_count, 0);

    client.send(queue::Delete { nowait, ..delete(&queue) });
    client.send(exchange::Delete { nowait, ..delete_exchange(&outer) });
    client.send(frames![confirm::Select { nowait }, publish("", &queue, "")]);
    assert_eq!(client.expect::<basic::Ack>().delivery_tag, 1);
    assert!(!client.has_queue(&queue));
    assert!(!client.has_exchange(&outer));
}

#[test]
fn nowait_does_not_silence_an_error() {
    let broker = Broker::start();
    let (missing, nowait) = (&broker.name(), true);
    broker.check_refusals([
        (frames![queue::Declare { nowait, ..passive(missing) }], no_queue(missing, DECLARE)),
        (frames![basic::Consume { nowait, ..consume(missing, "") }], no_queue(missing, CONSUME)),
    ]);
}

#[test]
fn obsolete_methods_are_answered() {
    let broker = Broker::start();
    let mut client = broker.connect();
    assert!(client.call(channel::Flow { active: true }).active);
    client.send(access::Request { realm: "/data".into(), ..Default::default() });
    let (_, _, reply) = client.frame().unwrap();
    assert_eq!(reply, [0, 30, 0, 11, 0, 1], "request-ok with ticket 1");
}

#[test]
fn what_rabbitmq_never_implemented_is_refused() {
    let immediate = basic::Publish { immediate: true, ..Default::default() };
    let prefetch_size = method_frame(1, QOS, &[0, 0, 0, 5, 0, 0, 0]);
    #[rustfmt::skip]
    Broker::start().check_refusals([
        (frames![immediate, announce(1, 0)],              refusal(540, "immediate=true", PUBLISH)),
        (prefetch_size,                                   refusal(540, "prefetch_size!=0 (5)", QOS)),
        (frames![channel::Flow { active: false }],        refusal(540, "active=false", (20, 20))),
        (frames![basic::RecoverAsync { requeue: false }], refusal(540, "requeue=false", (60, 100))),
        (frames![basic::Recover { requeue: false }],      refusal(540, "requeue=false", (60, 110))),
    ]);
}

#[test]
fn a_long_reply_text_is_cut() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let name = "n".repeat(255);
    let text = client.try_call(passive(&name)).unwrap_err().text;
    assert_eq!(text, format!("{}...", &no_queue(&name, DECLARE).text[..252]));

    // RabbitMQ fails with an internal error here. The client checks that the text is UTF-8.
    if broker.is_leveret() {
        for start in ["", "a", "ab"] {
            let close = client.try_call(passive(&format!("{start}{}", "兔".repeat(84))));
            let close = close.unwrap_err();
            assert!(close.code == 404 && close.text.ends_with("兔..."), "{close:?}");
        }
    }
}
