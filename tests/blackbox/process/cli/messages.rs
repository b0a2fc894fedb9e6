//! The commands that RabbitMQ does not have.

use super::*;
use crate::delaying::delayed_exchange;

#[test]
fn browsing_pages_through_a_queue_and_disturbs_nothing() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable("q"));
    shell.check("$ seq 1200 | leveret publish q");
    client.hold("q", 1);
    shell.check(r#"
        $ leveret ctl list_messages q payload --limit 2
        Listing ready messages of queue 'q' in vhost '/' ...
        There are more: continue with --after …
        payload
        2
        3
        $ leveret ctl -s list_messages q payload --limit 1 --after $(leveret ctl -s list_messages q id --limit 2 | tail -1)
        4
        $ leveret ctl -s list_messages q payload --limit 5000 > all && seq 2 1200 | cmp - all
        $ leveret ctl -s list_messages q payload --state unacknowledged
        1
        $ leveret ctl -q delete_messages q $(leveret ctl -s list_messages q id --limit 2)
        Deleted 2 messages
        $ leveret ctl -q delete_messages q 999999
        Error:
        Deleted 0 messages; 1 were not found
        [65]
        $ leveret ctl -q list_messages nope
        Error:
        Queue 'nope' does not exist in vhost '/'
        [65]
    "#);
    assert_eq!(client.fetch(get("q")).unwrap().label(), "4");
}

#[test]
fn dead_letters_are_moved_and_replayed() {
    let (server, shell) = start("");
    let mut client = server.connect();
    let to_dead = table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => "dead" };
    for queue in [durable("dead"), durable("other"), durable_with("work", to_dead)] {
        client.call(queue);
    }
    client.fill("work", &["a", "b"]);
    client.discard_next("work");
    client.discard_next("work");
    client.await_ready("dead", 2);
    shell.check("
        $ leveret ctl -q move_messages dead --all
        Error:…[64]
        $ leveret ctl -q replay_messages dead
        Error:…[64]
        $ leveret ctl -q move_messages dead --all --exchange amq.direct
        Error:
        Moved 0 messages; 2 stay where they were…[69]
        $ leveret ctl -q move_messages dead --to-queue other $(leveret ctl -s list_messages dead id --limit 1)
        Moved 1 messages
        $ leveret ctl -q replay_messages dead --all
        Replayed 1 messages
    ");
    assert_eq!(["dead", "other", "work"].map(|queue| client.drain(queue).concat()), ["", "a", "b"]);
}

#[test]
fn a_paused_queue_delivers_when_it_is_resumed() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable("q"));
    client.call(consume_no_ack("q", "c"));
    shell.check(
        "
        $ leveret ctl -q pause_queue q && echo a | leveret publish q
        $ leveret ctl -s list_queues state messages_ready
        paused→1
        $ leveret ctl -q resume_queue q
    ",
    );
    assert_eq!(client.deliveries(1), ["a"]);
}

#[test]
fn delayed_messages_are_listed_and_cancelled_and_routes_explained() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable("q"));
    client.call(delayed_exchange("later", "direct"));
    client.call(bind("q", "amq.topic", "a.*"));
    shell.check(r#"
        $ seq 3 | leveret publish -e later key -H x-delay=3600000
        $ leveret ctl -q cancel_delayed_messages later $(leveret ctl -s list_delayed_messages later id --limit 1)
        Cancelled 1 messages
        $ leveret ctl -s list_delayed_messages later routing_key payload
        key→2
        key→3
        $ leveret ctl cancel_delayed_messages later --all --formatter json
        {"count":2…}
        $ leveret ctl -q explain_route amq.topic a.b
        Binding: 'amq.topic' to queue 'q' with key 'a.*'
        Queue: q
        $ leveret ctl -q explain_route amq.topic b
        No queue would get the message
        $ leveret ctl -q explain_route '' q | tail -1
        Queue: q
        $ leveret ctl -q explain_route nope q
        Error:
        Exchange 'nope' does not exist in vhost '/'
        [65]
    "#);
}
