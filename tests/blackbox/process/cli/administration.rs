//! Users, virtual hosts, policies, listings and definitions. The output and the exit codes are
//! those of RabbitMQ 4.2.5.

use super::*;

#[test]
fn users_and_passwords() {
    let (_server, shell) = start("");
    shell.check(r#"
        $ rabbitmqctl add_user app secret
        Adding user "app" ...
        Done.…
        $ rabbitmqctl -q add_user app other
        Error:
        User "app" already exists
        [70]
        $ rabbitmqctl set_user_tags app monitoring management
        Setting tags for user "app" to [monitoring, management] ...
        $ rabbitmqctl -q authenticate_user app secret
        Success
        $ printf '\357\273\277new one\r\n' | rabbitmqctl -q change_password app
        $ rabbitmqctl -q authenticate_user app 'new one'
        Success
        $ rabbitmqctl list_users
        Listing users ...
        user→tags
        app→[monitoring, management]
        guest→[administrator]
        $ rabbitmqctl -q -n rabbit list_users --formatter json
        [
        {"user":"app","tags":["monitoring","management"]}
        ,{"user":"guest","tags":["administrator"]}
        ]
        $ rabbitmqctl -q clear_password app && rabbitmqctl -q authenticate_user app 'new one'
        Error:…[65]
        $ rabbitmqctl -q add_user hashed --pre-hashed-password $(rabbitmqctl -q hash_password -- -x)
        $ rabbitmqctl -q authenticate_user hashed -- -x
        Success
        $ rabbitmqctl -q add_user none
        Error:
        Password is not provided via argument or stdin
        [65]
        $ rabbitmqctl add_user bob my secret 2>&1 | grep -c secret
        0
        [1]
        $ rabbitmqctl -q change_password nobody x
        Error:
        User "nobody" does not exist
        [67]
        $ rabbitmqctl -q set_user_limits app '{"max-connections":5}' && rabbitmqctl -q list_user_limits --user app
        {"max-connections":5}
        $ rabbitmqctl -q clear_user_limits app all && rabbitmqctl -q list_user_limits --global
        $ rabbitmqctl -q delete_user nobody && rabbitmqctl -q delete_user app && rabbitmqctl -s list_users
        guest→[administrator]
        hashed→[]
    "#);
}

#[test]
fn virtual_hosts_and_permissions() {
    let (_server, shell) = start("");
    shell.check(r#"
        $ rabbitmqctl -q add_vhost v --description Shop --tags a,b && rabbitmqctl add_vhost v
        Adding vhost "v" ...
        $ rabbitmqctl -q set_vhost_tags v c && rabbitmqctl -s list_vhosts name description tags | tail -1
        v→Shop→[c]
        $ rabbitmqctl -p v set_permissions guest '^a\.' b ''
        Setting permissions for user "guest" in vhost "v" ...
        $ rabbitmqctl -q list_permissions --vhost v --formatter csv
        "user","configure","write","read"
        "guest","^a\.","b",""
        $ rabbitmqctl -q set_permissions_globally guest c w r && rabbitmqctl -s list_user_permissions guest
        /→c→w→r
        v→c→w→r
        $ rabbitmqctl -q set_permissions -p nope guest a b c
        Error:…[69]
        $ rabbitmqctl -q set_permissions nobody a b c
        Error:…[67]
        $ rabbitmqctl -q set_permissions guest '(' b c
        Error:…[69]
        $ for x in x y; do rabbitmqctl -q set_topic_permissions -p v guest $x w r; done
        $ rabbitmqctl -q clear_topic_permissions -p v guest x && rabbitmqctl -q list_topic_permissions -p v
        user→exchange→write→read
        guest→y→w→r
        $ rabbitmqctl -q clear_topic_permissions -p v guest && rabbitmqctl -q list_user_topic_permissions guest
        $ rabbitmqctl -q clear_permissions -p v guest && rabbitmqctl -q list_permissions -p v
        $ rabbitmqctl -q set_vhost_limits -p v '{"max-connections":5}'
        $ rabbitmqctl -q set_vhost_limits -p v '{"max-queues":3}' && rabbitmqctl -s list_vhost_limits --global
        v→{"max-queues":3}
        $ rabbitmqctl -q clear_vhost_limits -p v && rabbitmqctl -q list_vhost_limits -p v
        {}
        $ rabbitmqctl -q enable_vhost_deletion_protection v && rabbitmqctl -q delete_vhost v
        Error:…[65]
        $ rabbitmqctl -q disable_vhost_deletion_protection v && rabbitmqctl -q delete_vhost v
        $ rabbitmqctl -q delete_vhost v
        Error:
        Virtual host 'v' does not exist
        [65]
    "#);
}

#[test]
fn policies_and_parameters() {
    let (server, shell) = start("");
    server.connect().call(durable("q"));
    shell.check(r#"
        $ rabbitmqctl --priority -2 set_policy p '^q' '{"max-length":5}' --apply-to queues
        Setting policy "p" for pattern "^q" to "{"max-length":5}" with priority "-2" for vhost "/" ...
        $ rabbitmqctl -q list_policies
        vhost→name→pattern→apply-to→definition→priority
        /→p→^q→queues→{"max-length":5}→-2
        $ rabbitmqctl -q set_operator_policy op . '{"max-length":4}' --apply-to queues
        $ rabbitmqctl -s list_queues name policy operator_policy effective_policy_definition
        q→p→op→[{<<"max-length">>, 4}]
        $ rabbitmqctl -q set_policy bad . '{"bad":5}'
        Error:…bad…[69]
        $ rabbitmqctl -q set_policy bad . '{'
        Error:
        Could not parse JSON document…[69]
        $ rabbitmqctl -q clear_policy p && rabbitmqctl -q clear_operator_policy op
        $ rabbitmqctl -q list_policies && rabbitmqctl -q list_operator_policies
        $ rabbitmqctl -q clear_policy p
        Error:…[69]
        $ rabbitmqctl -q set_parameter vhost-limits limits '{"max-queues":9}' && rabbitmqctl -s list_parameters
        vhost-limits→limits→{"max-queues":9}
        $ rabbitmqctl -q clear_parameter vhost-limits limits && rabbitmqctl -s list_parameters
        $ rabbitmqctl -q set_global_parameter g '{"a":1}' && rabbitmqctl -s list_global_parameters | grep ^g
        g→{"a":1}
        $ rabbitmqctl -q clear_global_parameter g && rabbitmqctl -q clear_global_parameter g
        Error:…[69]
    "#);
}

#[test]
fn listings_and_closing_connections() {
    let (server, shell) = start("");
    let mut client = server.connect();
    client.call(durable_with("q", table! { "x-max-length" => 9 }));
    client.call(bind("q", "amq.topic", "a.#"));
    client.fill("q", &["a", "b", "c"]);
    client.call(qos(1));
    client.call(consume("q", "tag"));
    client.pushed();
    shell.check(r#"
        $ rabbitmqctl list_queues
        Timeout: 60.0 seconds ...
        Listing queues for vhost / ...
        name→messages
        q→3
        $ rabbitmqctl -q list_queues --no-table-headers messages_ready,messages_unacknowledged arguments
        2→1→[{"x-max-length",9},{"x-queue-type","classic"}]
        $ rabbitmqctl -q list_queues colour
        Error:
        Info key colour is not supported…[64]
        $ rabbitmqctl -s list_exchanges name type durable | grep topic.topic
        amq.topic→topic→true
        $ rabbitmqctl -s list_bindings | tail -1
        amq.topic→exchange→q→queue→a.#→[]
        $ rabbitmqctl -s list_consumers
        q→<127.0.0.1:…(1)>→tag→true→1→true→[]
        $ rabbitmqctl -s list_channels | head -1
        <127.0.0.1:…(1)>→guest→1→1
        $ rabbitmqctl -s list_connections user peer_host state protocol
        guest→127.0.0.1→running→{0,9,1}
        $ rabbitmqctl -q delete_queue q --if-unused
        Error:…in use…[69]
        $ rabbitmqctl -q purge_queue q && rabbitmqctl -s list_queues messages_ready
        0
        $ rabbitmqctl -q close_connection $(rabbitmqctl -s list_connections pid) 再见
    "#);
    assert!(client.refusal().text.contains("再见"));
    drop(client);
    for command in ["close_all_connections", "close_all_user_connections guest"] {
        let mut client = server.connect();
        shell.run(&format!("rabbitmqctl {command} bye"));
        assert!(client.refusal().text.contains("bye"));
    }
    eventually("1".to_owned(), || shell.run("rabbitmqctl -s list_queues messages_ready"));
    shell.check(
        "
        $ rabbitmqctl -q delete_queue q
        Queue was successfully deleted with 1 ready messages
        $ rabbitmqctl -q delete_queue q
        Error:…[64]
        $ rabbitmqctl -q purge_queue q
        Error:…[65]
    ",
    );
}

#[test]
fn any_name_works_and_none_reaches_the_terminal_raw() {
    let (server, _) = start("");
    let long = "中".repeat(85);
    let names = [".", "..", "a/b%2F {c}?#", &long].map(|name| (name, name));
    for (name, shown) in names.into_iter().chain([("\u{1b}[2J\t\u{9b}", r"\u{1b}[2J\t\u{9b}")]) {
        let mut client = server.connect();
        client.call(durable(name));
        Shell::beside(&server).with("N", name).check(&format!(r#"
            $ rabbitmqctl add_vhost "$N"
            Adding vhost "{shown}" ...
            $ rabbitmqctl -q add_user "$N" x && rabbitmqctl -q set_permissions -p "$N" "$N" a b c
            $ rabbitmqctl -s list_permissions -p "$N"
            {shown}→a→b→c
            $ rabbitmqctl -q set_policy -p "$N" "$N" . '{{"expires":9}}' && rabbitmqctl -s list_policies -p "$N"
            {shown}→{shown}→.→…
            $ echo body | leveret publish "$N" && rabbitmqctl -s list_messages "$N" routing_key payload
            {shown}→body
            $ rabbitmqctl -q delete_queue "$N"
            Queue was successfully deleted with 1 ready messages
            $ rabbitmqctl -q delete_user "$N" && rabbitmqctl -q delete_vhost "$N" && rabbitmqctl -q delete_vhost "$N"
            Error:
            Virtual host '{shown}' does not exist
            [65]
        "#));
    }
}

#[test]
fn definitions_go_from_one_node_to_another() {
    let ((source, shell), target) = (start(""), Server::start(""));
    source.connect().call(durable("q"));
    shell.with("TARGET", target.data_dir().display().to_string()).check(r#"
        $ rabbitmqctl -q export_definitions all.json && ls -l all.json
        -rw-------…
        $ (printf '\357\273\277\r\n'; cat all.json) > saved.json
        $ rabbitmqctl -q --data-dir $TARGET import_definitions saved.json
        $ rabbitmqctl -q add_vhost v
        $ rabbitmqctl export_definitions - | rabbitmqctl -q --data-dir $TARGET import_definitions
        $ rabbitmqctl -s --data-dir $TARGET list_queues name && rabbitmqctl -s --data-dir $TARGET list_vhosts
        q
        /
        v
        $ echo '{"queues":' | rabbitmqctl -q import_definitions
        Error:…[65]
        $ printf '\377\376{\0}\0' | rabbitmqctl -q import_definitions
        Error:…UTF-16…[65]
        $ rabbitmqctl -q import_definitions missing.json
        Error:
        cannot read missing.json…[65]
    "#);
}
