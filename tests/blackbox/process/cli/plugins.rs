//! `leveret plugins`.

use std::net::TcpStream;

use super::*;
use crate::delaying::delayed_exchange;

#[test]
fn the_http_listener_follows_its_plugin() {
    let (_server, shell) = start("");
    let address = shell.listener("http").unwrap();
    shell.check(
        "
        $ rabbitmq-plugins enable rabbitmq_management
        Enabling plugins on node …:
        rabbitmq_management
        The following plugins have been configured:…
        Plugin configuration unchanged.
        $ rabbitmq-plugins -q disable rabbitmq_management | tail -3
        The following plugins have been disabled:
        rabbitmq_management
        stopped 1 plugins.
        $ rabbitmq-plugins list management
        Listing plugins with pattern \"management\" ...…
        [  ] rabbitmq_management       4.2.5
        [e*] rabbitmq_management_agent 4.2.5
        $ rabbitmq-plugins -q is_enabled rabbitmq_management
        Error:…[69]
    ",
    );
    assert_eq!(shell.listener("http"), None);
    eventually(true, || TcpStream::connect(&address).is_err());
    shell.check(
        "
        $ leveret plugins enable rabbitmq_management | tail -1
        started 1 plugins.
    ",
    );
    shell.check(&format!(
        "
        $ leveret ctl -q ping --url http://{}
        Ping succeeded
    ",
        shell.listener("http").unwrap()
    ));
}

#[test]
fn an_exchange_type_follows_its_plugin_across_restarts() {
    let (mut server, shell) = start("");
    let can_declare =
        |server: &Server| server.connect().try_call(delayed_exchange("x", "direct")).is_ok();
    shell.check("$ rabbitmq-plugins disable rabbitmq_delayed_message_exchange > /dev/null");
    assert!(!can_declare(&server));
    server.kill();
    server.start_again("");
    assert!(!can_declare(&server));
    server.stop();
    shell.check(
        "
        $ rabbitmq-plugins -q enable --online rabbitmq_delayed_message_exchange
        Error:
        no node is running at …[69]
        $ rabbitmq-plugins enable rabbitmq_delayed_message_exchange | tail -1
        Offline change; changes will take effect at broker restart.
    ",
    );
    server.start_again("");
    assert!(can_declare(&server));
}

#[test]
fn plugins_are_chosen_before_the_first_start() {
    let parent = TempDir::new().unwrap();
    Shell::new(&parent.path().join("data")).check(
        "
        $ rabbitmq-plugins -q --offline enable rabbitmq_management rabbitmq_nope
        Error:
        {:plugins_not_found, [:rabbitmq_nope]}…[70]
        $ rabbitmq-plugins set --offline rabbitmq_prometheus > /dev/null && ls -ld $LEVERET_DATA_DIR
        drwx------…
        $ rabbitmq-plugins -q list -E -m
        rabbitmq_prometheus
        $ rabbitmq-plugins -q list -e -m
        rabbitmq_management_agent
        rabbitmq_prometheus
        rabbitmq_web_dispatch
        $ rabbitmq-plugins directories -s
        Plugin archives directory: …/data
        Plugin expansion directory: …/data
        Enabled plugins file: …/data/disabled_plugins
    ",
    );
}
