//! The handshake, heartbeats and the end of a connection.

use std::io::Read;
use std::thread;

use crate::support::*;

pub fn amqplain(user: &str, password: &str) -> Vec<u8> {
    let (user, password) = (sized(user.as_bytes()), sized(password.as_bytes()));
    [&b"\x05LOGINS"[..], &user, b"\x08PASSWORDS", &password].concat()
}

#[test]
fn the_broker_introduces_itself_as_clients_expect() {
    let broker = Broker::start();
    let (_, start) = broker.login().greet();
    assert_eq!((start.version_major, start.version_minor), (0, 9));
    assert_eq!(start.locales.to_string(), "en_US");
    let mechanisms = start.mechanisms.to_string();
    let mut mechanisms: Vec<_> = mechanisms.split(' ').collect();
    mechanisms.sort_unstable();
    assert_eq!(mechanisms, ["AMQPLAIN", "ANONYMOUS", "PLAIN"]);

    let properties = start.server_properties.inner();
    assert_eq!(properties["version"], "4.2.5".field());
    for key in ["product", "cluster_name", "platform", "copyright", "information"] {
        assert!(matches!(properties.get(key), Some(AMQPValue::LongString(_))), "{key}");
    }
    let capabilities = table! {
        "authentication_failure_close" => true,
        "basic.nack" => true,
        "connection.blocked" => true,
        "consumer_cancel_notify" => true,
        "consumer_priorities" => true,
        "direct_reply_to" => true,
        "exchange_exchange_bindings" => true,
        "per_consumer_qos" => true,
        "publisher_confirms" => true,
    };
    assert_eq!(properties["capabilities"], capabilities.field());
}

#[test]
fn the_default_limits_are_offered() {
    let broker = Broker::start();
    let offer: connection::Tune = broker.login().authenticate().expect();
    assert_eq!(offer, connection::Tune { channel_max: 2047, frame_max: 131_072, heartbeat: 60 });
}

#[test]
fn each_mechanism_logs_guest_in() {
    let broker = Broker::start();
    let logins = [
        broker.login(),
        broker.login().using("AMQPLAIN", amqplain("guest", "guest")),
        broker.login().using("ANONYMOUS", ""),
    ];
    for login in logins {
        let as_guest = publish("", &broker.name(), "").with(|p| p.with_user_id("guest".into()));
        assert!(!login.connect().confirmed(as_guest), "{}", login.mechanism);
    }
}

#[test]
fn wrong_credentials_are_refused() {
    let broker = Broker::start();
    let cases = [
        ("PLAIN", b"\0guest\0wrong".to_vec()),
        ("PLAIN", b"\0guest\0guest2".to_vec()),
        ("PLAIN", b"\0nobody\0guest".to_vec()),
        ("AMQPLAIN", amqplain("guest", "wrong")),
    ];
    for (mechanism, response) in cases {
        let mut client = broker.login().using(mechanism, response).authenticate();
        assert_eq!(client.refusal(), login_refusal(mechanism));
    }
}

#[test]
fn a_missing_vhost_is_refused() {
    let broker = Broker::start();
    for vhost in ["missing", ""] {
        let expected = refusal(530, format!("vhost {vhost} not found"), CONNECTION_OPEN);
        assert_eq!(Login { vhost, ..broker.login() }.open().end(), Some(expected));
    }
}

#[test]
fn a_failed_handshake_ends_the_connection() {
    let broker = Broker::start();
    let login = || broker.login();
    let instead_of_start_ok = |frames: Vec<u8>| {
        let (mut client, _) = login().greet();
        client.offer(&frames);
        client
    };
    let unaware = Login { capabilities: table! {}, ..login().using("PLAIN", "\0guest\0wrong") };
    #[rustfmt::skip]
    let cases = [
        ("unknown mechanism",      login().using("OTHER", "").authenticate()),
        ("mechanism not offered",  login().using("EXTERNAL", "").authenticate()),
        ("malformed PLAIN",        login().using("PLAIN", "guest").authenticate()),
        ("AMQPLAIN, no password",  login().using("AMQPLAIN", b"\x05LOGINS\0\0\0\x05guest").authenticate()),
        ("large frame",            login().using("ANONYMOUS", [b'x'; 9000]).authenticate()),
        ("open before login",      instead_of_start_ok(frames![connection::Open { virtual_host: "/".into() }])),
        ("channel before login",   instead_of_start_ok(frames![OPEN])),
        ("channel_max over offer", login().tuned(2048, 131_072, 0).open()),
        ("frame_max over offer",   login().tuned(2047, 131_073, 0).open()),
        ("frame_max unlimited",    login().tuned(2047, 0, 0).open()),
        ("frame_max too small",    login().tuned(2047, 4095, 0).open()),
    ];
    assert_eq!(unaware.authenticate().end(), None, "this client cannot take a close at login");
    for (name, client) in cases {
        println!("{name}");
        // RabbitMQ gives no reason; Leveret may.
        assert!(client.end().is_none_or(|close| close.code >= 403));
    }
}

#[test]
fn limits_that_older_clients_choose_are_accepted() {
    let broker = Broker::start();
    let logins = [broker.login().tuned(2047, 4096, 0), broker.login().tuned(0, 131_072, 0)];
    for mut client in logins.map(|login| login.open()) {
        // RabbitMQ hangs up on both.
        let opened = client.receive().is_some_and(|reply| reply.is::<connection::OpenOk>());
        assert_eq!(opened, broker.is_leveret());
    }
}

#[test]
fn a_channel_cannot_open_before_its_connection() {
    let broker = Broker::start();
    let mut client = broker.login().negotiate();
    client.send(OPEN);
    let close = client.refusal();
    assert!(close.matches(&refusal(505, ANY, NO_METHOD)), "{close:?}");
}

#[test]
fn another_protocol_is_told_which_one_to_speak() {
    let broker = Broker::start();
    // RabbitMQ proposes AMQP 1.0, which Leveret does not speak yet.
    let proposal = if broker.is_leveret() { PROTOCOL_HEADER } else { b"AMQP\x03\x01\0\0" };
    let cases = [
        (b"AMQP\0\0\x09\x00", PROTOCOL_HEADER),
        (b"AMQP\0\0\x09\x02", PROTOCOL_HEADER),
        (b"AMQP\x01\x01\x08\0", proposal),
        (b"GET / HT", proposal),
    ];
    for (header, expected) in cases {
        let mut client = broker.login().dial();
        client.send(header.to_vec());
        let mut answer = [0; 8];
        client.socket.read_exact(&mut answer).unwrap();
        assert_eq!(answer, expected, "{}", header.escape_ascii());
        assert_eq!(client.end(), None);
    }
}

#[test]
fn the_header_of_amqp_0_9_is_accepted() {
    let broker = Broker::start();
    let mut client = broker.login().dial();
    client.send(b"AMQP\x01\x01\0\x09".to_vec());
    assert_eq!(client.expect::<connection::Start>().version_minor, 9);
}

#[test]
fn heartbeats_keep_a_connection_and_silence_ends_it() {
    let broker = Broker::start();
    let login = broker.login().tuned(2047, 131_072, 1);
    let heartbeat = (HEARTBEAT, 0, Vec::new());
    let mut without = broker.connect();
    // The older of the two, so that it would be the first to go if heartbeats did not count.
    let mut lively = login.connect();
    let mut silent = login.connect();
    thread::scope(|scope| {
        let listener = scope.spawn(|| std::iter::from_fn(|| silent.frame()).take(30).collect());
        while !listener.is_finished() {
            assert_eq!(lively.frame().as_ref(), Some(&heartbeat));
            lively.send(frame(HEARTBEAT, 0, &[]));
        }
        let heard: Vec<_> = listener.join().unwrap();
        assert!((2..30).contains(&heard.len()), "{} heartbeats before the end", heard.len());
        assert!(heard.iter().all(|frame| *frame == heartbeat), "{heard:?}");
    });
    lively.sync();
    without.send(qos(0));
    assert_eq!(without.frame().unwrap().0, METHOD, "heartbeats were switched off");
}

#[test]
fn a_secret_can_be_updated() {
    let broker = Broker::start();
    let mut client = broker.connect();
    client.call(connection::UpdateSecret { new_secret: "guest".into(), reason: "renewal".into() });
    client.assert_idle();
}

#[test]
fn work_sent_before_a_close_is_done() {
    let broker = Broker::start();
    let (mut client, queue) = (broker.connect(), broker.name());
    client.send(frames![declare(&queue), publish("", &queue, "last words"), close_connection()]);
    client.expect::<queue::DeclareOk>();
    client.expect::<connection::CloseOk>();
    assert_eq!(broker.connect().drain(&queue), ["last words"]);
}

#[test]
fn a_closing_connection_ignores_all_but_the_answer() {
    let broker = Broker::start();
    let (mut client, queue) = (broker.connect(), broker.name());
    assert_eq!(client.try_call(channel::Flow { active: false }).unwrap_err().code, 540);
    client.send(frames![OPEN.on(2), declare(&queue).on(2), connection::CloseOk {}]);
    assert_eq!(client.end(), None);
    assert!(!broker.connect().has_queue(&queue));
}

#[test]
fn crossing_connection_closes_are_both_answered() {
    let broker = Broker::start();
    let mut client = broker.connect();
    assert_eq!(client.try_call(channel::Flow { active: false }).unwrap_err().code, 540);
    client.close();
}
