//! Exchanges of the type `x-delayed-message`.

use crate::support::*;

const DELAYED: &str = "x-delayed-message";

pub fn delayed_exchange(name: &str, kind: &str) -> exchange::Declare {
    exchange::Declare {
        durable: true,
        ..exchange_with(name, DELAYED, table! { "x-delayed-type" => kind })
    }
}

/// A message with the routing key `key`.
pub fn delayed(exchange: &str, body: &str, delay: impl Field) -> Publish {
    publish(exchange, "key", body).headers(table! { "x-delay" => delay })
}

/// A client, a delaying direct exchange, and a queue that is bound to it with `key`.
fn setup(broker: &Broker) -> (Client, String, String) {
    let ((mut client, queue), exchange) = (broker.queue_with(&[]), broker.name());
    client.call(delayed_exchange(&exchange, "direct"));
    client.call(bind(&queue, &exchange, "key"));
    (client, exchange, queue)
}

#[test]
fn the_exchange_needs_a_type_to_route_by() {
    let broker = leveret_only!();
    let name = &broker.name();
    let bad = |text| refusal(406, text, EXCHANGE_DECLARE);
    let missing = "Invalid argument, 'x-delayed-type' must be an existing exchange type";
    let itself = "Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'";
    broker.check_refusals([
        (frames![declare_exchange(name, DELAYED)], bad(missing)),
        (frames![delayed_exchange(name, DELAYED)], bad(itself)),
        (frames![delayed_exchange(name, "x")], bad("unknown exchange type 'x'")),
    ]);
    assert!(!broker.connect().has_exchange(name));
}

#[test]
fn a_delay_is_a_number_of_any_type_and_is_delivered_negated() {
    let broker = leveret_only!();
    let (mut client, exchange, queue) = setup(&broker);
    let delays = [
        AMQPValue::ShortShortUInt(60),
        AMQPValue::ShortInt(60),
        60.field(),
        60_i64.field(),
        AMQPValue::Float(60.0),
        60.0.field(),
        "60".field(),
    ];
    for delay in delays {
        println!("{delay:?}");
        let headers = |delay: AMQPValue| table! { "x-delay" => delay, "other" => 1 };
        let message = publish(&exchange, "key", "a").priority(3).headers(headers(delay));
        let watch = Stopwatch::start();
        client.send(message.clone());
        let got = client.await_message(get_no_ack(&queue));
        watch.assert_at_least(60);
        assert_eq!((got.label(), got.route()), ("a".into(), [exchange.clone(), "key".into()]));
        assert_eq!(got.properties, message.headers(headers((-60_i64).field())).properties);
    }
}

#[test]
fn without_a_positive_delay_a_message_is_routed_at_once() {
    let broker = leveret_only!();
    let (mut client, exchange, queue) = setup(&broker);
    assert!(client.acked(delayed(&exchange, "pending", i64::from(NEVER))));
    for message in [
        publish(&exchange, "key", "a"),
        delayed(&exchange, "a", 0),
        delayed(&exchange, "a", -600_000),
        delayed(&exchange, "a", "-600000"),
    ] {
        assert!(client.confirmed(message));
        assert_eq!(client.drain(&queue), ["a"]);
    }
    assert!(!client.confirmed(publish(&exchange, "unbound", "returned")));
}

#[test]
fn a_delay_that_is_no_number_or_over_ten_years_is_refused() {
    const TEN_YEARS: i64 = 315_360_000_000;
    let broker = leveret_only!();
    let (mut client, exchange, _) = setup(&broker);
    assert!(client.acked(delayed(&exchange, "", TEN_YEARS)));
    let delays =
        ["soon".field(), "5s".field(), (TEN_YEARS + 1).field(), i64::MAX.field(), 1e30.field()];
    broker.check_refusals(
        delays.map(|delay| (frames![delayed(&exchange, "", delay)], refusal(406, ANY, PUBLISH))),
    );
}

#[test]
fn other_exchanges_ignore_the_header() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    client.confirmed(publish("", &queue, "a").headers(table! { "x-delay" => 600_000 }));
    assert_eq!(client.fetch(get(&queue)).unwrap().header("x-delay"), Some(600_000.field()));
}

#[test]
fn messages_fire_in_the_order_that_they_are_due_and_never_early() {
    let broker = leveret_only!();
    let (mut client, exchange, queue) = setup(&broker);
    client.call(consume_no_ack(&queue, "tag"));
    let message = |delay: i32| delayed(&exchange, &delay.to_string(), delay);
    let watch = Stopwatch::start();
    client.send(frames![message(600_000), message(900), message(50), message(500)]);
    for delay in [50, 500, 900] {
        assert_eq!(client.deliveries(1), [delay.to_string()]);
        watch.assert_at_least(delay);
    }
    client.assert_idle();
}

#[test]
fn equal_delays_keep_the_order_of_publishing() {
    let broker = leveret_only!();
    let (mut client, exchange, queue) = setup(&broker);
    client.call(consume_no_ack(&queue, "tag"));
    let bodies: Vec<_> = (0..1000).map(|n| n.to_string()).collect();
    let burst = bodies.iter().flat_map(|body| delayed(&exchange, body, 50).bytes());
    client.send(burst.collect::<Vec<_>>());
    assert_eq!(client.deliveries(bodies.len()), bodies);
}

#[test]
fn the_delayed_type_does_the_routing() {
    let broker = leveret_only!();
    let cases: [(_, _, &[&str]); 3] = [
        ("direct", "a.b", &["a.b"]),
        ("topic", "a.*", &["a.c", "a.b"]),
        ("fanout", "", &["z", "a.c", "a.b"]),
    ];
    for (kind, binding, expected) in cases {
        let ((mut client, queue), exchange) = (broker.queue_with(&[]), &broker.name());
        client.call(delayed_exchange(exchange, kind));
        client.call(bind(&queue, exchange, binding));
        for key in ["z", "a.c", "a.b"] {
            client.send(publish(exchange, key, key).headers(table! { "x-delay" => 50 }));
        }
        client.await_drained(&queue, expected);
    }
}

#[test]
fn the_bindings_at_the_time_of_firing_count() {
    let broker = leveret_only!();
    let ((mut client, exchange, early), (_, late)) = (setup(&broker), broker.queue_with(&[]));
    client.send(delayed(&exchange, "a", 1000));
    client.call(bind(&late, &exchange, "key"));
    client.call(unbind(&early, &exchange, "key"));
    client.await_drained(&late, &["a"]);
    assert_eq!(client.drain(&early), [""; 0]);
}

#[test]
fn an_unroutable_message_goes_to_the_alternate_exchange_when_it_fires() {
    let broker = leveret_only!();
    let ((mut client, queue), [exchange, alternate]) = (broker.queue_with(&[]), &broker.names());
    let arguments = table! { "x-delayed-type" => "direct", "alternate-exchange" => alternate };
    client.call(exchange_with(exchange, DELAYED, arguments));
    client.call(declare_exchange(alternate, "fanout"));
    client.call(bind(&queue, alternate, ""));
    let watch = Stopwatch::start();
    client.send(delayed(exchange, "a", 100));
    client.await_drained(&queue, &["a"]);
    watch.assert_at_least(100);
}

#[test]
fn a_mandatory_delayed_message_is_never_returned() {
    let broker = leveret_only!();
    let (mut client, exchange, queue) = setup(&broker);
    let unroutable = publish(&exchange, "unbound", "lost").headers(table! { "x-delay" => 50 });
    assert!(client.confirmed(unroutable));
    assert!(client.confirmed(delayed(&exchange, "sentinel", 100)));
    client.await_drained(&queue, &["sentinel"]);
}

#[test]
fn a_ttl_starts_when_the_message_fires() {
    let broker = leveret_only!();
    for (arguments, own) in [(table! { "x-message-ttl" => 100 }, NEVER), (table! {}, 100)] {
        let ((mut client, queue, dead), exchange) =
            (broker.dead_lettering(arguments), &broker.name());
        client.call(delayed_exchange(exchange, "fanout"));
        client.call(bind(&queue, exchange, ""));
        let watch = Stopwatch::start();
        client.send(delayed(exchange, "a", 200).expiring(own));
        client.await_drained(&dead, &["a"]);
        watch.assert_at_least(300);
    }
}

#[test]
fn deleting_the_exchange_drops_what_is_pending() {
    let broker = leveret_only!();
    let (mut client, exchange, queue) = setup(&broker);
    client.send(delayed(&exchange, "dropped", 1000));
    client.call(delete_exchange(&exchange));
    client.call(delayed_exchange(&exchange, "direct"));
    client.call(bind(&queue, &exchange, "key"));
    client.send(delayed(&exchange, "sentinel", 1050));
    client.await_drained(&queue, &["sentinel"]);
}

#[test]
fn a_dead_letter_is_delayed() {
    let broker = leveret_only!();
    let (mut client, exchange, dead) = setup(&broker);
    let arguments =
        table! { "x-dead-letter-exchange" => &exchange, "x-dead-letter-routing-key" => "key" };
    let (_, queue) = broker.queue_of(arguments);
    client.confirmed(publish("", &queue, "a").headers(table! { "x-delay" => 100 }));
    let watch = Stopwatch::start();
    client.discard_next(&queue);
    let letter = client.await_message(get_no_ack(&dead));
    watch.assert_at_least(100);
    assert_eq!(letter.deaths(), [died_in(&queue, "rejected")]);
}

#[test]
fn behind_an_exchange_binding_only_that_branch_is_delayed() {
    let broker = leveret_only!();
    let (mut client, exchange, late) = setup(&broker);
    let ((_, prompt), front) = (broker.queue_with(&[]), &broker.name());
    client.call(declare_exchange(front, "fanout"));
    client.call(bind_exchange(&exchange, front, ""));
    client.call(bind(&prompt, front, ""));
    let watch = Stopwatch::start();
    assert!(client.confirmed(delayed(front, "a", 200)));
    assert_eq!(client.drain(&prompt), ["a"]);
    client.await_drained(&late, &["a"]);
    watch.assert_at_least(200);
    assert_eq!(client.drain(&prompt), [""; 0]);
}
