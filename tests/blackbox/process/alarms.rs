//! Memory and disk alarms.

use crate::support::*;

#[test]
fn an_alarm_blocks_publishers_and_lets_consumers_drain() {
    let alarms = [
        ("vm_memory_high_watermark.absolute = 1", "low on memory"),
        ("disk_free_limit.absolute = 1000000GB", "low on disk"),
    ];
    for (config, reason) in alarms {
        let mut server = Server::start("");
        let mut client = server.connect();
        client.call(durable("backlog"));
        client.call(durable("blocked"));
        for body in ["a", "b", "c"] {
            client.confirmed(publish("", "backlog", body).persistent());
        }
        client.close();
        server.stop();
        server.start_again(config);

        let mut publisher = server.connect();
        publisher.call(CONFIRM);
        // The broker may take a moment to notice.
        let mut accepted = 0;
        eventually(Some(reason.to_owned()), || {
            publisher.send(publish("", "blocked", "m").persistent());
            let reply = publisher.reply();
            accepted += u32::from(reply.is::<basic::Ack>());
            connection::Blocked::from_class(&reply.method).map(|blocked| blocked.reason.to_string())
        });
        publisher.send(publish("", "blocked", "m").persistent());
        let mut unaware = Login { capabilities: table! {}, ..server.login() }.connect();
        unaware.send(publish("", "blocked", "m").persistent());

        // This client never publishes, so a `connection.blocked` would fail one of its calls.
        let mut consumer = server.connect();
        consumer.call(qos(1));
        consumer.call(consume("backlog", "tag"));
        for (tag, body) in (1..).zip(["a", "b", "c"]) {
            assert_eq!(consumer.pushed().text(), body, "{reason}");
            consumer.send(ack(tag));
        }
        assert_eq!(consumer.ready("blocked"), accepted, "{reason}");
        consumer.close();

        server.stop();
        for mut client in [publisher, unaware] {
            let last = client.receive();
            assert!(last.as_ref().is_none_or(Incoming::is::<connection::Close>), "{last:?}");
        }
        server.start_again("");
        assert_eq!(server.connect().ready("backlog"), 0, "{reason}");
    }
}
