//! Frames that break the protocol, and unusual ones that do not.

use crate::support::*;

fn publish_method() -> basic::Publish {
    publish("", "nowhere", "").method
}

#[test]
fn a_malformed_frame_is_a_frame_error() {
    let mut bad_end = qos(1).bytes();
    *bad_end.last_mut().unwrap() = 0;
    let error = |ids| refusal(501, ANY, ids);
    let too_large = FRAME_MAX as u32 + 1;
    #[rustfmt::skip]
    Broker::start().check_refusals([
        (bad_end,                                                 error(NO_METHOD)),
        (frame(9, 1, b"abc"),                                     error(NO_METHOD)),
        (frame(4, 0, b""),                                        error(NO_METHOD)),
        (frame(METHOD, 1, b""),                                   error(NO_METHOD)),
        (frame(HEARTBEAT, 0, b"x"),                               error(NO_METHOD)),
        (frames![publish_method(), frame(HEADER, 1, &[0, 60])],   error(NO_METHOD)),
        (frame_start(BODY, 1, too_large),                         error(NO_METHOD)),
        (frame_start(METHOD, 1, u32::MAX),                        error(NO_METHOD)),
        (PROTOCOL_HEADER.to_vec(),                                error(NO_METHOD)),
        (method_frame(1, DECLARE, &[0]),                          error(DECLARE)),
        (method_frame(1, QOS, &[0; 8]),                           error(QOS)),
    ]);
}

#[test]
fn what_cannot_be_decoded_ends_the_connection() {
    let broker = Broker::start();
    let bad_table = sized(b"\x01a?");
    let with_properties = |bytes: &[u8]| frames![publish_method(), header_frame(1, 0, bytes)];
    #[rustfmt::skip]
    let cases = [
        ("unknown method",       method_frame(1, (60, 999), &[])),
        ("unknown class",        method_frame(1, (999, 10), &[])),
        ("unknown on channel 0", method_frame(0, (10, 999), &[])),
        ("short close",          method_frame(0, (10, 50), &[0])),
        ("unknown field type",   method_frame(1, DECLARE, &[&[0; 4][..], &bad_table].concat())),
        ("missing property",     with_properties(&[0x80, 0])),
        ("extra property",       with_properties(&[0, 0, 0])),
        ("malformed headers",    with_properties(&[&[0x20, 0][..], &bad_table].concat())),
    ];
    for (name, frames) in cases {
        let mut client = broker.connect();
        client.send(frames);
        match client.end() {
            Some(close) => assert!(close.code >= 500, "{name}: {close:?}"),
            // RabbitMQ's reader crashes on some of these.
            None => assert!(!broker.is_leveret(), "{name}: no reason was given"),
        }
    }
}

#[test]
fn content_frames_must_come_in_order() {
    let expected = |what, ids| refusal(505, format!("expected {what} instead"), ids);
    let method = || expected("method frame, got non method frame", NO_METHOD);
    let header = || expected("content header for class 60, got non content header frame", PUBLISH);
    let class = expected("content header for class 60, got one for class 50", PUBLISH);
    let body = || expected("content body, got non content body frame", PUBLISH);
    let (start, part) = (publish_method(), frame(BODY, 1, b"x"));
    let queue_header = frame(HEADER, 1, &[&[0, 50][..], &[0; 12]].concat());
    #[rustfmt::skip]
    Broker::start().check_refusals([
        (frames![announce(1, 1)],                               method()),
        (frames![part],                                         method()),
        (frames![frame(BODY, 2, b"x")],                         method()),
        (frames![start, announce(1, 0), frame(BODY, 1, b"")],   method()),
        (frames![start, announce(1, 1), part, part],            method()),
        (frames![start, qos(1)],                                header()),
        (frames![start, part],                                  header()),
        (frames![start, queue_header],                          class),
        (frames![start, announce(1, 1), announce(1, 1)],        body()),
        (frames![start, announce(1, 2), part, qos(1)],          body()),
        (frames![start, announce(1, 2), close_channel()],       body()),
    ]);
}

#[test]
fn a_body_longer_than_announced_is_never_delivered() {
    let broker = Broker::start();
    let (mut observer, queue) = broker.queue_with(&[]);
    let mut client = broker.connect();
    let start = publish("", &queue, "").method;
    client.send(frames![start, announce(1, 1), frame(BODY, 1, b"abc"), qos(1)]);
    let close = client.end().unwrap();
    assert!(matches!(close.code, 501 | 505), "{close:?}");
    assert_eq!(observer.drain(&queue), [""; 0]);
}

#[test]
fn a_frame_must_suit_its_channel() {
    let unopened = |ids| refusal(504, "expected 'channel.open'", ids);
    let on_zero = |ids| refusal(504, "unexpected method in connection state running", ids);
    let invalid = |ids| refusal(503, "unimplemented method", ids);
    let unexpected = || refusal(505, ANY, NO_METHOD);
    let open = connection::Open { virtual_host: "/".into() };
    #[rustfmt::skip]
    Broker::start().check_refusals([
        (qos(1).on(2),                         unopened(QOS)),
        (close_channel().on(2),                unopened((20, 40))),
        (channel::CloseOk {}.on(2),            unopened((20, 41))),
        (OPEN.on(1),                           refusal(504, "second 'channel.open' seen", (20, 10))),
        (qos(1).on(0),                         on_zero(QOS)),
        (OPEN.on(0),                           on_zero((20, 10))),
        (open.on(0),                           on_zero(CONNECTION_OPEN)),
        (connection::TuneOk::default().on(0),  on_zero((10, 31))),
        (connection::CloseOk {}.on(0),         on_zero((10, 51))),
        (open.on(1),                           invalid(CONNECTION_OPEN)),
        (close_connection().on(1),             invalid((10, 50))),
        (channel::CloseOk {}.on(1),            invalid((20, 41))),
        (basic::QosOk {}.on(1),                invalid((60, 11))),
        (frame(HEARTBEAT, 1, b""),             unexpected()),
        (announce(0, 1),                       unexpected()),
        (frame(BODY, 0, b"x"),                 unexpected()),
    ]);
}

#[test]
fn names_must_be_utf8() {
    let malformed = || refusal(501, "Malformed UTF-8 in shortstr", NO_METHOD);
    Broker::start().check_refusals([
        (not_utf8(declare("~")), malformed()),
        (not_utf8(declare_exchange("~", "direct")), malformed()),
        (not_utf8(bind("q", "amq.direct", "~")), malformed()),
        (not_utf8(consume("q", "~")), malformed()),
    ]);
}

#[test]
fn a_routing_key_need_not_be_utf8() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.send(not_utf8(publish("", "a~", "").mandatory()));
    let (_, _, returned) = client.frame().unwrap();
    assert_eq!(returned, b"\0\x3c\0\x32\x01\x38\x08NO_ROUTE\0\x02a\xff");
}

#[test]
fn the_negotiated_frame_max_holds_in_both_directions() {
    let broker = Broker::start();
    let (mut sender, queue) = broker.queue_with(&[]);
    let body = "0123456789".repeat(5000);
    // RabbitMQ no longer takes the protocol's minimum.
    let smallest = if broker.is_leveret() { 4096 } else { 8192 };
    // The client checks the size of every frame that it reads.
    let mut client = broker.login().tuned(2047, smallest, 0).connect();
    sender.fill(&queue, &[&body]);
    client.fill(&queue, &[&body]);
    assert_eq!(client.drain(&queue), [&*body, &*body]);

    client.offer(&publish("", &queue, &body).bytes());
    let close = client.refusal();
    assert!(close.matches(&refusal(501, ANY, NO_METHOD)), "{close:?}");
}

#[test]
fn a_body_may_be_cut_anywhere() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    // Some clients forget that the frame's own eight bytes count, and RabbitMQ lets them.
    let full = "x".repeat(FRAME_MAX);
    for parts in [&["a", "b", "c"][..], &["", "ab", "", "c"], &[&full, "y"]] {
        let body = parts.concat();
        client.send(frames![publish("", &queue, "").method, announce(1, body.len() as u64)]);
        for part in parts {
            client.send(frames![frame(HEARTBEAT, 0, b""), frame(BODY, 1, part.as_bytes())]);
        }
        assert_eq!(client.drain(&queue), [body]);
    }
}

#[test]
fn frames_may_arrive_a_byte_at_a_time() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    for byte in publish("", &queue, "drip").headers(table! { "a" => 1 }).bytes() {
        client.send(vec![byte]);
    }
    assert_eq!(client.drain(&queue), ["drip"]);
}

#[test]
fn the_content_of_two_channels_may_interleave() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    client.call_on(2, OPEN);
    let start = publish("", &queue, "").method;
    client.send(frames![start.on(1), start.on(2), announce(2, 2), announce(1, 2)]);
    client.send(frames![frame(BODY, 1, b"a"), frame(BODY, 2, b"c")]);
    client.send(frames![frame(BODY, 1, b"b"), frame(BODY, 2, b"d")]);
    client.await_ready(&queue, 2);
    let mut bodies = client.drain(&queue);
    bodies.sort();
    assert_eq!(bodies, ["ab", "cd"]);
}

#[test]
fn a_connection_may_close_in_the_middle_of_a_body() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    client.send(frames![publish("", &queue, "").method, announce(1, 2), frame(BODY, 1, b"a")]);
    client.close();
    assert_eq!(broker.connect().drain(&queue), [""; 0]);
}
