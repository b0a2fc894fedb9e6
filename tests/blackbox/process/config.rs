//! Settings in `rabbitmq.conf`.

use crate::ack_timeout::timed_out;
use crate::connecting::amqplain;
use crate::support::*;

#[test]
fn the_default_user_and_vhost_replace_guest_and_the_root() {
    let mut server =
        Server::start("default_user = alice\ndefault_pass = s3cret-marker\ndefault_vhost = shop");
    assert_eq!(server.login().authenticate().refusal(), login_refusal("PLAIN"));
    let alice = server.login().using("PLAIN", "\0alice\0s3cret-marker");
    assert_eq!(alice.open().refusal(), refusal(530, "vhost / not found", CONNECTION_OPEN));

    let mut client = Login { vhost: "shop", ..alice }.connect();
    let missing = refusal(404, "no queue 'q' in vhost 'shop'", DECLARE);
    assert_eq!(client.try_call(passive("q")), Err(missing));
    client.send(publish("amq.direct", "", "").with(|p| p.with_user_id("guest".into())));
    let text = "user_id property set to 'guest' but authenticated user was 'alice'";
    assert_eq!(client.refusal(), refusal(406, text, PUBLISH));
    client.close();
    server.stop();
    assert!(!server.process.log().contains("s3cret-marker"), "the password was logged");
}

#[test]
fn max_message_size_limits_the_body() {
    let server = Server::start("max_message_size = 1000");
    let mut client = server.connect();
    client.call(declare("q"));
    assert!(client.confirmed(publish("", "q", [0; 1000])));
    client.send(publish("", "q", [0; 1001]));
    let text = "message size 1001 is larger than configured max size 1000";
    assert_eq!(client.refusal(), refusal(406, text, PUBLISH));
    client.reopen();
    assert_eq!(client.ready("q"), 1);
}

#[test]
fn the_configured_limits_are_offered_and_enforced() {
    let server = Server::start("channel_max = 2\nframe_max = 16384\nheartbeat = 7");
    let offer: connection::Tune = server.login().authenticate().expect();
    assert_eq!(offer, connection::Tune { channel_max: 2, frame_max: 16384, heartbeat: 7 });

    let mut client = server.connect();
    client.call_on(2, OPEN);
    client.send(OPEN.on(3));
    assert_eq!(client.refusal().code, 530);
    let mut client = server.connect();
    client.send(frame_start(BODY, 1, 16385));
    assert_eq!(client.refusal().code, 501);
}

#[test]
fn handshake_timeout_ends_only_unfinished_handshakes() {
    let server = Server::start("handshake_timeout = 1000");
    let (mut finished, login) = (server.connect(), server.login());
    let mut half_a_header = login.dial();
    half_a_header.send(b"AMQP".to_vec());
    for client in [login.dial(), half_a_header, login.greet().0, login.negotiate()] {
        // Under the default of ten seconds, which must not be what ends them.
        let patience = std::time::Duration::from_secs(8);
        client.socket.get_ref().set_read_timeout(Some(patience)).unwrap();
        assert_eq!(client.end(), None);
    }
    finished.sync();
}

#[test]
fn consumer_timeout_applies_to_queues_without_their_own() {
    let server = Server::start("consumer_timeout = 500");
    let (mut patient, mut client) = (server.connect(), server.connect());
    patient.call(declare_with("slow", table! { "x-consumer-timeout" => 600_000 }));
    patient.fill("slow", &["a"]);
    patient.hold("slow", 1);
    client.call(declare("q"));
    client.fill("q", &["a"]);
    let watch = Stopwatch::start();
    client.hold("q", 1);
    assert_eq!(client.refusal(), timed_out(500));
    watch.assert_at_least(500);
    client.reopen();
    client.await_drained("q", &["a*"]);
    patient.sync();
}

#[test]
fn only_the_configured_mechanisms_are_offered_and_accepted() {
    let server = Server::start("auth_mechanisms.1 = AMQPLAIN");
    assert_eq!(server.login().greet().1.mechanisms.to_string(), "AMQPLAIN");
    server.login().using("AMQPLAIN", amqplain("guest", "guest")).connect();
    for login in [server.login(), server.login().using("ANONYMOUS", "")] {
        assert!(login.authenticate().end().is_none_or(|close| close.code >= 403));
    }
}

#[test]
fn consumer_max_per_channel_limits_each_channel() {
    let server = Server::start("consumer_max_per_channel = 2");
    let mut client = server.connect();
    client.call(declare("q"));
    client.call_on(2, OPEN);
    client.call_on(2, consume("q", "elsewhere"));
    client.call(consume("q", "a"));
    client.call(consume("q", "b"));
    client.call(cancel("a"));
    client.call(consume("q", "c"));
    let full = refusal(530, "reached maximum (2) of consumers per channel", CONSUME);
    assert_eq!(client.try_call(consume("q", "d")), Err(full));
}

#[test]
fn connection_max_refuses_the_next_connection_until_one_leaves() {
    let server = Server::start("connection_max = 2");
    let (_first, second) = (server.connect(), server.connect());
    let text = "connection refused: node connection limit (2) is reached";
    assert_eq!(server.login().open().end(), Some(refusal(530, text, CONNECTION_OPEN)));
    second.close();
    eventually(true, || server.login().open().reply().is::<connection::OpenOk>());
}
