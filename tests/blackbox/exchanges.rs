//! Declaring, binding and deleting exchanges.

use crate::support::*;

#[test]
fn the_standard_exchanges_exist_and_can_be_redeclared() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let standard = [
        durable_exchange("amq.direct", "direct"),
        durable_exchange("amq.fanout", "fanout"),
        durable_exchange("amq.topic", "topic"),
        durable_exchange("amq.headers", "headers"),
        durable_exchange("amq.match", "headers"),
        exchange::Declare { internal: true, ..durable_exchange("amq.rabbitmq.trace", "topic") },
    ];
    for declare in standard {
        assert!(client.has_exchange(declare.exchange.as_str()), "{declare:?}");
        client.call(declare);
    }
}

#[test]
fn reserved_exchanges_cannot_be_changed() {
    let default = |ids| refusal(403, "operation not permitted on the default exchange", ids);
    let system = |name| {
        let text = format!("deletion of system {} not allowed", the_exchange(name));
        refusal(403, text, EXCHANGE_DELETE)
    };
    let prefix = "exchange name 'amq.x' contains reserved prefix 'amq.*'";
    #[rustfmt::skip]
    Broker::start().check_refusals([
        (frames![durable_exchange("", "direct")],       default(EXCHANGE_DECLARE)),
        (frames![exchange::Declare { passive: true, ..declare_exchange("", "direct") }], default(EXCHANGE_DECLARE)),
        (frames![delete_exchange("")],                  default(EXCHANGE_DELETE)),
        (frames![bind("q", "", "q")],                   default(BIND)),
        (frames![unbind("q", "", "q")],                 default(UNBIND)),
        (frames![bind_exchange("", "amq.direct", "")],  default(EXCHANGE_BIND)),
        (frames![bind_exchange("amq.direct", "", "")],  default(EXCHANGE_BIND)),
        (frames![unbind_exchange("amq.direct", "", "")], default(EXCHANGE_UNBIND)),
        (frames![declare_exchange("amq.x", "direct")],  refusal(403, prefix, EXCHANGE_DECLARE)),
        (frames![passive_exchange("amq.x")],            no_exchange("amq.x", EXCHANGE_DECLARE)),
        (frames![delete_exchange("amq.direct")],        system("amq.direct")),
        (frames![delete_exchange("amq.x")],             system("amq.x")),
    ]);
}

#[test]
fn a_bad_declaration_is_refused() {
    let broker = Broker::start();
    let name = &broker.name();
    let bad = |text: &str| refusal(406, text, EXCHANGE_DECLARE);
    let of_kind = |kind| frames![declare_exchange(name, kind)];
    let arguments = table! { "alternate-exchange" => 5 };
    let numbered = exchange::Declare { arguments, ..declare_exchange(name, "direct") };
    let not_a_name =
        format!("invalid type 'signedint' for arg 'alternate-exchange' in {}", the_exchange(name));
    broker.check_refusals([
        (of_kind("blah"), bad("unknown exchange type 'blah'")),
        (of_kind("dIRect"), bad("unknown exchange type 'dIRect'")),
        (of_kind(""), bad("invalid exchange type ''")),
        (frames![numbered], bad(&not_a_name)),
        (frames![passive_exchange(name)], no_exchange(name, EXCHANGE_DECLARE)),
    ]);
}

#[test]
fn a_redeclaration_must_be_equivalent() {
    let broker = Broker::start();
    let (mut client, [plain, backed]) = (broker.connect(), broker.names());
    let with =
        |name, arguments| exchange::Declare { arguments, ..declare_exchange(name, "direct") };
    let alternate = |name, target| with(name, table! { "alternate-exchange" => target });
    let same = || with(&plain, table! {});
    client.call(same());
    client.call(with(&plain, table! { "unknown" => 1 }));
    client.call(exchange::Declare { passive: true, ..durable_exchange(&plain, "blah") });
    client.call(alternate(&backed, "a"));
    client.call(alternate(&backed, "a"));

    let flag = "received 'true' but current is 'false'";
    #[rustfmt::skip]
    let cases = [
        (durable_exchange(&plain, "topic"), "type", "received 'topic' but current is 'direct'"),
        (exchange::Declare { durable: true, auto_delete: true, ..same() },  "durable", flag),
        (exchange::Declare { auto_delete: true, internal: true, ..same() }, "auto_delete", flag),
        (exchange::Declare { internal: true, ..same() },                    "internal", flag),
        (alternate(&plain, "a"),   "alternate-exchange", "received the value 'a' of type 'longstr' but current is none"),
        (with(&backed, table! {}), "alternate-exchange", "received none but current is the value 'a' of type 'longstr'"),
        (alternate(&backed, "b"),  "alternate-exchange", "received 'b' but current is 'a'"),
    ];
    broker.check_refusals(cases.map(|(declare, argument, difference)| {
        let subject = the_exchange(declare.exchange.as_str());
        let text = format!("inequivalent arg '{argument}' for {subject}: {difference}");
        (frames![declare], refusal(406, text, EXCHANGE_DECLARE))
    }));
}

#[test]
fn line_breaks_are_dropped_from_a_name_except_in_a_publish() {
    let broker = Broker::start();
    let (mut client, name) = (broker.connect(), broker.name());
    let broken = format!("{name}\r\n");
    client.call(declare_exchange(&broken, "direct"));
    assert!(client.has_exchange(&name));
    broker.check_refusals([(frames![publish(&broken, "", "")], no_exchange(&broken, PUBLISH))]);
    client.call(delete_exchange(&broken));
    assert!(!client.has_exchange(&name));
}

#[test]
fn a_binding_needs_both_ends_but_unbinding_does_not() {
    let broker = Broker::start();
    let [source, destination] = &broker.names();
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![bind(destination, source, "")],                no_exchange(source, BIND)),
        (frames![bind(destination, "amq.direct", "")],          no_queue(destination, BIND)),
        (frames![bind_exchange(destination, source, "")],       no_exchange(source, EXCHANGE_BIND)),
        (frames![bind_exchange(destination, "amq.direct", "")], no_exchange(destination, EXCHANGE_BIND)),
    ]);
    let mut client = broker.connect();
    client.call(unbind(destination, source, ""));
    client.call(unbind_exchange(destination, source, ""));
    client.call(delete_exchange(source));
}

#[test]
fn a_binding_is_identified_by_its_key_and_arguments() {
    let broker = Broker::start();
    for kind in ["direct", "fanout", "topic", "headers"] {
        let ((mut client, queue), name) = (broker.queue_with(&[]), broker.name());
        let arguments = || table! { "a" => 1 };
        let message = || publish(&name, "key", "m").headers(arguments());
        let remove = |key, arguments| queue::Unbind { arguments, ..unbind(&queue, &name, key) };
        client.call(declare_exchange(&name, kind));
        client.call(queue::Bind { arguments: arguments(), ..bind(&queue, &name, "key") });
        client.call(queue::Bind { arguments: arguments(), ..bind(&queue, &name, "key") });
        client.call(bind(&queue, &name, "key"));
        assert!(client.confirmed(message()), "{kind}");
        assert_eq!(client.drain(&queue), ["m"], "{kind}");

        client.call(remove("key", table! {}));
        client.call(remove("other", arguments()));
        client.call(remove("key", table! { "a" => 2 }));
        assert!(client.confirmed(message()), "{kind}");
        client.call(remove("key", arguments()));
        assert!(!client.confirmed(message()), "{kind}");
    }
}

#[test]
fn x_match_is_checked_when_binding_to_a_headers_exchange() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let to = |exchange, mode: AMQPValue| {
        let arguments = table! { "x-match" => mode };
        queue::Bind { arguments, ..bind(&queue, exchange, &queue) }
    };
    let arguments = table! { "x-match" => "most" };
    let link = exchange::Bind { arguments, ..bind_exchange("amq.fanout", "amq.match", "") };
    let value = "Invalid x-match field value <<\"most\">>; \
                 expected all, any, all-with-x, or any-with-x";
    let kind = "Invalid x-match field type signedint (value 5); expected longstr";
    broker.check_refusals([
        (frames![to("amq.match", "most".field())], refusal(406, value, BIND)),
        (frames![to("amq.match", 5.field())], refusal(406, kind, BIND)),
        (frames![link], refusal(406, value, EXCHANGE_BIND)),
    ]);
    client.call(to("amq.direct", "most".field()));
}

#[test]
fn if_unused_spares_an_exchange_that_is_the_source_of_a_binding() {
    let broker = Broker::start();
    let (mut client, [source, destination]) = (broker.connect(), broker.names());
    let if_unused = |name| exchange::Delete { if_unused: true, ..delete_exchange(name) };
    client.call(declare_exchange(&source, "direct"));
    client.call(declare_exchange(&destination, "direct"));
    client.call(bind_exchange(&destination, &source, ""));
    let in_use = refusal(406, format!("{} in use", the_exchange(&source)), EXCHANGE_DELETE);
    assert_eq!(client.try_call(if_unused(&source)), Err(in_use));
    client.call(if_unused(&destination));
    client.call(if_unused(&source));
    assert!(!client.has_exchange(&source));
}

#[test]
fn bindings_go_with_either_end() {
    let broker = Broker::start();
    let (mut client, [outer, inner, queue]) = (broker.connect(), broker.names());
    for remove in [
        frames![delete_exchange(&outer)],
        frames![delete_exchange(&inner)],
        frames![delete(&queue)],
    ] {
        let declare_all = |client: &mut Client| {
            client.call(declare_exchange(&outer, "fanout"));
            client.call(declare_exchange(&inner, "fanout"));
            client.call(declare(&queue));
        };
        declare_all(&mut client);
        client.call(bind_exchange(&inner, &outer, ""));
        client.call(bind(&queue, &inner, ""));
        assert!(client.confirmed(publish(&outer, "", "")));
        client.send(remove);
        client.reply();
        declare_all(&mut client);
        assert!(!client.confirmed(publish(&outer, "", "")));
    }
}

#[test]
fn an_auto_delete_exchange_goes_with_the_last_binding_from_it() {
    let broker = Broker::start();
    let [x, other, q] = &broker.names();
    let fleeting =
        |name| exchange::Declare { auto_delete: true, ..declare_exchange(name, "direct") };
    let (plain, link) = (declare_exchange(other, "direct"), bind_exchange(other, x, ""));
    #[rustfmt::skip]
    let cases = [
        ("never bound",         true,  frames![unbind(q, x, "a")]),
        ("one binding left",    true,  frames![bind(q, x, "a"), bind(q, x, "b"), unbind(q, x, "a")]),
        ("only a destination",  true,  frames![plain, bind_exchange(x, other, ""), delete_exchange(other)]),
        ("unbound",             false, frames![bind(q, x, "a"), unbind(q, x, "a")]),
        ("queue deleted",       false, frames![bind(q, x, "a"), delete(q)]),
        ("exchange unbound",    false, frames![plain, link, unbind_exchange(other, x, "")]),
        ("destination deleted", false, frames![plain, link, delete_exchange(other)]),
        ("in a cascade",        false, frames![fleeting(other), link, bind(q, other, ""), delete(q)]),
    ];
    let mut client = broker.connect();
    for (name, stays, steps) in cases {
        client.send(frames![delete_exchange(x), delete_exchange(other), fleeting(x), declare(q)]);
        client.send(frames![steps, qos(0)]);
        while !client.reply().is::<basic::QosOk>() {}
        assert_eq!(client.has_exchange(x), stays, "{name}");
    }
}

#[test]
fn an_auto_delete_exchange_goes_with_the_exclusive_queue_bound_to_it() {
    let broker = Broker::start();
    let (mut owner, name) = (broker.connect(), broker.name());
    owner.call(exchange::Declare { auto_delete: true, ..declare_exchange(&name, "fanout") });
    owner.call(exclusive(""));
    owner.call(bind("", &name, ""));
    drop(owner);
    let mut client = broker.connect();
    eventually(false, || client.has_exchange(&name));
}
