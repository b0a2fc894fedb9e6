//! A client that misbehaves costs its own connection and a bounded amount of memory.

use std::io::Write;
use std::time::Duration;

use crate::support::*;

/// Well above what buffers need, and well below what these tests send or announce.
const BUFFERS_MIB: u64 = 64;
/// Transient messages may fill a cache of this size before they go to disk.
const CACHE_MIB: u64 = 128;
const FLOOD_MIB: usize = 320;

/// A broker with a well-behaved client that was there first.
struct Scene {
    bystander: Client,
    server: Server,
    idle_mib: Option<u64>,
}

impl Scene {
    fn new() -> Self {
        let server = Server::start("");
        let mut bystander = server.connect();
        bystander.call(declare("bystander"));
        bystander.call(consume_no_ack("bystander", "tag"));
        Self { bystander, idle_mib: server.memory_mib(), server }
    }

    #[track_caller]
    fn assert_unharmed(&mut self, allowance_mib: u64) {
        self.bystander.fill("bystander", &["still here"]);
        assert_eq!(self.bystander.deliveries(1), ["still here"]);
        if let Some((idle, now)) = self.idle_mib.zip(self.server.memory_mib()) {
            assert!(now <= idle + allowance_mib, "memory grew from {idle} to {now} MiB");
        }
    }
}

/// A table with one entry that holds `depth` tables (`F`) or arrays (`A`) inside each other.
fn nested(kind: u8, depth: usize) -> Vec<u8> {
    let key: &[u8] = if kind == b'F' { b"\x01k" } else { b"" };
    let value = (0..depth)
        .fold(vec![b'V'], |inner, _| [&[kind][..], &sized(&[key, &inner].concat())].concat());
    sized(&[&b"\x01k"[..], &value].concat())
}

#[test]
fn a_bad_table_costs_only_its_connection() {
    let mut scene = Scene::new();
    let tables = [
        ("40 tables deep", nested(b'F', 40)),
        ("40 arrays deep", nested(b'A', 40)),
        ("as deep as a frame allows", nested(b'A', 25_000)),
        ("longer than its frame", u32::MAX.to_be_bytes().to_vec()),
        ("a string longer than its table", sized(b"\x01kS\xff\xff\xff\xf0")),
        ("an array longer than its table", sized(b"\x01kA\x7f\xff\xff\xff")),
        ("an unknown type", sized(b"\x01k?")),
        ("a key without a value", sized(b"\x01k")),
    ];
    for (name, table) in tables {
        let as_arguments = method_frame(1, DECLARE, &[&b"\0\0\x01q\0"[..], &table].concat());
        let header = header_frame(1, 0, &[&[0x20, 0][..], &table].concat());
        let as_headers = frames![publish("", "bystander", "").method, header];
        for frames in [as_arguments, as_headers] {
            println!("{name}");
            let mut client = scene.server.connect();
            client.offer(&frames);
            assert!(client.end().is_some_and(|close| close.code >= 500), "{name}");
        }
        let (mut client, _) = scene.server.login().greet();
        let rest = [&b"\x05PLAIN"[..], &sized(b"\0guest\0guest"), b"\x05en_US"].concat();
        client.offer(&method_frame(0, (10, 11), &[table, rest].concat()));
        assert!(client.end().is_none_or(|close| close.code >= 500), "{name}, before login");
        scene.assert_unharmed(BUFFERS_MIB);
    }
}

#[test]
fn damage_to_any_byte_costs_only_that_connection() {
    let mut scene = Scene::new();
    let session = frames![
        declare_with("q", table! { "a" => vec![1.field()] }),
        bind("q", "amq.topic", "#"),
        consume("q", "tag"),
        publish("amq.topic", "a.b", "body").headers(table! { "CC" => vec!["c".field()] }),
        nack(0, true, false),
    ];
    for (position, flip) in (0..session.len()).flat_map(|at| [(at, 0x01), (at, 0xFF)]) {
        let mut damaged = session.clone();
        damaged[position] ^= flip;
        let mut client = scene.server.connect();
        client.offer(&damaged);
        // The broker may be waiting for the rest of a frame that now looks longer.
        let _ = client.socket.get_ref().shutdown(std::net::Shutdown::Write);
        while client.frame().is_some() {}
    }
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn silent_and_oversized_handshakes_do_not_keep_others_out() {
    let mut scene = Scene::new();
    let login = scene.server.login();
    let _silent: Vec<_> = (0..100).map(|_| (login.dial(), login.greet())).collect();
    for size in [FRAME_MAX as u32, u32::MAX] {
        let (mut client, _) = login.greet();
        client.offer(&frame_start(METHOD, 0, size));
        assert!(client.end().is_none_or(|close| close.code == 501));
    }
    scene.server.connect().sync();
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn announcing_a_body_takes_no_memory() {
    let mut scene = Scene::new();
    let mut client = scene.server.connect();
    for channel in 2..500 {
        client.call_on(channel, OPEN);
        let start = publish("", "bystander", "").method.on(channel);
        client.send(frames![start, announce(channel, 16 << 20), frame(BODY, channel, b"x")]);
    }
    client.sync();
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn an_endless_body_is_not_collected() {
    let mut scene = Scene::new();
    let mut client = scene.server.connect();
    client.send(frames![publish("", "bystander", "").method, announce(1, 1 << 40)]);
    let mebibyte = frame(BODY, 1, &[0; 1 << 16]).repeat(16);
    for _ in 0..2 * BUFFERS_MIB {
        client.offer(&mebibyte);
    }
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn a_consumer_that_never_reads_leaves_the_backlog_to_the_queue() {
    let mut scene = Scene::new();
    let (mut deaf, mut publisher) = (scene.server.connect(), scene.server.connect());
    deaf.call(declare("flooded"));
    deaf.call(consume("flooded", "deaf"));
    let message = publish("", "flooded", vec![7; 1 << 18]);
    let count = 4 * FLOOD_MIB as u32;
    for sent in 1..=count {
        assert!(publisher.confirmed(message.clone()));
        if sent % 64 == 0 {
            scene.assert_unharmed(CACHE_MIB + BUFFERS_MIB);
        }
    }
    assert!(publisher.ready("flooded") > count / 2);
    drop(deaf);
    publisher.await_ready("flooded", count);
    assert!(publisher.fetch(get("flooded")).unwrap().body == message.body);
}

#[test]
fn a_client_that_never_reads_its_replies_is_held_back() {
    let mut scene = Scene::new();
    let client = scene.server.connect();
    let mut socket = client.socket.get_ref();
    // A write that stalls is the back-pressure at work, and ends the flood.
    socket.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let mebibyte = publish("", "nowhere", [0; 1 << 16]).mandatory().bytes().repeat(16);
    let sent = (0..FLOOD_MIB).take_while(|_| socket.write_all(&mebibyte).is_ok()).count();
    assert!(sent < FLOOD_MIB, "the broker kept reading");
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn chained_wildcards_do_not_stall_routing() {
    let mut scene = Scene::new();
    let mut client = scene.server.connect();
    client.call(declare("q"));
    client.call(bind("q", "amq.topic", &format!("{}b", "#.a.".repeat(60))));
    let key = "a.".repeat(127);
    assert!(!client.confirmed(publish("amq.topic", &format!("{key}c"), "")));
    assert!(client.confirmed(publish("amq.topic", &format!("{key}b"), "")));
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn a_reply_to_many_callers_is_held_once() {
    let mut scene = Scene::new();
    let mut client = scene.server.connect();
    let callers =
        (0..500).map(|index| format!("amq.rabbitmq.reply-to.{index:022}").as_str().field());
    let reply =
        publish("", "", vec![0; 1 << 20]).headers(table! { "CC" => Vec::from_iter(callers) });
    client.call(tx::Select {});
    client.send(reply);
    client.sync();
    scene.assert_unharmed(BUFFERS_MIB);
}

#[test]
fn a_transaction_that_outgrows_its_limit_closes_only_its_channel() {
    let mut scene = Scene::new();
    let mut client = scene.server.connect();
    client.call(tx::Select {});
    let message = publish("", "bystander", vec![0; 1 << 20]).bytes();
    (0..FLOOD_MIB).for_each(|_| assert!(client.offer(&message)));
    let text = "unfinished messages and uncommitted transactions exceed 268435456 bytes on this connection";
    assert_eq!(client.refusal(), refusal(406, text, (60, 40)));
    scene.assert_unharmed(FLOOD_MIB as u64);
}
