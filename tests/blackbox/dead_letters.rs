//! Where dead letters go, and the headers that they get.

use crate::content::every_property;
use crate::support::*;

/// `x-first-death-*` and `x-last-death-*`, each from a queue, a reason and an exchange.
fn summary(first: [&str; 3], last: [&str; 3]) -> FieldTable {
    table! {
        "x-first-death-queue" => first[0],
        "x-first-death-reason" => first[1],
        "x-first-death-exchange" => first[2],
        "x-last-death-queue" => last[0],
        "x-last-death-reason" => last[1],
        "x-last-death-exchange" => last[2],
    }
}

#[track_caller]
fn assert_headers(letter: &Incoming, deaths: &[FieldTable], others: FieldTable) {
    assert_eq!(letter.deaths(), deaths);
    let expected = merged(others, table! { "x-death" => letter.header("x-death").unwrap() });
    assert_eq!(*letter.properties.headers(), Some(expected));
}

/// A new exchange, and for each key a new queue that is bound with it.
fn exchange_to<const N: usize>(
    broker: &Broker,
    kind: &str,
    keys: [&str; N],
) -> (String, [String; N]) {
    let (mut client, exchange) = (broker.connect(), broker.name());
    client.call(declare_exchange(&exchange, kind));
    let queues = keys.map(|key| {
        let queue = broker.name();
        client.call(declare(&queue));
        client.call(bind(&queue, &exchange, key));
        queue
    });
    (exchange, queues)
}

#[test]
fn each_reason_is_recorded_with_where_the_message_came_from() {
    let broker = Broker::start();
    let cases = [
        ("rejected", table! {}),
        ("expired", table! { "x-message-ttl" => 50 }),
        ("maxlen", table! { "x-max-length" => 0 }),
        ("maxlen", table! { "x-max-length" => 0, "x-overflow" => "reject-publish-dlx" }),
    ];
    for (reason, arguments) in cases {
        let (exchange, [dead]) = exchange_to(&broker, "topic", ["#"]);
        let arguments = merged(arguments, table! { "x-dead-letter-exchange" => &exchange });
        let (mut client, queue) = broker.queue_of(arguments);
        let key = &broker.name();
        client.call(bind(&queue, "amq.direct", key));
        client.acked(publish("amq.direct", key, "a"));
        if reason == "rejected" {
            client.discard_next(&queue);
        }
        let letter = client.await_message(get_no_ack(&dead));
        assert_eq!((letter.label(), letter.route()), ("a".into(), [exchange, key.clone()]));
        let only = [&*queue, reason, "amq.direct"];
        assert_headers(
            &letter,
            &[death(&queue, reason, 1, "amq.direct", &[key])],
            summary(only, only),
        );
    }
}

#[test]
fn a_dead_letter_keeps_its_body_and_every_property_but_the_expiration() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    let body = "x".repeat(2 * FRAME_MAX);
    let sent = publish("", &queue, &body).with(|_| every_property()).expiring(NEVER);
    client.confirmed(sent.clone());
    client.discard_next(&queue);
    let letter = client.await_message(get_no_ack(&dead));
    assert!(letter.text() == body);
    assert_eq!(letter.route(), ["", &dead]);

    let (only, headers) = ([&*queue, "rejected", ""], sent.properties.headers().clone().unwrap());
    let entry = merged(died_in(&queue, "rejected"), table! { "original-expiration" => "600000" });
    assert_headers(&letter, &[entry], merged(headers.clone(), summary(only, only)));
    assert_eq!(*letter.properties.expiration(), None);
    let restored = letter.properties.with_headers(headers).with_expiration("600000".into());
    assert_eq!(restored, sent.properties);
}

#[test]
fn only_a_refusal_without_requeue_dead_letters() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    client.fill(&queue, &["a", "acked", "b", "requeued", "c", "held"]);
    client.hold(&queue, 6);
    client.send(frames![ack(2), requeue(4), nack(3, true, false), discard(5)]);
    client.await_drained(&dead, &["a", "b", "c"]);
    client.call(RECOVER);
    assert_eq!(client.drain(&queue), ["requeued*", "held*"]);
    assert_eq!(client.drain(&dead), [""; 0]);
}

#[test]
fn a_rejection_in_a_transaction_dead_letters_at_the_commit() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    client.fill(&queue, &["rolled back", "committed"]);
    client.call(TX);
    client.hold(&queue, 2);
    client.send(discard(1));
    client.call(ROLLBACK);
    client.send(discard(2));
    assert_eq!(client.drain(&dead), [""; 0]);
    client.call(COMMIT);
    client.await_drained(&dead, &["committed"]);
}

#[test]
fn purging_and_deleting_dead_letter_nothing() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    client.fill(&queue, &["purged"]);
    client.call(purge(&queue));
    client.fill(&queue, &["rejected", "held", "deleted"]);
    client.hold(&queue, 2);
    client.send(discard(1));
    client.await_drained(&dead, &["rejected"]);
    client.call(delete(&queue));
    client.send(discard(2));
    broker.let_pass(50);
    assert_eq!(client.drain(&dead), [""; 0]);
}

#[test]
fn the_history_lists_the_newest_death_first() {
    let broker = Broker::start();
    let (mut client, third, dead) = broker.dead_lettering(table! { "x-max-length" => 0 });
    let (_, second) = broker.queue_of(dying_into(&third, table! {}));
    let (_, first) = broker.queue_of(dying_into(&second, table! {}));
    client.send(publish("", &first, "a").expiring(0));
    client.discard_next(&second);
    let deaths = [
        died_in(&third, "maxlen"),
        died_in(&second, "rejected"),
        merged(died_in(&first, "expired"), table! { "original-expiration" => "0" }),
    ];
    let others = summary([&first, "expired", ""], [&third, "maxlen", ""]);
    assert_headers(&client.await_message(get_no_ack(&dead)), &deaths, others);
}

#[test]
fn a_loop_with_a_rejection_in_it_goes_on_and_is_counted() {
    let broker = Broker::start();
    let (mut client, [work, wait]) = (broker.connect(), &broker.names());
    client.call(declare_with(work, dying_into(wait, table! {})));
    client.call(declare_with(wait, dying_into(work, table! { "x-message-ttl" => 50 })));
    client.fill(work, &["a"]);
    client.discard_next(work);
    for count in 1..=3 {
        let letter = client.await_message(get(work));
        let deaths = [
            death(wait, "expired", count, "", &[wait]),
            death(work, "rejected", count, "", &[work]),
        ];
        assert_headers(&letter, &deaths, summary([work, "rejected", ""], [wait, "expired", ""]));
        client.send(discard(letter.delivery().0));
    }
}

#[test]
fn a_queue_may_reject_into_itself() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(table! { "x-dead-letter-exchange" => "" });
    client.fill(&queue, &["a"]);
    client.discard_next(&queue);
    client.discard_next(&queue);
    let letter = client.await_message(get_no_ack(&queue));
    assert_eq!(letter.label(), "a");
    assert_eq!(letter.deaths(), [death(&queue, "rejected", 2, "", &[&queue])]);
}

#[test]
fn a_cycle_without_a_rejection_is_cut_only_for_the_queue_that_closes_it() {
    let broker = Broker::start();
    for arguments in [table! { "x-message-ttl" => 20 }, table! { "x-max-length" => 0 }] {
        for length in [1, 2] {
            let (exchange, [witness]) = exchange_to(&broker, "fanout", [""]);
            let back = merged(arguments.clone(), table! { "x-dead-letter-exchange" => &exchange });
            let (mut client, mut first) = broker.queue_of(back);
            if length == 2 {
                first = broker.queue_of(dying_into(&first, arguments.clone())).1;
            }
            client.call(bind(&first, &exchange, ""));
            client.fill(&first, &["a"]);
            assert_eq!(client.await_message(get_no_ack(&witness)).deaths().len(), length);
            broker.let_pass(100);
            assert_eq!([client.ready(&first), client.ready(&witness)], [0, 0], "{arguments:?}");
        }
    }
}

#[test]
fn cc_and_bcc_keys_route_a_dead_letter_but_bcc_never_shows() {
    let broker = Broker::start();
    for replaced in [false, true] {
        let (exchange, queues) = exchange_to(&broker, "direct", ["key", "cc", "bcc", "new"]);
        let mut arguments = table! { "x-dead-letter-exchange" => &exchange };
        if replaced {
            arguments.insert("x-dead-letter-routing-key".into(), "new".field());
        }
        let ((mut client, queue), entry) = (broker.queue_of(arguments), &broker.name());
        client.call(declare_exchange(entry, "fanout"));
        client.call(bind(&queue, entry, ""));
        let cc = table! { "CC" => strings(&["cc"]) };
        let headers = merged(cc.clone(), table! { "BCC" => strings(&["bcc"]) });
        client.confirmed(publish(entry, "key", "a").headers(headers));
        client.discard_next(&queue);

        let (key, reached) = if replaced { ("new", &queues[3..]) } else { ("key", &queues[..3]) };
        for dead in reached {
            let letter = client.await_message(get_no_ack(dead));
            assert_eq!(letter.route(), [&exchange, key]);
            let deaths = [death(&queue, "rejected", 1, entry, &["key", "cc"])];
            let only = [&*queue, "rejected", entry];
            assert_headers(&letter, &deaths, merged(cc.clone(), summary(only, only)));
        }
        assert_eq!(queues.map(|dead| client.ready(&dead)), [0; 4], "replaced: {replaced}");
    }
}

#[test]
fn a_clients_own_x_death_passes_through_and_is_replaced_at_the_next_death() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    let one = |entry: FieldTable| vec![entry.field()].field();
    let mut values: Vec<_> = every_field_type().into_iter().map(|(_, value)| value).collect();
    values.extend([
        Vec::new().field(),
        one(table! {}),
        one(table! { "queue" => 1, "reason" => true, "count" => "many", "routing-keys" => 2 }),
        one(table! { "queue" => &queue, "reason" => "rejected" }),
        one(death(&queue, "rejected", i64::MAX, "", &[&queue])),
        // Believing this one would cut a cycle that is not there.
        one(died_in(&dead, "expired")),
    ]);
    for value in values {
        println!("{value:?}");
        let headers = table! { "x-death" => value, "x-first-death-queue" => 1 };
        client.confirmed(publish("", &queue, "a").headers(headers.clone()));
        let got = client.fetch(get(&queue)).unwrap();
        assert_eq!(*got.properties.headers(), Some(headers.clone()));
        client.send(discard(got.delivery().0));
        let only = [&*queue, "rejected", ""];
        let letter = client.await_message(get_no_ack(&dead));
        assert_headers(&letter, &[died_in(&queue, "rejected")], summary(only, only));

        client.confirmed(publish("", &queue, "a").headers(headers).expiring(0));
        assert_eq!(client.await_message(get_no_ack(&dead)).deaths().len(), 1);
    }
}

#[test]
fn an_internal_exchange_takes_dead_letters() {
    let broker = Broker::start();
    let ((mut client, dead), exchange) = (broker.queue_with(&[]), &broker.name());
    client.call(exchange::Declare { internal: true, ..declare_exchange(exchange, "fanout") });
    client.call(bind(&dead, exchange, ""));
    let (_, queue) = broker.queue_of(table! { "x-dead-letter-exchange" => exchange });
    client.fill(&queue, &["a"]);
    client.discard_next(&queue);
    client.await_drained(&dead, &["a"]);
}

#[test]
fn dead_letters_are_dropped_while_their_exchange_is_missing() {
    let broker = Broker::start();
    let ((mut client, dead), exchange) = (broker.queue_with(&[]), &broker.name());
    let (_, queue) = broker.queue_of(table! { "x-dead-letter-exchange" => exchange });
    client.fill(&queue, &["dropped"]);
    client.discard_next(&queue);
    assert_eq!(client.drain(&queue), [""; 0]);
    broker.let_pass(50);
    client.call(declare_exchange(exchange, "fanout"));
    client.call(bind(&dead, exchange, ""));
    client.fill(&queue, &["kept"]);
    client.discard_next(&queue);
    client.await_drained(&dead, &["kept"]);
}

#[test]
fn an_unroutable_dead_letter_goes_to_the_alternate_exchange() {
    let broker = Broker::start();
    let ((alternate, [dead]), exchange) = (exchange_to(&broker, "fanout", [""]), &broker.name());
    let (mut client, queue) = broker.queue_of(table! { "x-dead-letter-exchange" => exchange });
    client.call(exchange_with(exchange, "direct", table! { "alternate-exchange" => &alternate }));
    client.fill(&queue, &["a"]);
    client.discard_next(&queue);
    client.await_drained(&dead, &["a"]);
}

#[test]
fn a_full_queue_drops_the_dead_letters_that_it_rejects() {
    let broker = Broker::start();
    let arguments = table! { "x-max-length" => 1, "x-overflow" => "reject-publish" };
    let (mut client, dead) = broker.queue_of(arguments);
    let (_, queue) = broker.queue_of(dying_into(&dead, table! {}));
    client.fill(&queue, &["kept", "dropped"]);
    client.hold(&queue, 2);
    client.send(nack(2, true, false));
    client.await_ready(&dead, 1);
    broker.let_pass(50);
    assert_eq!(client.drain(&dead), ["kept"]);
    assert_eq!(client.drain(&queue), [""; 0]);
}

#[test]
fn dead_letters_leave_a_queue_that_is_deleted_right_after() {
    const COUNT: usize = 3000;
    let broker = Broker::start();
    for is_exclusive in [false, true] {
        let ((mut watcher, dead), mut client, queue) =
            (broker.queue_with(&[]), broker.connect(), &broker.name());
        let arguments = dying_into(&dead, table! {});
        client.call(queue::Declare { exclusive: is_exclusive, ..durable_with(queue, arguments) });
        (0..COUNT).for_each(|_| client.send(publish("", queue, [0; 1000]).persistent()));
        client.call(consume(queue, "c"));
        (0..COUNT).for_each(|_| drop(client.pushed()));
        let reject = nack(COUNT as u64, true, false);
        match is_exclusive {
            true => client.send(frames![reject, close_connection()]),
            false => client.send(frames![reject, delete(queue)]),
        }
        watcher.await_ready(&dead, COUNT as u32);
    }
}
