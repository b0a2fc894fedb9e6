//! AMQP over TLS.

use std::io::Write;
use std::process::Command;
use std::time::Duration;

use rcgen::date_time_ymd;
use rustls::version::TLS12;

use super::tunnel::{Authority, Identity, Site, is_served, tunnel};
use crate::support::*;

const VERIFY: &str = "ssl_options.verify = verify_peer";

#[test]
fn messages_of_any_size_cross_both_versions() {
    let site = Site::start("");
    let mut publisher = site.login(None).connect();
    let mut consumer =
        tunnel(&site.address, b"", Some(site.authority.client(None, &[&TLS12]))).connect();
    publisher.call(declare("q"));
    consumer.call(consume_no_ack("q", "c"));
    // The largest overflow the sockets' buffers, and so many turns move both to other event loops.
    for len in (0..200).chain([16_384, 16_385, 300_000, 12 << 20]) {
        let body: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        assert!(publisher.confirmed(publish("", "q", &body)));
        assert!(consumer.pushed().body == body, "{len} bytes");
    }
    publisher.close();
    consumer.close();
}

#[test]
fn bench_checks_every_message_over_tls_and_trusts_only_its_authority() {
    let site = Site::start("");
    let bench = |options: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_leveret"));
        command.args(["bench", &format!("amqps://{}", site.address), "--json", "--quiet"]);
        command.args(options.split(' ')).arg("--ca-file").arg(site.path("ca.pem"));
        let output = command.output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    let printed =
        bench("--count 3000 --size 4KiB --queues 4 --publishers 4 --confirm 100 --ack 10");
    assert!(printed.contains("\"delivered\": 3000,"), "{printed}");
    site.write("ca.pem", &Authority::new("stranger").pem);
    assert!(bench("--count 1").contains("UnknownIssuer"));
}

#[test]
fn a_client_needs_a_current_certificate_from_the_authority() {
    let site = Site::start(VERIFY);
    assert!(is_served(&site.login(Some(&site.authority.issue("ann")))));
    let expired =
        site.authority.issue_with("ann", |params| params.not_after = date_time_ymd(2001, 1, 1));
    let [stranger, impostor] = ["stranger", "root"].map(|name| Authority::new(name).issue("ann"));
    for identity in [None, Some(&expired), Some(&stranger), Some(&impostor)] {
        assert!(!is_served(&site.login(identity)));
    }
    site.await_log("the TLS handshake failed: peer sent no certificates");
}

#[test]
fn an_optional_certificate_is_still_verified() {
    let site = Site::start(&format!("{VERIFY}\nssl_options.fail_if_no_peer_cert = false"));
    assert!(is_served(&site.login(None)));
    assert!(!is_served(&site.login(Some(&Authority::new("stranger").issue("ann")))));
}

#[test]
fn depth_limits_the_intermediate_certificates() {
    let site = Site::start(&format!("{VERIFY}\nssl_options.depth = 1"));
    let first = site.authority.subordinate("first");
    assert!(is_served(&site.login(Some(&first.issue("ann")))));
    assert!(!is_served(&site.login(Some(&first.subordinate("second").issue("ann")))));
}

#[test]
fn only_the_configured_versions_and_ciphers_are_spoken() {
    for (config, speaks_tls_12) in [
        ("ssl_options.versions.1 = tlsv1.3", false),
        ("ssl_options.ciphers.1 = TLS_CHACHA20_POLY1305_SHA256", false),
        ("ssl_options.ciphers.1 = ECDHE-ECDSA-AES128-GCM-SHA256", true),
    ] {
        let site = Site::start(config);
        assert!(is_served(&site.login(None)), "{config}");
        let old = tunnel(&site.address, b"", Some(site.authority.client(None, &[&TLS12])));
        assert_eq!(is_served(&old), speaks_tls_12, "{config}");
    }
}

#[test]
fn external_logs_in_the_user_that_the_certificate_names() {
    for (user, login_from) in [
        ("CN=ann,O=Tests", "distinguished_name"),
        ("ann", "common_name"),
        ("ann.test", "subject_alternative_name"),
    ] {
        let site = Site::start(&format!(
            "{VERIFY}\nssl_options.fail_if_no_peer_cert = false\nauth_mechanisms.1 = EXTERNAL
             ssl_cert_login_from = {login_from}\ndefault_user = {user}"
        ));
        let login = |name| site.login(Some(&site.authority.issue(name))).using("EXTERNAL", user);
        let mut client = login("ann").connect();
        assert!(client.acked(publish("", "", "").with(|p| p.with_user_id(user.into()))));
        assert_eq!(login("bob").authenticate().refusal(), login_refusal("EXTERNAL"));
        for unproven in [site.login(None), site.server.login()] {
            let client = unproven.using("EXTERNAL", user).authenticate();
            assert!(client.end().is_none_or(|close| close.code >= 403));
        }
    }
}

#[test]
fn external_trusts_no_certificate_unless_peers_are_verified() {
    let site = Site::start("auth_mechanisms.1 = EXTERNAL\nssl_cert_login_from = common_name");
    let login = site.login(Some(&site.authority.issue("guest"))).using("EXTERNAL", "");
    assert!(login.authenticate().end().is_none_or(|close| close.code >= 403));
}

#[test]
fn new_files_apply_without_a_restart_once_they_fit_together() {
    let site = Site::start(VERIFY);
    let old = site.login(Some(&site.authority.issue("ann")));
    let mut connected = old.connect();
    let authority = Authority::new("new");
    // The server's chain is completed from the file of authorities.
    let subordinate = authority.subordinate("subordinate");
    let Identity { chain, key } = subordinate.issue("server");
    let own = chain.strip_suffix(&subordinate.pem).unwrap();

    site.write("server.pem", &own[..100]);
    site.await_log("server.pem is cut short");
    site.write("server.pem", &format!("\u{feff}{}", own.replace('\n', "\r\n")));
    site.await_log("server.key is not the key of");
    assert!(is_served(&old));

    site.write("ca.pem", &(subordinate.pem + &authority.pem));
    site.write("server.key", &key);
    let client = |identity| authority.client(Some(&identity), rustls::ALL_VERSIONS);
    let new = tunnel(&site.address, b"", Some(client(authority.issue("ann"))));
    site.await_log("reloaded the TLS files");
    assert!(is_served(&new));
    assert!(!is_served(&tunnel(&site.address, b"", Some(client(site.authority.issue("ann"))))));
    connected.sync();
    assert_eq!(site.server.process.log().matches("is cut short").count(), 1);
}

#[test]
fn bad_files_stop_the_start_and_are_named() {
    let site = Site::start("");
    site.write("other.key", &site.authority.issue("other").key);
    let path = |name| site.path(name).display().to_string();
    for (certfile, keyfile, cause) in [
        ("server.pem", "missing.key", "cannot read"),
        ("server.pem", "other.key", "other.key is not the key of"),
        ("server.pem", "ca.pem", "ca.pem holds no private key"),
        ("server.key", "server.key", "server.key holds no certificate"),
    ] {
        let config = format!(
            "{ANY_PORT}\nlisteners.ssl.1 = 127.0.0.1:0\nssl_options.certfile = {}\nssl_options.keyfile = {}",
            path(certfile),
            path(keyfile)
        );
        let mut process = Process::spawn(&config, &site.path("data"));
        assert_eq!(process.wait().code(), Some(1));
        assert!(process.log().contains(cause), "{cause}");
    }
}

#[test]
fn a_bad_handshake_ends_at_once_and_a_stalled_one_delays_nobody() {
    let site = Site::start("ssl_handshake_timeout = 600000");
    let raw = Login::guest(&site.address);
    let mut stalled = raw.dial();
    stalled.send(b"\x16\x03\x01\x40\x00\x01".to_vec());
    let huge_record = b"\x16\x03\x01\xff\xff";
    let huge_hello = b"\x16\x03\x01\x00\x04\x01\xff\xff\xff";
    for start in [PROTOCOL_HEADER, huge_record, huge_hello] {
        let mut client = raw.dial();
        client.socket.get_mut().write_all(start).unwrap();
        // At most an alert.
        assert!(std::io::copy(&mut client.socket, &mut std::io::sink()).unwrap() <= 7);
    }
    assert!(is_served(&site.login(None)));
}

#[test]
fn a_stalled_handshake_times_out() {
    let site = Site::start("ssl_handshake_timeout = 100");
    let client = Login::guest(&site.address).dial();
    // Under the default of five seconds, which must not be what ends it.
    client.socket.get_ref().set_read_timeout(Some(Duration::from_secs(4))).unwrap();
    assert_eq!(client.end(), None);
    site.await_log("its handshake timed out");
}
