//! Priorities, deadlines, counts, limits and keys after a clean stop and after a kill.

use super::restart::{ENDINGS, across_restart, texts};
use crate::deduplication::{deduplicating, deduplicating_exchange, send_keyed};
use crate::delaying::{delayed, delayed_exchange};
use crate::priorities::fill_by_priority;
use crate::retrying::retry;
use crate::support::*;

/// Long enough for the broker to be ended first.
const PENDING: u32 = 1000;

/// Nothing answers a settlement, so this waits for a later write to the same queue to be confirmed.
fn settle(client: &mut Client, queue: &str, settlement: impl Wire) {
    client.send(frames![settlement, TX, publish("", queue, "marker").persistent()]);
    client.expect::<tx::SelectOk>();
    client.call(COMMIT);
}

/// Runs `before`, keeps the broker down for `downtime` milliseconds, and runs `after` on the next
/// one, with a stopwatch from before it all.
fn across_downtime(
    downtime: u32,
    before: impl Fn(&mut Client),
    after: impl Fn(&mut Client, Stopwatch),
) {
    let clock = Server::start("");
    for (way, end) in ENDINGS {
        println!("after a {way}");
        let mut server = Server::start("");
        let (mut client, watch) = (server.connect(), Stopwatch::start());
        before(&mut client);
        client.close();
        end(&mut server);
        clock.login().let_pass(downtime);
        server.start_again("");
        after(&mut server.connect(), watch);
    }
}

#[test]
fn priorities_still_order() {
    across_restart(
        |client| {
            client.call(durable_with("q", table! { "x-max-priority" => 5 }));
            fill_by_priority(client, "q", &["1a", "5b", "c", "3d", "9e", "1f"]);
        },
        |client| {
            fill_by_priority(client, "q", &["3g", "4h"]);
            assert_eq!(texts(client, "q"), ["5b", "9e", "4h", "3d", "3g", "1a", "1f", "c"]);
        },
    );
}

#[test]
fn a_length_limit_still_counts_what_was_there() {
    across_restart(
        |client| {
            for overflow in ["drop-head", "reject-publish"] {
                let arguments = table! { "x-max-length-bytes" => 5, "x-overflow" => overflow };
                client.call(durable_with(overflow, arguments));
                client.confirmed(publish("", overflow, "aa").persistent());
                client.confirmed(publish("", overflow, "t"));
                client.confirmed(publish("", overflow, "bb").persistent());
            }
        },
        |client| {
            assert!(!client.acked(publish("", "reject-publish", "cc")));
            client.fill("reject-publish", &["d"]);
            assert_eq!(texts(client, "reject-publish"), ["aa", "bb", "d"]);
            client.fill("drop-head", &["cc", "d"]);
            assert_eq!(texts(client, "drop-head"), ["bb", "cc", "d"]);
        },
    );
}

fn fill_with_deadlines(client: &mut Client) {
    client.call(durable("dead"));
    client.call(durable_with("own", dying_into("dead", table! {})));
    let ttl = table! { "x-message-ttl" => i64::from(PENDING) };
    client.call(durable_with("shared", dying_into("dead", ttl)));
    client.confirmed(publish("", "own", "lasting").persistent().expiring(NEVER));
    client.confirmed(publish("", "own", "brief").persistent().expiring(PENDING));
    client.confirmed(publish("", "shared", "brief").persistent());
}

#[test]
fn a_message_still_expires_and_not_early() {
    across_downtime(0, fill_with_deadlines, |client, watch| {
        for _ in 0..2 {
            assert_eq!(client.await_message(get_no_ack("dead")).text(), "brief");
            watch.assert_at_least(PENDING);
        }
        assert_eq!(texts(client, "own"), ["lasting"]);
    });
}

#[test]
fn a_ttl_runs_on_while_the_broker_is_down() {
    across_downtime(PENDING + 50, fill_with_deadlines, |client, _| {
        assert_eq!(texts(client, "shared"), [""; 0]);
        assert_eq!(texts(client, "own"), ["lasting"]);
        client.await_ready("dead", 2);
    });
}

#[test]
fn a_dead_letter_keeps_its_history() {
    across_restart(
        |client| {
            client.call(durable("dead"));
            client.call(durable_with("second", dying_into("dead", table! {})));
            client.call(durable_with("first", dying_into("second", table! {})));
            client.confirmed(publish("", "first", "a").persistent());
            client.discard_next("first");
            client.await_ready("second", 1);
            client.confirmed(publish("", "second", "marker").persistent());
        },
        |client| {
            client.discard_next("second");
            let deaths = [died_in("second", "rejected"), died_in("first", "rejected")];
            assert_eq!(client.await_message(get_no_ack("dead")).deaths(), deaths);
        },
    );
}

#[test]
fn a_delivery_count_goes_on() {
    across_restart(
        |client| {
            client.call(durable("dead"));
            client.call(durable_with("q", dying_into("dead", table! { "x-delivery-limit" => 2 })));
            client.confirmed(publish("", "q", "a").persistent());
            client.hold("q", 1);
            client.send(requeue(1));
            client.hold("q", 1);
            settle(client, "q", requeue(2));
        },
        |client| {
            let got = client.fetch(get("q")).unwrap();
            assert_eq!(got.label(), "a*");
            assert_eq!(got.header("x-delivery-count"), Some(2_i64.field()));
            client.send(requeue(1));
            let letter = client.await_message(get_no_ack("dead"));
            assert_eq!(letter.deaths(), [died_in("q", "delivery_limit")]);
        },
    );
}

fn start_retry(client: &mut Client, delay: u32) {
    client.call(durable_with("q", retry("all", delay)));
    client.confirmed(publish("", "q", "a").persistent());
    client.hold("q", 1);
    settle(client, "q", requeue(1));
}

#[test]
fn a_retry_still_waits() {
    across_restart(
        |client| start_retry(client, NEVER),
        |client| {
            assert_eq!(texts(client, "q"), ["marker"]);
            assert_eq!(client.call(purge("q")).message_count, 1);
        },
    );
}

#[test]
fn a_retry_still_comes_and_not_early() {
    across_downtime(
        0,
        |client| start_retry(client, PENDING),
        |client, watch| {
            eventually(true, || client.drain("q").contains(&"a*".into()));
            watch.assert_at_least(PENDING);
        },
    );
}

#[test]
fn delayed_messages_still_fire_in_order_and_not_early() {
    for downtime in [0, PENDING + 100] {
        across_downtime(
            downtime,
            |client| {
                client.call(durable("q"));
                client.call(delayed_exchange("x", "direct"));
                client.call(bind("q", "x", "key"));
                assert!(client.acked(delayed("x", "distant", i64::from(NEVER)).persistent()));
                assert!(client.acked(delayed("x", "persistent", i64::from(PENDING)).persistent()));
                assert!(client.acked(delayed("x", "transient", i64::from(PENDING) + 50)));
            },
            |client, watch| {
                for body in ["persistent", "transient"] {
                    assert_eq!(client.await_message(get_no_ack("q")).text(), body);
                    watch.assert_at_least(PENDING);
                }
                assert_eq!(texts(client, "q"), [""; 0]);
            },
        );
    }
}

#[test]
fn a_queue_still_holds_the_keys_of_its_messages() {
    across_restart(
        |client| {
            client.call(durable_with("q", deduplicating(table! {})));
            send_keyed(client, ["", "q"], &["a1", "b1"]);
            client.hold("q", 1);
            settle(client, "q", ack(1));
        },
        |client| {
            send_keyed(client, ["", "q"], &["a2", "b2"]);
            assert_eq!(texts(client, "q"), ["b1", "marker", "a2"]);
            send_keyed(client, ["", "q"], &["b3"]);
            assert_eq!(texts(client, "q"), ["b3"]);
        },
    );
}

#[test]
fn a_window_still_holds_the_keys_of_messages_that_are_gone() {
    for (exchange, arguments) in
        [("x", table! {}), ("", deduplicating(table! { "x-cache-ttl" => 600_000 }))]
    {
        across_restart(
            |client| {
                client.call(durable_with("q", arguments.clone()));
                client.call(deduplicating_exchange("x", table! {}));
                client.call(bind("q", "x", ""));
                send_keyed(client, [exchange, "q"], &["a1", "b1"]);
                client.hold("q", 1);
                settle(client, "q", ack(1));
            },
            |client| {
                send_keyed(client, [exchange, "q"], &["a2", "b2", "c1"]);
                assert_eq!(texts(client, "q"), ["b1", "marker", "c1"]);
            },
        );
    }
}
