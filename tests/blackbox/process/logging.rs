//! The log's formats, and what it must never hold.

use std::fs;

use serde_json::Value;

use super::tunnel::Site;
use crate::connecting::amqplain;
use crate::support::*;

const FORGER: &str = "\0ann\n2000-01-01 ERROR forged\x1b[2J\"\0wrong";

#[test]
fn no_password_or_key_is_logged_at_any_level() {
    let mut site = Site::start(
        "log.console.level = debug\ndefault_pass = marker-1\nssl_options.password = marker-2",
    );
    for login in [site.login(None), site.server.login()] {
        login.clone().using("PLAIN", "\0guest\0marker-1").connect().close();
        login.clone().using("AMQPLAIN", amqplain("guest", "marker-1")).connect();
        for (mechanism, response) in [
            ("PLAIN", b"\0guest\0marker-3".to_vec()),
            ("PLAIN", b"guest:marker-4".to_vec()),
            ("AMQPLAIN", amqplain("guest", "marker-5")),
            ("AMQPLAIN", b"marker-6".to_vec()),
            ("UNKNOWN", b"marker-7".to_vec()),
        ] {
            login.clone().using(mechanism, response).authenticate().end();
        }
    }
    site.write(
        "server.key",
        "-----BEGIN PRIVATE KEY-----\nmarker-8\n\nmarker-9\n-----END PRIVATE KEY-----",
    );
    site.await_log("keeping the TLS files in use");
    site.server.stop();
    let log = site.server.process.log();
    assert!(log.contains("DEBUG") && !log.contains("marker"));
}

#[test]
fn a_name_cannot_forge_a_line() {
    let mut server = Server::start("");
    server.login().using("PLAIN", FORGER).authenticate().end();
    server.stop();
    let log = server.process.log();
    assert!(log.contains("forged") && !log.contains("\n2000") && !log.contains('\x1b'));
}

#[test]
fn a_file_has_its_own_level_and_format() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut server = Server::start(&format!(
        "log.console.level = error\nlog.file = {}\nlog.file.formatter = json",
        file.path().display()
    ));
    server.login().using("PLAIN", FORGER).authenticate().end();
    server.stop();
    assert_eq!(server.process.log(), "");
    let text = fs::read_to_string(file.path()).unwrap();
    let lines: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let recovered = lines.iter().find(|line| line["msg"] == "recovered").unwrap();
    assert_eq!((&recovered["level"], &recovered["queues"]), (&"info".into(), &0.into()));
    assert!(recovered["time"].as_str().unwrap().ends_with('Z'));
    assert!(text.contains("forged"));
}
