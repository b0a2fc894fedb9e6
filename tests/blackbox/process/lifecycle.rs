//! Starting and stopping.

use std::net::TcpListener;
use std::path::Path;

use tempfile::TempDir;

use crate::support::*;

/// Checks that the broker does not start, and returns its log.
#[track_caller]
fn failed_start(config: &str, data_dir: &Path) -> String {
    let mut process = Process::spawn(config, data_dir);
    assert_eq!(process.banner(), None, "the broker started with {config}");
    assert_eq!(process.wait().code(), Some(1));
    process.log()
}

#[test]
fn the_broker_says_where_it_listens_and_keeps_its_data() {
    let server = Server::start("");
    let [amqp, api, metrics, data] = &server.banner[..] else { panic!("{:?}", server.banner) };
    assert_eq!(*amqp, format!("AMQP 0-9-1 listening on {}", server.address));
    assert!(api.starts_with("HTTP API listening on 127.0.0.1:"), "{api}");
    assert!(metrics.starts_with("Prometheus listening on 127.0.0.1:"), "{metrics}");
    assert_eq!(*data, format!("Data in {}", server.data_dir().display()));
    assert!(server.data_dir().is_dir());

    let (_, start) = server.login().greet();
    let properties = start.server_properties.inner();
    assert_eq!(properties["product"], "Leveret".field());
    assert_eq!(properties["leveret_version"], env!("CARGO_PKG_VERSION").field());
}

#[test]
fn a_signal_closes_the_clients_and_ends_the_broker_cleanly() {
    let expected =
        refusal(320, "broker forced connection closure with reason 'shutdown'", NO_METHOD);
    for signal in ["TERM", "INT"] {
        let mut server = Server::start("");
        let client = server.connect();
        // Neither of these will answer, and the broker must not wait for ever.
        let _mute = (server.connect(), server.login().greet());
        server.signal(signal);
        assert_eq!(client.end().as_ref(), Some(&expected), "{signal}");
        assert_eq!(server.process.wait().code(), Some(0), "{signal}");
    }
}

#[test]
fn a_second_broker_is_kept_out_of_the_data_directory() {
    let mut server = Server::start("");
    let mut client = server.connect();
    client.call(durable("q"));
    client.confirmed(publish("", "q", "before").persistent());
    let log = failed_start(ANY_PORT, &server.data_dir());
    assert!(log.contains(server.data_dir().to_str().unwrap()), "{log}");

    client.confirmed(publish("", "q", "after").persistent());
    server.kill();
    server.start_again("");
    assert_eq!(server.connect().ready("q"), 2);
}

#[test]
fn a_taken_port_stops_the_start() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap().to_string();
    let log = failed_start(&format!("listeners.tcp.1 = {address}"), TempDir::new().unwrap().path());
    assert!(log.contains(&address), "{log}");
}

#[test]
fn a_bad_setting_stops_the_start_and_is_named() {
    for (key, value) in [("max_message_size", "large"), ("channel_max", "-1"), ("heartbeat", "x")] {
        let config = format!("{ANY_PORT}\n{key} = {value}\n");
        let log = failed_start(&config, TempDir::new().unwrap().path());
        assert!(log.contains(key), "{log}");
    }
}
