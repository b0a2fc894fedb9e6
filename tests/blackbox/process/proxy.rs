//! The PROXY protocol.

use std::io::Read;
use std::time::Duration;

use super::tunnel::{Site, is_served, tunnel};
use crate::support::*;

const ON: &str = "proxy_protocol = true";
const LOCAL: &[u8] = b"PROXY TCP4 127.0.0.1 127.0.0.1 4000 5672\r\n";
const REMOTE: &[u8] = b"PROXY TCP4 192.0.2.7 127.0.0.1 4000 5672\r\n";

/// From `source`, with `padding` bytes in an extension that means nothing.
fn version_2(source: [u8; 4], padding: u16) -> Vec<u8> {
    let addresses =
        [&source[..], &[127, 0, 0, 1], &4000_u16.to_be_bytes(), &5672_u16.to_be_bytes()].concat();
    let extension = [&[4][..], &padding.to_be_bytes(), &vec![0; padding.into()]].concat();
    let len = (addresses.len() + extension.len()) as u16;
    [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11"[..], &len.to_be_bytes(), &addresses, &extension].concat()
}

#[test]
fn guest_is_judged_by_the_address_that_the_proxy_reports() {
    let site = Site::start(ON);
    let logins = |header: &[u8]| {
        let tls = site.authority.client(None, rustls::ALL_VERSIONS);
        [tunnel(&site.server.address, header, None), tunnel(&site.address, header, Some(tls))]
    };
    for header in [LOCAL, &version_2([127, 0, 0, 1], 2000), b"PROXY UNKNOWN\r\n"] {
        logins(header).iter().for_each(|login| login.connect().close());
    }
    for header in
        [REMOTE, &version_2([192, 0, 2, 7], 0), b"PROXY TCP6 2001:db8::7 ::1 4000 5672\r\n"]
    {
        for login in logins(header) {
            assert_eq!(login.authenticate().refusal(), login_refusal("PLAIN"));
        }
    }
    site.await_log("192.0.2.7:4000");
}

#[test]
fn a_header_may_arrive_in_pieces_or_with_what_follows_it() {
    let server = Server::start(ON);
    for header in [LOCAL, &version_2([127, 0, 0, 1], 0)] {
        let bytes = [header, PROTOCOL_HEADER].concat();
        for piece in [1, bytes.len()] {
            let mut client = server.login().dial();
            bytes.chunks(piece).for_each(|piece| client.send(piece.to_vec()));
            client.expect::<connection::Start>();
        }
    }
}

#[test]
fn a_missing_malformed_or_oversized_header_is_refused_at_once() {
    let server = Server::start(&format!("{ON}\nssl_handshake_timeout = 600000"));
    let endless = [b"PROXY TCP4 ", &[b'1'; 200][..]].concat();
    for header in
        [b"", &b"PROXY TCP4 nowhere ::1 1 2\r\n"[..], &endless, &version_2([127, 0, 0, 1], 5000)]
    {
        assert!(!is_served(&tunnel(&server.address, header, None)));
    }
    eventually(true, || server.process.log().contains("header is longer than 4096 bytes"));
}

#[test]
fn a_stalled_header_times_out() {
    let server = Server::start(&format!("{ON}\nssl_handshake_timeout = 100"));
    let mut client = server.login().dial();
    client.send(LOCAL[..20].to_vec());
    client.socket.get_ref().set_read_timeout(Some(Duration::from_secs(4))).unwrap();
    assert_eq!(client.end(), None);
}

#[test]
fn a_header_is_refused_unless_the_option_is_on() {
    let site = Site::start("");
    for header in [LOCAL, &version_2([127, 0, 0, 1], 0)] {
        let mut client = site.server.login().dial();
        client.send([header, PROTOCOL_HEADER].concat());
        let mut answer = Vec::new();
        client.socket.read_to_end(&mut answer).unwrap();
        assert!(answer.starts_with(b"AMQP") && answer.len() == 8, "{answer:?}");
        let tls = site.authority.client(None, rustls::ALL_VERSIONS);
        assert!(!is_served(&tunnel(&site.address, header, Some(tls))));
    }
}
