//! Messages and queues that run out of time.

use crate::support::*;

#[test]
fn a_message_expires_after_the_shorter_of_its_own_ttl_and_the_queues() {
    let broker = Broker::start();
    let cases =
        [(Some(100), None), (None, Some(100)), (Some(100), Some(NEVER)), (Some(NEVER), Some(100))];
    for (of_queue, own) in cases {
        let arguments = of_queue.map(|ttl| table! { "x-message-ttl" => i64::from(ttl) });
        let (mut client, queue, dead) = broker.dead_lettering(arguments.unwrap_or_default());
        let (message, watch) = (publish("", &queue, "a"), Stopwatch::start());
        client.send(own.into_iter().fold(message, Publish::expiring));
        client.await_drained(&dead, &["a"]);
        watch.assert_at_least(100);
        assert_eq!(client.drain(&queue), [""; 0], "{of_queue:?} {own:?}");
    }
}

#[test]
fn messages_expire_in_order() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! { "x-message-ttl" => 50 });
    client.fill(&queue, &["a", "b", "c"]);
    client.await_drained(&dead, &["a", "b", "c"]);
}

#[test]
fn an_expired_message_is_dropped_without_a_dead_letter_exchange() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    client.confirmed(publish("", &queue, "short").expiring(50));
    client.confirmed(publish("", &queue, "long").expiring(NEVER));
    client.await_ready(&queue, 1);
    let got = client.fetch(get_no_ack(&queue)).unwrap();
    assert_eq!(got.text(), "long");
    assert_eq!(*got.properties.expiration(), Some(NEVER.to_string().into()));
}

#[test]
fn a_ttl_in_a_header_does_nothing() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&[]);
    let headers = table! { "x-message-ttl" => 1, "expiration" => "1" };
    client.confirmed(publish("", &queue, "a").headers(headers));
    broker.let_pass(50);
    assert_eq!(client.drain(&queue), ["a"]);
}

#[test]
fn an_expired_message_behind_a_live_one_is_never_delivered() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    client.fill(&queue, &["first"]);
    client.confirmed(publish("", &queue, "expired").expiring(50));
    client.fill(&queue, &["last"]);
    broker.let_pass(100);
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(2), ["first", "last"]);
    client.await_drained(&dead, &["expired"]);
}

#[test]
fn a_message_expires_on_time_anywhere_in_the_queue() {
    let broker = leveret_only!();
    for arguments in [table! {}, table! { "x-max-priority" => 5 }] {
        let (mut client, queue, dead) = broker.dead_lettering(arguments);
        client.confirmed(publish("", &queue, "head").priority(5));
        let watch = Stopwatch::start();
        client.send(frames![
            publish("", &queue, "soon").expiring(50),
            publish("", &queue, "middle").expiring(NEVER),
            publish("", &queue, "later").expiring(200),
            publish("", &queue, "tail"),
        ]);
        client.await_drained(&dead, &["soon", "later"]);
        watch.assert_at_least(200);
        client.await_ready(&queue, 3);
        assert_eq!(client.drain(&queue), ["head", "middle", "tail"]);
    }
}

#[test]
fn a_ttl_of_zero_reaches_a_waiting_consumer_and_otherwise_dead_letters() {
    let broker = Broker::start();
    for (arguments, own) in [(table! { "x-message-ttl" => 0 }, NEVER), (table! {}, 0)] {
        let (mut client, queue, dead) = broker.dead_lettering(arguments);
        let message = |body| publish("", &queue, body).expiring(own);
        assert!(client.confirmed(message("no consumer")));
        client.await_drained(&dead, &["no consumer"]);

        client.call(qos(2));
        client.call(consume(&queue, "tag"));
        client.send(frames![message("a"), message("b"), message("no room")]);
        assert_eq!(client.deliveries(2), ["a", "b"]);
        client.await_drained(&dead, &["no room"]);
        client.assert_idle();
    }
}

#[test]
fn a_held_message_does_not_expire_but_keeps_its_deadline() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! { "x-message-ttl" => 300 });
    client.call(consume(&queue, "tag"));
    client.fill(&queue, &["acked", "requeued"]);
    assert_eq!(client.deliveries(2), ["acked", "requeued"]);
    broker.let_pass(350);
    assert_eq!(client.ready(&dead), 0);
    client.send(frames![ack(1), requeue(2)]);
    client.await_drained(&dead, &["requeued"]);
    client.assert_idle();
}

#[test]
fn a_ttl_starts_afresh_in_the_next_queue() {
    let broker = Broker::start();
    let (mut client, second, dead) = broker.dead_lettering(table! { "x-message-ttl" => 200 });
    let (_, first) = broker.queue_of(dying_into(&second, table! { "x-message-ttl" => 150 }));
    let watch = Stopwatch::start();
    client.fill(&first, &["a"]);
    client.await_drained(&dead, &["a"]);
    watch.assert_at_least(350);
}

#[test]
fn a_message_leaves_its_own_ttl_behind_when_it_dies() {
    let broker = Broker::start();
    let (mut client, queue, dead) = broker.dead_lettering(table! {});
    client.send(publish("", &queue, "a").expiring(50));
    client.await_ready(&dead, 1);
    broker.let_pass(100);
    assert_eq!(client.drain(&dead), ["a"]);
}

#[test]
fn each_queue_expires_its_own_copy() {
    let broker = Broker::start();
    let (mut client, brief, dead) = broker.dead_lettering(table! { "x-message-ttl" => 50 });
    let (_, lasting) = broker.queue_with(&[]);
    client.confirmed(publish("", &brief, "a").headers(table! { "CC" => strings(&[&lasting]) }));
    client.await_drained(&dead, &["a"]);
    assert_eq!(client.fetch(get_no_ack(&lasting)).unwrap().header("x-death"), None);
}

/// Long enough for a test to use the queue in time.
const LEASE: u32 = 1000;

/// Declares a queue that expires. Asking for it would renew its lease, so this also returns a
/// witness: an exchange that is deleted with it.
fn leased(broker: &Broker, client: &mut Client, arguments: FieldTable) -> [String; 2] {
    let [queue, witness] = broker.names();
    client.call(exchange::Declare { auto_delete: true, ..declare_exchange(&witness, "fanout") });
    client.call(declare_with(&queue, merged(lease(), arguments)));
    client.call(bind(&queue, &witness, ""));
    [queue, witness]
}

fn await_end(broker: &Broker, witness: &str) {
    let mut client = broker.connect();
    eventually(false, || client.has_exchange(witness));
}

fn lease() -> FieldTable {
    table! { "x-expires" => i64::from(LEASE) }
}

#[test]
fn an_unused_queue_expires_despite_publishes_and_dead_letters_nothing() {
    let broker = Broker::start();
    let ((mut client, dead), watch) = (broker.queue_with(&[]), Stopwatch::start());
    let [queue, witness] = leased(&broker, &mut client, dying_into(&dead, table! {}));
    eventually(false, || {
        client.send(publish("", &queue, ""));
        broker.let_pass(50);
        client.has_exchange(&witness)
    });
    watch.assert_at_least(LEASE);
    assert!(!client.has_queue(&queue));
    assert_eq!(client.ready(&dead), 0);
}

#[test]
fn a_get_or_a_declaration_renews_the_lease() {
    let broker = Broker::start();
    let uses: [fn(&mut Client, &str); 3] = [
        |client, queue| assert!(client.fetch(get(queue)).is_none()),
        |client, queue| drop(client.call(declare_with(queue, lease()))),
        |client, queue| drop(client.call(passive(queue))),
    ];
    let mut client = broker.connect();
    for renew in uses {
        let [queue, witness] = leased(&broker, &mut client, table! {});
        broker.let_pass(100);
        let watch = Stopwatch::start();
        renew(&mut client, &queue);
        await_end(&broker, &witness);
        watch.assert_at_least(LEASE);
    }
}

#[test]
fn the_lease_counts_from_when_the_last_consumer_left() {
    let broker = Broker::start();
    let (mut first, mut last) = (broker.connect(), broker.connect());
    let [queue, witness] = leased(&broker, &mut first, table! {});
    first.call(consume(&queue, "tag"));
    last.call(consume(&queue, "tag"));
    first.call(cancel("tag"));
    broker.let_pass(LEASE + 200);
    assert!(first.has_exchange(&witness));
    let watch = Stopwatch::start();
    last.close();
    await_end(&broker, &witness);
    watch.assert_at_least(LEASE);
    assert!(!first.has_queue(&queue));
}
