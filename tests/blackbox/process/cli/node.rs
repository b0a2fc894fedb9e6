//! Finding, checking, starting and stopping a node.

use std::fs;
use std::io::{Read, Write};

use super::*;
use crate::process::tunnel::{Authority, Identity};

#[test]
fn status_and_health_checks() {
    let (server, shell) = start("");
    let port = server.address.rsplit(':').next().unwrap();
    shell.with("PORT", port).check(r#"
        $ ls -l $LEVERET_DATA_DIR/control.sock
        srw-------…
        $ rabbitmqctl -q -n rabbit status --formatter json
        {…"rabbitmq_version":"4.2.5"…"virtual_host_count":1…}
        $ rabbitmqctl status
        Status of node …
        RabbitMQ version: 4.2.5…
        Interface: 127.0.0.1, port: …, protocol: amqp, purpose: AMQP 0-9-1…
        $ rabbitmqctl -q set_cluster_name shop && rabbitmqctl cluster_status
        …Cluster name: shop…Running Nodes…
        $ rabbitmqctl -q enable_feature_flag all && rabbitmqctl -q enable_feature_flag nope
        Error:…[64]
        $ for check in ping check_running check_alarms check_local_alarms check_virtual_hosts check_port_connectivity check_certificate_expiration "check_port_listener $PORT" 'check_protocol_listener amqp'; do rabbitmq-diagnostics $check > /dev/null || echo $check; done
        $ rabbitmq-diagnostics -q check_port_listener 1
        Error:…[69]
        $ rabbitmq-diagnostics -q check_protocol_listener amqps
        Error:…[69]
        $ rabbitmqctl -q set_log_level warning && rabbitmqctl -q set_log_level loud
        Error:…[69]
        $ rabbitmqctl -q -n other add_vhost v
        Error:
        this node is …, not other.…[69]
        $ rabbitmqctl eval 'ok.'
        Error:
        Leveret does not have the command 'eval'. See 'rabbitmqctl help'.
        [64]
        $ rabbitmqctl list_users -p /
        error: unexpected argument '-p'…[64]
    "#);
}

#[test]
fn limits_that_are_set_raise_and_clear_alarms() {
    let (_server, shell) = start("");
    let memory = "set_vm_memory_high_watermark";
    for (command, tight, loose, alarm) in [
        (memory, "0", "absolute 1TB", "Memory alarm"),
        (memory, "absolute 1KiB", "0.9", "Memory alarm"),
        ("set_disk_free_limit", "900TB", "mem_relative 0.000001", "Free disk space alarm"),
    ] {
        shell.check(&format!("$ rabbitmqctl -q {command} {tight}"));
        let check = || shell.run("rabbitmq-diagnostics -q check_local_alarms");
        eventually(true, || fits(&format!("Error:\n{alarm} on node …[69]"), &check()));
        shell.check(&format!("$ rabbitmqctl -q {command} {loose}"));
        eventually(true, || check().ends_with("no local alarms"));
    }
}

#[test]
fn a_closed_pipe_ends_a_command_quietly_but_only_after_its_work() {
    let (_server, shell) = start("");
    for script in ["rabbitmqctl add_vhost v", "rabbitmqctl list_vhosts", "leveret completions zsh"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = shell.command(script).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{script}");
    }
    assert_eq!(shell.run("rabbitmqctl -s list_vhosts"), "/\nv");
}

#[test]
fn a_url_reaches_a_node_with_a_login_that_is_never_shown() {
    let (_server, shell) = start("");
    let address = shell.listener("http").unwrap();
    shell.with("HOST", address).check(r#"
        $ rabbitmqctl -q add_user ann s@cret && rabbitmqctl -q set_user_tags ann administrator
        $ rabbitmqctl -s list_vhosts --url http://ann:s%40cret@$HOST
        /
        $ LEVERET_URL=http://$HOST LEVERET_USER=ann LEVERET_PASSWORD=s@cret rabbitmqctl -s list_vhosts
        /
        $ rabbitmqctl -q list_vhosts --url http://ann:secret@$HOST
        Error:
        access refused…[77]
        $ for url in http://ann:secret@$HOST http://ann:1/secret@$HOST ann:secret@$HOST; do rabbitmqctl list_users --url $url; rabbitmqctl list_users $url; rabbitmqctl $url; done 2>&1 | grep -c secret
        0
        [1]
        $ rabbitmqctl stop --url http://$HOST
        Error:…without --url
        [64]
    "#);
}

/// The settings of a TLS listener in `section`, its files and who signed its certificate.
fn secured(section: &str) -> (String, TempDir, Authority) {
    let (files, authority) = (TempDir::new().unwrap(), Authority::new("root"));
    let Identity { chain, key } = authority.issue("server");
    let mut config = format!("{section}.ssl.ip = 127.0.0.1\n{section}.ssl.port = 0\n");
    for (option, text) in [("certfile", chain), ("keyfile", key)] {
        fs::write(files.path().join(option), text).unwrap();
        config += &format!("{section}.ssl.{option} = {}\n", files.path().join(option).display());
    }
    (config, files, authority)
}

#[test]
fn metrics_are_served_over_tls() {
    let (config, _files, authority) = secured("prometheus");
    let (_server, shell) = start(&config);
    let socket = std::net::TcpStream::connect(shell.listener("https/prometheus").unwrap()).unwrap();
    let trust = authority.client(None, rustls::ALL_VERSIONS).into();
    let session = rustls::ClientConnection::new(trust, "127.0.0.1".try_into().unwrap()).unwrap();
    let mut stream = rustls::StreamOwned::new(session, socket);
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\n\r\n")
        .unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("rabbitmq_connections"), "{reply}");
}

#[test]
fn completions_name_the_commands() {
    let home = TempDir::new().unwrap();
    for kind in ["bash", "zsh", "fish"] {
        let script = Shell::new(home.path()).run(&format!("leveret completions {kind}"));
        assert!(script.contains("check-config") && script.contains("consume"), "{script}");
    }
}

#[test]
fn https_trusts_only_the_given_authority() {
    let (config, _files, authority) = secured("management");
    let (_server, shell) = start(&config);
    let url = format!("https://{}", shell.listener("https").unwrap());
    fs::write(shell.home.path().join("ca.pem"), authority.pem).unwrap();
    fs::write(shell.home.path().join("other.pem"), Authority::new("other").pem).unwrap();
    shell.with("LEVERET_URL", url).check(
        "
        $ rabbitmqctl -q ping --ca-file ca.pem
        Ping succeeded
        $ rabbitmqctl -q ping --ca-file other.pem
        Error:…UnknownIssuer…[69]
    ",
    );
}

#[test]
fn a_node_is_checked_started_awaited_and_stopped_by_the_linked_names() {
    /// A detached node is nobody's child, and must not outlive a failed test.
    struct Stopping(Shell);
    impl Drop for Stopping {
        fn drop(&mut self) {
            self.0.run("rabbitmqctl stop --idempotent");
        }
    }
    let parent = TempDir::new().unwrap();
    let shell = Shell::new(&parent.path().join("too long for a socket's address ".repeat(5)));
    fs::write(
        shell.home.path().join("good.conf"),
        format!("{ANY_PORT}\n{}", ANY_HTTP_PORTS.join("\n")),
    )
    .unwrap();
    let shell = shell.with("RABBITMQ_CONFIG_FILE", "good.conf").with("RABBITMQ_PID_FILE", "pid");
    Stopping(shell).0.check(r#"
        $ leveret check-config > /dev/null
        $ echo 'heartbeet = 5' > bad.conf && leveret check-config bad.conf
        leveret: …heartbeet…[1]
        $ rabbitmq-server -detached --config bad.conf
        leveret: the broker did not start…[1]
        $ rabbitmqctl -q ping
        Error:
        no node is running at …/control.sock
        [69]
        $ rabbitmqctl -t 0.05 await_startup
        Error:…[75]
        $ rabbitmq-server -detached && rabbitmqctl -q wait pid && rabbitmqctl await_startup
        $ rabbitmq-server
        leveret: …another Leveret process…[1]
        $ rabbitmqctl -q add_vhost v && rabbitmqctl -q stop pid && rabbitmqctl -q stop --idempotent
        $ RABBITMQ_PID_FILE=pid2 leveret serve --detached && rabbitmqctl -s list_vhosts && rabbitmqctl -q shutdown
        /
        v
        $ leveret completions bash | grep -c 'list_queues' > /dev/null && rabbitmqctl version
        4.2.5
    "#);
}
