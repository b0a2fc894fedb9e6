//! Confirms, returns and refused publishes.

use std::collections::BTreeSet;

use crate::support::*;

#[test]
fn a_bad_publish_closes_the_channel() {
    let broker = Broker::start();
    let [missing, internal, nowhere] = &broker.names();
    let declare = exchange::Declare { internal: true, ..declare_exchange(internal, "fanout") };
    let is_internal = format!("cannot publish to internal {}", the_exchange(internal));
    let message = || publish("", nowhere, "body");
    let as_user = |user: &str| {
        let text = format!("user_id property set to '{user}' but authenticated user was 'guest'");
        (frames![message().with(|p| p.with_user_id(user.into()))], refusal(406, text, PUBLISH))
    };
    let expiring = |value: &str, why| {
        let text = format!("invalid expiration '{value}': {why}");
        (frames![message().with(|p| p.with_expiration(value.into()))], refusal(406, text, PUBLISH))
    };
    let copied = |name: &str, value: AMQPValue, kind| {
        let text = format!("invalid message: {{unacceptable_type_in_header,\"{name}\",{kind}}}");
        (frames![message().headers(table! { name => value })], refusal(406, text, PUBLISH))
    };
    broker.check_refusals([
        (frames![publish(missing, "", "")], no_exchange(missing, PUBLISH)),
        (frames![CONFIRM, publish(missing, "", "")], no_exchange(missing, PUBLISH)),
        (frames![declare, publish(internal, "", "")], refusal(403, is_internal, PUBLISH)),
        as_user("bob"),
        as_user(""),
        expiring("", "no_integer"),
        expiring("abc", "no_integer"),
        expiring(" 1", "no_integer"),
        expiring("1.5", "{leftover_string,\".5\"}"),
        expiring("-1", "{value_negative,-1}"),
        expiring("315360000001", "{value_too_large,315360000001}"),
        copied("CC", "key".field(), "longstr"),
        copied("CC", AMQPValue::Void, "void"),
        copied("BCC", 5.field(), "signedint"),
    ]);
}

#[test]
fn a_body_over_the_limit_closes_only_the_channel() {
    let broker = Broker::start();
    let text = "message size 16777217 is larger than configured max size 16777216";
    let message = publish("", &broker.name(), vec![0; (16 << 20) + 1]);
    broker.check_refusals([(frames![message], refusal(406, text, PUBLISH))]);
}

#[test]
fn odd_but_valid_expirations_are_accepted() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    for value in ["+600000", "00600000", "315360000000"] {
        client.send(publish("", &queue, value).with(|p| p.with_expiration(value.into())));
        assert_eq!(client.drain(&queue), [value]);
    }
}

#[test]
fn an_unroutable_message_is_confirmed_and_first_returned_if_mandatory() {
    let broker = Broker::start();
    let (mut client, key) = (broker.connect(), broker.name());
    client.call(CONFIRM);
    client.send(publish("amq.direct", &key, "dropped"));
    assert_eq!(client.expect::<basic::Ack>().delivery_tag, 1);

    let body = "x".repeat(2 * FRAME_MAX);
    let message = publish("amq.direct", &key, &body).persistent().headers(table! { "a" => 1 });
    client.send(message.clone().mandatory());
    let returned = client.reply();
    let expected = basic::Return {
        reply_code: 312,
        reply_text: "NO_ROUTE".into(),
        exchange: "amq.direct".into(),
        routing_key: key.into(),
    };
    assert_eq!(returned.method::<basic::Return>(), expected);
    assert_eq!(returned.properties, message.properties);
    assert!(returned.body == message.body);
    assert_eq!(client.expect::<basic::Ack>().delivery_tag, 2);
}

#[test]
fn a_returned_message_has_lost_its_bcc_header() {
    let broker = Broker::start();
    let (mut client, nowhere) = (broker.connect(), broker.name());
    let headers = table! { "BCC" => vec![(&nowhere).field()] };
    client.send(publish("", &nowhere, "").headers(headers).mandatory());
    assert_eq!(*client.reply().properties.headers(), Some(table! {}));
}

#[test]
fn confirms_count_from_the_first_publish_after_select() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    client.send(publish("", &queue, "unconfirmed"));
    for number in [1, 2] {
        client.call(CONFIRM);
        client.send(publish("", &queue, ""));
        assert_eq!(client.expect::<basic::Ack>().delivery_tag, number);
    }
}

#[test]
fn every_publish_is_confirmed_exactly_once() {
    const EACH: u32 = 500;
    let broker = Broker::start();
    let (mut client, [lasting, transient, both, nowhere]) = (broker.connect(), &broker.names());
    client.call(declare_exchange(both, "fanout"));
    for declare in [durable(lasting), declare(transient)] {
        client.call(declare);
        client.call(bind("", both, ""));
    }
    client.call(CONFIRM);
    // These become safe at different times, so their confirms may overtake each other.
    let mixed = frames![
        publish("", lasting, "").persistent(),
        publish("", transient, ""),
        publish(both, "", "").persistent(),
        publish("", nowhere, ""),
    ];
    client.send(mixed.repeat(EACH as usize));

    let mut waiting: BTreeSet<u64> = (1..=u64::from(4 * EACH)).collect();
    while !waiting.is_empty() {
        let ack: basic::Ack = client.expect();
        assert!(waiting.remove(&ack.delivery_tag), "{ack:?} was not awaited");
        if ack.multiple {
            waiting = waiting.split_off(&ack.delivery_tag);
        }
    }
    assert_eq!([client.ready(lasting), client.ready(transient)], [2 * EACH; 2]);
}

#[test]
fn deleting_a_queue_leaves_no_publish_unanswered() {
    let broker = Broker::start();
    let (mut client, queue) = (broker.connect(), broker.name());
    client.call(durable(&queue));
    client.call(CONFIRM);
    let burst = publish("", &queue, "").persistent().bytes().repeat(100);
    client.send(frames![burst, queue::Delete { nowait: true, ..delete(&queue) }, burst]);
    let mut waiting: BTreeSet<u64> = (1..=200).collect();
    while !waiting.is_empty() {
        let ack: basic::Ack = client.expect();
        waiting.retain(|&tag| tag > ack.delivery_tag || (tag < ack.delivery_tag && !ack.multiple));
    }
    assert!(!client.has_queue(&queue));
}

#[test]
fn a_publisher_sees_bindings_that_another_connection_changed() {
    let broker = Broker::start();
    let ((mut admin, queue), mut publisher) = (broker.queue_with(&[]), broker.connect());
    for _ in 0..20 {
        admin.call(bind(&queue, "amq.topic", &queue));
        assert!(publisher.confirmed(publish("amq.topic", &queue, "")));
        admin.call(unbind(&queue, "amq.topic", &queue));
        assert!(!publisher.confirmed(publish("amq.topic", &queue, "")));
    }
}
