//! Declaring, purging and deleting classic queues.

use crate::support::*;

/// Whether `name` is `prefix` and 22 characters of URL-safe base64.
pub fn is_generated(name: &str, prefix: &str) -> bool {
    let base64 = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    name.strip_prefix(prefix).is_some_and(|rest| rest.len() == 22 && rest.chars().all(base64))
}

fn locked(name: &str, ids: Ids) -> Refusal {
    let text = format!(
        "cannot obtain exclusive access to locked {}. It could be originally declared on another \
         connection or the exclusive property value does not match that of the original \
         declaration.",
        the_queue(name)
    );
    refusal(405, text, ids)
}

#[test]
fn almost_any_name_will_do() {
    let broker = Broker::start();
    let (mut client, base) = (broker.connect(), broker.name());
    let names = [
        format!("{base} with spaces/*#"),
        format!("{base}兔子"),
        format!("../../{base}"),
        format!("AMQ.{base}"),
        format!("{base:x<255}"),
    ];
    for name in names {
        assert_eq!(client.call(durable(&name)).queue.as_str(), name);
        assert!(client.confirmed(publish("", &name, "m").persistent()));
        assert_eq!(client.call(delete(&name)).message_count, 1, "{name}");
    }
}

#[test]
fn line_breaks_are_dropped_from_a_declared_name() {
    let broker = Broker::start();
    let (mut client, name) = (broker.connect(), broker.name());
    let broken = format!("\r{name}\n");
    assert_eq!(client.call(declare(&broken)).queue.as_str(), name);
    client.call(bind(&broken, "amq.direct", &name));
    assert!(client.confirmed(publish("amq.direct", &name, "")));
    assert!(!client.confirmed(publish("", &broken, "")));
    assert_eq!(client.try_call(purge(&broken)), Err(no_queue(&broken, PURGE)));
    assert_eq!(client.call(delete(&broken)).message_count, 1);
}

#[test]
fn the_broker_names_a_queue_declared_without_a_name() {
    let broker = Broker::start();
    let mut client = broker.connect();
    let [first, second] = [(); 2].map(|()| client.call(exclusive("")).queue.to_string());
    assert!(is_generated(&first, "amq.gen-"), "{first}");
    assert_ne!(first, second);
    client.call(passive(&first));
    let text = format!("queue name '{first}' contains reserved prefix 'amq.*'");
    assert_eq!(client.try_call(exclusive(&first)), Err(refusal(403, text, DECLARE)));
}

#[test]
fn an_empty_name_means_the_last_declared_queue() {
    let broker = Broker::start();
    let ((mut client, queue), other) = (broker.queue_with(&["a", "b"]), broker.name());
    client.call(declare(&other));
    client.call(passive(&queue));
    assert_eq!(client.fetch(get_no_ack("")).unwrap().text(), "a");
    assert_eq!(client.call(purge("")).message_count, 1);

    client.call(bind("", "amq.direct", ""));
    assert!(client.confirmed(publish("amq.direct", &queue, "c")), "the key became the name");
    client.call(unbind("", "amq.direct", ""));
    assert!(!client.confirmed(publish("amq.direct", &queue, "")));
    client.send(publish("", "", "").mandatory());
    client.expect::<basic::Return>();

    client.call(consume_no_ack("", "tag"));
    assert_eq!(client.deliveries(1), ["c"]);
    client.call(delete(""));
    assert!(client.has_queue(&other));
    assert!(!client.has_queue(&queue));
}

#[test]
fn a_missing_queue_is_reported() {
    let broker = Broker::start();
    let [missing, present] = &broker.names();
    let none_yet = |ids| refusal(404, "no previously declared queue", ids);
    let reserved = "queue name 'amq.x' contains reserved prefix 'amq.*'";
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![passive(missing)],              no_queue(missing, DECLARE)),
        (frames![purge(missing)],                no_queue(missing, PURGE)),
        (frames![get(missing)],                  no_queue(missing, GET)),
        (frames![consume(missing, "")],          no_queue(missing, CONSUME)),
        (frames![passive("amq.x")],              no_queue("amq.x", DECLARE)),
        (frames![declare("amq.x")],              refusal(403, reserved, DECLARE)),
        (frames![declare(present), passive("")], no_queue("", DECLARE)),
        (frames![get("")],                       none_yet(GET)),
        (frames![consume("", "")],               none_yet(CONSUME)),
        (frames![purge("")],                     none_yet(PURGE)),
        (frames![delete("")],                    none_yet(DELETE)),
        (frames![bind("", "amq.direct", "")],    none_yet(BIND)),
        (frames![unbind("", "amq.direct", "")],  none_yet(UNBIND)),
    ]);
    assert_eq!(broker.connect().call(delete(missing)).message_count, 0);
}

#[test]
fn a_redeclaration_must_have_the_same_flags() {
    let broker = Broker::start();
    let (mut client, [transient, lasting]) = (broker.connect(), &broker.names());
    client.call(declare(transient));
    client.call(durable(lasting));
    let differs = |name, flag, received: bool| {
        let difference = format!("received '{received}' but current is '{}'", !received);
        let text = format!("inequivalent arg '{flag}' for {}: {difference}", the_queue(name));
        refusal(406, text, DECLARE)
    };
    let both = queue::Declare { auto_delete: true, ..durable(transient) };
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![declare(lasting)],       differs(lasting, "durable", false)),
        (frames![both],                   differs(transient, "durable", true)),
        (frames![auto_delete(transient)], differs(transient, "auto_delete", true)),
        (frames![exclusive(transient)],   locked(transient, DECLARE)),
    ]);
    client.call(queue::Declare { passive: true, exclusive: true, ..both });
}

#[test]
fn counts_cover_ready_messages_only() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["a", "b", "c", "d"]);
    let got: basic::GetOk = client.fetch(get(&queue)).unwrap().method();
    assert_eq!(got.message_count, 3);
    client.call(qos(1));
    client.call(consume(&queue, "tag"));
    assert_eq!(client.deliveries(1), ["b"]);
    let counts = client.call(declare(&queue));
    assert_eq!((counts.message_count, counts.consumer_count), (2, 1));
    assert_eq!(client.call(delete(&queue)).message_count, 2);
}

#[test]
fn a_purge_spares_unacknowledged_messages() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["held", "returned", "c", "d"]);
    client.hold(&queue, 2);
    client.send(requeue(2));
    client.await_ready(&queue, 3);
    assert_eq!(client.call(purge(&queue)).message_count, 3);
    client.fill(&queue, &["later"]);
    client.send(requeue(1));
    assert_eq!(client.drain(&queue), ["held*", "later"]);
}

#[test]
fn a_conditional_delete_spares_a_queue_in_use() {
    let broker = Broker::start();
    let (mut consumer, queue) = broker.queue_with(&["a", "b"]);
    consumer.call(qos(1));
    consumer.call(consume(&queue, "tag"));
    assert_eq!(consumer.deliveries(1), ["a"]);
    let only = |if_unused, if_empty| queue::Delete { if_unused, if_empty, ..delete(&queue) };
    let spared = |why| refusal(406, format!("{} {why}", the_queue(&queue)), DELETE);
    broker.check_refusals([
        (frames![only(true, false)], spared("in use")),
        (frames![only(false, true)], spared("not empty")),
        (frames![only(true, true)], spared("not empty")),
    ]);
    consumer.call(cancel("tag"));
    consumer.call(purge(&queue));
    // The message that is still unacknowledged does not count.
    consumer.call(only(true, true));
    assert!(!consumer.has_queue(&queue));
}

#[test]
fn a_queue_declared_again_inherits_nothing() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_with(&["acked", "requeued", "ready"]);
    client.hold(&queue, 2);
    client.call(delete(&queue));
    client.call(declare(&queue));
    client.fill(&queue, &["new", "newer"]);
    client.send(frames![ack(1), requeue(2)]);
    assert_eq!(client.drain(&queue), ["new", "newer"]);
}

#[test]
fn others_may_only_publish_to_an_exclusive_queue() {
    let broker = Broker::start();
    let (mut owner, q) = (broker.connect(), &broker.name());
    owner.call(exclusive(q));
    owner.call(bind(q, "amq.direct", q));
    #[rustfmt::skip]
    broker.check_refusals([
        (frames![passive(q)],                 locked(q, DECLARE)),
        (frames![declare(q)],                 locked(q, DECLARE)),
        (frames![exclusive(q)],               locked(q, DECLARE)),
        (frames![bind(q, "amq.direct", "k")], locked(q, BIND)),
        (frames![unbind(q, "amq.direct", q)], locked(q, UNBIND)),
        (frames![purge(q)],                   locked(q, PURGE)),
        (frames![delete(q)],                  locked(q, DELETE)),
        (frames![get(q)],                     locked(q, GET)),
        (frames![consume(q, "")],             locked(q, CONSUME)),
    ]);
    broker.connect().fill(q, &["from outside"]);
    assert_eq!(owner.drain(q), ["from outside"]);
}

#[test]
fn an_exclusive_queue_belongs_to_the_connection() {
    let broker = Broker::start();
    let mut observer = broker.connect();
    for leave in [Client::close, drop] {
        let (mut owner, queue) = (broker.connect(), broker.name());
        owner.call(queue::Declare { durable: true, ..exclusive(&queue) });
        // The error closes the channel that declared the queue.
        assert_eq!(owner.try_call(declare(&queue)), Err(locked(&queue, DECLARE)));
        owner.call(passive(&queue));
        // `durable` was ignored, so this is equivalent.
        owner.call(exclusive(&queue));
        leave(owner);
        eventually(false, || observer.has_queue(&queue));
    }
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let broker = Broker::start();
    let mut client = broker.connect();
    for (durable, exclusive) in [(false, false), (true, false), (false, true)] {
        let queue = broker.name();
        client.call(queue::Declare { durable, exclusive, ..auto_delete(&queue) });
        client.fill(&queue, &["a", "b", "left behind"]);
        client.call(qos(1));
        client.call(consume(&queue, "first"));
        client.call(consume(&queue, "second"));
        client.call(cancel("first"));
        assert!(client.has_queue(&queue));
        client.call(cancel("second"));
        assert!(!client.has_queue(&queue), "durable {durable}, exclusive {exclusive}");
    }
}

#[test]
fn an_auto_delete_queue_goes_however_its_consumer_leaves() {
    let broker = Broker::start();
    let mut observer = broker.connect();
    let ways = [frames![close_channel()], frames![ack(7)], frames![close_connection()], vec![]];
    for way in ways {
        let (mut client, queue) = (broker.connect(), broker.name());
        client.call(auto_delete(&queue));
        client.call(consume(&queue, "tag"));
        client.offer(&way);
        let _kept_open = (!way.is_empty()).then_some(client);
        eventually(false, || observer.has_queue(&queue));
    }
}

#[test]
fn an_auto_delete_queue_that_never_had_a_consumer_stays() {
    let broker = Broker::start();
    let (mut client, queue) = (broker.connect(), broker.name());
    client.call(auto_delete(&queue));
    client.fill(&queue, &["a"]);
    client.hold(&queue, 1);
    client.close();
    let mut other = broker.connect();
    other.await_ready(&queue, 1);
    assert_eq!(other.drain(&queue), ["a*"]);
}
