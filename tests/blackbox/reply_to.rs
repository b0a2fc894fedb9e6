//! Direct reply-to.

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

fn request(queue: &str) -> Publish {
    publish("", queue, "request").with(|p| p.with_reply_to(REPLY_TO.into()))
}

/// Sends a request and returns the address that the server sees in it.
fn call(caller: &mut Client, server: &mut Client, queue: &str) -> String {
    caller.send(request(queue));
    server.await_ready(queue, 1);
    let request = server.fetch(get_no_ack(queue)).unwrap();
    request.properties.reply_to().as_ref().unwrap().to_string()
}

#[test]
fn a_reply_reaches_its_caller_only() {
    let broker = Broker::start();
    let (mut server, queue) = broker.queue_with(&[]);
    let mut callers = [(); 2].map(|()| broker.connect());
    let addresses = callers.each_mut().map(|caller| {
        caller.call(consume_no_ack(REPLY_TO, "replies"));
        call(caller, &mut server, &queue)
    });
    for (caller, address) in callers.iter_mut().zip(&addresses) {
        assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
        assert_eq!(call(caller, &mut server, &queue), *address);
        assert!(server.confirmed(publish("", address, address)));
        let reply = caller.pushed();
        let expected = basic::Deliver {
            consumer_tag: "replies".into(),
            delivery_tag: 1,
            redelivered: false,
            exchange: "".into(),
            routing_key: address.as_str().into(),
        };
        assert_eq!((reply.method(), &reply.text()), (expected, address));
        assert!(!server.confirmed(publish("amq.direct", address, "")));
        caller.assert_idle();
    }
}

#[test]
fn an_address_lasts_as_long_as_its_consumer() {
    let broker = Broker::start();
    let (mut server, queue) = broker.queue_with(&[]);
    for leave in [frames![cancel("replies")], frames![close_channel()], frames![close_connection()]]
    {
        let mut caller = broker.connect();
        caller.call(consume_no_ack(REPLY_TO, "replies"));
        let address = call(&mut caller, &mut server, &queue);
        let found = server.call(passive(&address));
        assert_eq!(
            (found.queue.as_str(), found.message_count, found.consumer_count),
            (&*address, 0, 1)
        );
        caller.send(leave);
        eventually(Err(no_queue(&address, DECLARE)), || server.try_call(passive(&address)));
        assert!(server.confirmed(publish("", &address, "late")), "a late reply is not returned");
    }
}

#[test]
fn a_new_consumer_has_a_new_address() {
    let broker = Broker::start();
    let ((mut server, queue), mut caller) = (broker.queue_with(&[]), broker.connect());
    caller.call(consume_no_ack(REPLY_TO, "replies"));
    let old = call(&mut caller, &mut server, &queue);
    caller.call(cancel("replies"));
    caller.call(consume_no_ack(REPLY_TO, "replies"));
    let new = call(&mut caller, &mut server, &queue);
    server.confirmed(publish("", &old, "stale"));
    server.confirmed(publish("", &new, "fresh"));
    assert_eq!(caller.deliveries(1), ["fresh"]);
}

#[test]
fn the_bare_name_can_be_declared_but_is_no_queue() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for declare in [declare(REPLY_TO), passive(REPLY_TO)] {
        let found = client.call(declare);
        assert_eq!(
            (found.queue.as_str(), found.message_count, found.consumer_count),
            (REPLY_TO, 0, 1)
        );
    }
    assert!(!client.confirmed(publish("", REPLY_TO, "")));
    assert_eq!(client.try_call(purge(REPLY_TO)), Err(no_queue(REPLY_TO, PURGE)));

    let made_up = "amq.rabbitmq.reply-to.abc";
    assert!(!client.confirmed(publish("", made_up, "")));
    // RabbitMQ fails with an internal error.
    let expected = if broker.is_leveret() { 404 } else { 541 };
    assert_eq!(client.try_call(passive(made_up)).unwrap_err().code, expected);
}

#[test]
fn misuse_closes_the_channel() {
    let broker = Broker::start();
    let (request, listen) = (request(&broker.name()), consume_no_ack(REPLY_TO, "a"));
    let no_consumer = || refusal(406, "fast reply consumer does not exist", PUBLISH);
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![request],                                no_consumer()),
        (frames![listen, cancel("a"), request],           no_consumer()),
        (frames![consume(REPLY_TO, "a")],                 refusal(406, "reply consumer cannot acknowledge", CONSUME)),
        (frames![listen, consume_no_ack(REPLY_TO, "b")],  refusal(406, "reply consumer already set", CONSUME)),
    ]);
}
