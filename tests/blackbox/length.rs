//! Length limits, and the three ways of overflowing.

use std::collections::BTreeMap;

use crate::support::*;

fn limit(length: i32, overflow: &str) -> FieldTable {
    table! { "x-max-length" => length, "x-overflow" => overflow }
}

/// The bodies that were nacked.
fn offer<'a>(client: &mut Client, queue: &str, bodies: &[&'a str]) -> Vec<&'a str> {
    bodies.iter().copied().filter(|body| !client.acked(publish("", queue, body))).collect()
}

/// The arguments, and then what is nacked, kept and dead-lettered.
type Case<'a> = (FieldTable, &'a [&'a str], &'a [&'a str], &'a [&'a str]);

fn check(bodies: &[&str], cases: &[Case<'_>]) {
    let broker = Broker::start();
    for (arguments, nacked, kept, died) in cases {
        println!("{arguments:?}");
        let (mut client, queue, dead) = broker.dead_lettering(arguments.clone());
        assert_eq!(offer(&mut client, &queue, bodies), *nacked);
        assert_eq!(client.drain(&queue), *kept);
        client.await_drained(&dead, died);
    }
}

#[test]
fn the_overflow_mode_decides_which_messages_go() {
    #[rustfmt::skip]
    check(&["a", "b", "c", "d"], &[
        (table! { "x-max-length" => 2 },              &[],         &["c", "d"],           &["a", "b"]),
        (limit(2, "drop-head"),                       &[],         &["c", "d"],           &["a", "b"]),
        (limit(2, "reject-publish"),                  &["c", "d"], &["a", "b"],           &[]),
        (limit(2, "reject-publish-dlx"),              &["c", "d"], &["a", "b"],           &["c", "d"]),
        (table! { "x-overflow" => "reject-publish" }, &[],         &["a", "b", "c", "d"], &[]),
    ]);
}

#[test]
fn a_limit_of_zero_keeps_nothing() {
    #[rustfmt::skip]
    check(&["a"], &[
        (limit(0, "drop-head"),                &[],    &[], &["a"]),
        (limit(0, "reject-publish"),           &["a"], &[], &[]),
        (limit(0, "reject-publish-dlx"),       &["a"], &[], &["a"]),
        (table! { "x-max-length-bytes" => 0 }, &[],    &[], &["a"]),
    ]);
}

#[test]
fn a_limit_of_zero_serves_a_waiting_consumer_unless_it_rejects() {
    let broker = Broker::start();
    for (overflow, served) in [("drop-head", true), ("reject-publish", false)] {
        let (mut client, queue) = broker.queue_of(limit(0, overflow));
        client.call(consume(&queue, "tag"));
        assert_eq!(client.acked(publish("", &queue, "a")), served);
        if served {
            assert_eq!(client.deliveries(1), ["a"]);
        }
        client.assert_idle();
    }
}

#[test]
fn a_limit_in_bytes_may_be_reached_but_not_passed() {
    let bytes = |overflow| table! { "x-max-length-bytes" => 5, "x-overflow" => overflow };
    let both = |length| merged(bytes("drop-head"), table! { "x-max-length" => length });
    #[rustfmt::skip]
    check(&["aa", "bb", "cc", "d", ""], &[
        (bytes("drop-head"),          &[],     &["bb", "cc", "d", ""], &["aa"]),
        (bytes("reject-publish"),     &["cc"], &["aa", "bb", "d", ""], &[]),
        (bytes("reject-publish-dlx"), &["cc"], &["aa", "bb", "d", ""], &["cc"]),
        (both(9),                     &[],     &["bb", "cc", "d", ""], &["aa"]),
        (both(2),                     &[],     &["d", ""],             &["aa", "bb", "cc"]),
    ]);
    #[rustfmt::skip]
    check(&["a", "too long"], &[
        (bytes("drop-head"),      &[],           &[],    &["a", "too long"]),
        (bytes("reject-publish"), &["too long"], &["a"], &[]),
    ]);
}

#[test]
fn only_the_bodies_of_ready_messages_count() {
    let broker = Broker::start();
    let bytes = table! { "x-max-length-bytes" => 2, "x-overflow" => "reject-publish" };
    for arguments in [bytes, limit(1, "reject-publish")] {
        let (mut client, queue) = broker.queue_of(arguments);
        let headers = table! { "padding" => &"x".repeat(100) };
        assert!(client.acked(publish("", &queue, "aa").headers(headers)));
        client.hold(&queue, 1);
        assert_eq!(offer(&mut client, &queue, &["bb", "cc"]), ["cc"]);
        client.call(purge(&queue));
        assert_eq!(offer(&mut client, &queue, &["dd", "ee"]), ["ee"]);
    }
}

#[test]
fn an_expired_message_makes_room() {
    let broker = Broker::start();
    let arguments = table! { "x-max-length-bytes" => 2, "x-overflow" => "reject-publish" };
    let (mut client, queue, dead) = broker.dead_lettering(arguments);
    assert!(client.acked(publish("", &queue, "aa").expiring(50)));
    client.await_drained(&dead, &["aa"]);
    assert_eq!(offer(&mut client, &queue, &["bb", "c"]), ["c"]);
}

#[test]
fn a_requeue_over_the_limit_drops_the_head_or_is_let_in() {
    let broker = Broker::start();
    let cases: [(_, &[&str], &[&str]); 3] = [
        ("drop-head", &["c", "d"], &["a", "b"]),
        ("reject-publish", &["a*", "b*", "c", "d"], &[]),
        ("reject-publish-dlx", &["a*", "b*", "c", "d"], &[]),
    ];
    for (overflow, kept, died) in cases {
        let (mut client, queue, dead) = broker.dead_lettering(limit(2, overflow));
        client.fill(&queue, &["a", "b"]);
        client.hold(&queue, 2);
        client.fill(&queue, &["c", "d"]);
        client.send(nack(2, true, true));
        assert_eq!(client.drain(&queue), kept, "{overflow}");
        client.await_drained(&dead, died);
    }
}

#[test]
fn the_head_of_a_priority_queue_is_its_most_urgent_message() {
    let broker = Broker::start();
    let cases =
        [("drop-head", ["1", "0"], ["5", "3"]), ("reject-publish-dlx", ["5", "1"], ["3", "0"])];
    for (overflow, kept, died) in cases {
        let arguments = merged(limit(2, overflow), table! { "x-max-priority" => 5 });
        let (mut client, queue, dead) = broker.dead_lettering(arguments);
        for priority in [1, 5, 3, 0] {
            client.acked(publish("", &queue, priority.to_string()).priority(priority));
        }
        assert_eq!(client.drain(&queue), kept, "{overflow}");
        client.await_drained(&dead, &died);
    }
}

#[test]
fn one_full_queue_nacks_a_message_that_the_others_keep() {
    let broker = Broker::start();
    let (mut client, full) = broker.queue_of(limit(0, "reject-publish"));
    let (_, roomy) = broker.queue_with(&[]);
    let message = publish("", &full, "a").headers(table! { "CC" => strings(&[&roomy]) });
    // It was routed, so it is not returned.
    assert!(!client.acked(message.mandatory()));
    client.await_drained(&roomy, &["a"]);
}

#[test]
fn without_confirms_a_rejected_publish_goes_unanswered() {
    let broker = Broker::start();
    let (mut client, queue) = broker.queue_of(limit(1, "reject-publish"));
    client.send(frames![publish("", &queue, "a"), publish("", &queue, "b").mandatory()]);
    assert_eq!(client.drain(&queue), ["a"]);
}

#[test]
fn a_rejected_publish_fails_the_commit_and_the_rest_stays() {
    let broker = Broker::start();
    for overflow in ["reject-publish", "reject-publish-dlx"] {
        let (mut client, queue) = broker.queue_of(limit(1, overflow));
        client.call(TX);
        client.send(frames![publish("", &queue, "a"), publish("", &queue, "b")]);
        assert_eq!(client.try_call(COMMIT), Err(refusal(406, "partial tx completion", (90, 20))));
        assert_eq!(client.drain(&queue), ["a"]);
    }
}

#[test]
fn a_multiple_ack_never_covers_a_nacked_publish() {
    const ROUNDS: u64 = 200;
    let broker = Broker::start();
    let (mut client, full) = broker.queue_of(limit(0, "reject-publish"));
    let [lasting, nowhere] = &broker.names();
    client.call(durable(lasting));
    client.call(CONFIRM);
    // These are answered at different times. Every even number is to be nacked.
    let round = frames![
        publish("", lasting, "").persistent(),
        publish("", &full, ""),
        publish("", nowhere, ""),
        publish("", lasting, "").persistent().headers(table! { "CC" => strings(&[&full]) }),
    ];
    client.send(round.repeat(ROUNDS as usize));

    let mut waiting: BTreeMap<_, _> = (1..=4 * ROUNDS).map(|tag| (tag, tag % 2 == 1)).collect();
    while !waiting.is_empty() {
        let reply = client.reply();
        let (last, multiple, acked) = match basic::Ack::from_class(&reply.method) {
            Some(ack) => (ack.delivery_tag, ack.multiple, true),
            None => {
                let nack: basic::Nack = reply.method();
                (nack.delivery_tag, nack.multiple, false)
            }
        };
        assert!(waiting.contains_key(&last), "{reply:?} was not awaited");
        let covered = if multiple { 1 } else { last }..=last;
        for (tag, due) in waiting.extract_if(covered, |_, _| true) {
            assert_eq!(acked, due, "{:?} covers {tag}", reply.method);
        }
    }
}
