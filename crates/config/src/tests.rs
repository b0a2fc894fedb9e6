use std::fs;

use super::*;

type Change = fn(&mut Config);

/// Loads the first of `files` from a fresh directory, whose name is cut from all messages.
fn load_files(files: &[(&str, &[u8])]) -> Result<Config, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, contents) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }
    let environment = |name: &str| match name {
        "NAME" => Some("bar".to_owned()),
        "NESTED" => Some("$(NAME)".to_owned()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    let prefix = directory.path().join("").display().to_string();
    let mut config = Config::load_in(&directory.path().join(files[0].0), &environment)
        .map_err(|error| error.to_string().replace(&prefix, ""))?;
    config.notices.iter_mut().for_each(|notice| *notice = notice.replace(&prefix, ""));
    Ok(config)
}

fn load(text: &str) -> Result<Config, String> {
    load_files(&[("a.conf", text.as_bytes())])
}

fn addresses(addresses: &[&str]) -> Vec<SocketAddr> {
    addresses.iter().map(|address| address.parse().unwrap()).collect()
}

#[test]
fn values_are_read_as_rabbitmq_reads_them() {
    #[rustfmt::skip]
    let cases = [
        ("default_pass=a=b  c  \n",                        "a=b  c"),
        ("\t default_pass\t=\ta\t",                        "a"),
        ("\u{feff}default_pass = a\r\n\r\n",               "a"),
        ("# c\n\n  # default_pass = b\ndefault_pass = a",  "a"),
        ("default_pass = a#b",                             "a"),
        ("default_pass = ' a#b ' # it's",                  " a#b "),
        ("default_pass = 'a\\nb'",                         "a\\nb"),
        ("default_pass = 'a\nb'\nheartbeat = 1",           "a\nb"),
        ("default_pass = 'ab",                             "'ab"),
        ("default_pass = it's",                            "it's"),
        ("default_pass = \"a b\"",                         "\"a b\""),
        ("default_pass = a:b中",                           "a:b中"),
        ("default_pass = a\ndefault_pass = b",             "b"),
        ("default_pass = 'x$(NAME)y$( NAME )'",            "xbarybar"),
        ("default_pass = $(NESTED)",                       "bar"),
        ("default_pass = $NAME ${NAME} $(NAME",            "$NAME ${NAME} $(NAME"),
        ("default_pass = $(default_user)\ndefault_user=b", "b"),
    ];
    for (text, expected) in cases {
        assert_eq!(load(text).unwrap().default_pass.expose(), expected, "{text}");
    }
}

#[test]
fn a_key_changes_its_own_setting_only() {
    use Threshold::{Absolute, Relative};
    #[rustfmt::skip]
    let cases: &[(&str, Change)] = &[
        ("",                                     |_| {}),
        ("listeners.tcp = none",                 |c| c.listeners.clear()),
        ("listeners.tcp.default = 5673",         |c| c.listeners = addresses(&["[::]:5673"])),
        ("listeners.tcp.my-lo = 127.0.0.1:0",    |c| c.listeners = addresses(&["127.0.0.1:0"])),
        ("listeners.tcp.b = ::1:1\nlisteners.tcp.a = [::1]:2",
                                                 |c| c.listeners = addresses(&["[::1]:1", "[::1]:2"])),
        ("tcp_listen_options.backlog = 128",     |c| c.tcp.backlog = 128),
        ("tcp_listen_options.nodelay = false",   |c| c.tcp.nodelay = false),
        ("tcp_listen_options.keepalive = true",  |c| c.tcp.keepalive = true),
        ("tcp_listen_options.sndbuf = 9",        |c| c.tcp.send_buffer = Some(9)),
        ("tcp_listen_options.recbuf = 9",        |c| c.tcp.receive_buffer = Some(9)),
        ("default_vhost = v",                    |c| c.default_vhost = "v".into()),
        ("default_user = u",                     |c| c.default_user = "u".into()),
        ("loopback_users = none",                |c| c.loopback_users.clear()),
        ("loopback_users.bob = true",            |c| c.loopback_users.push("bob".into())),
        ("loopback_users.guest = false",         |c| c.loopback_users.clear()),
        ("loopback_users.guest = true\nloopback_users.a\\.b = true",
                                                 |c| c.loopback_users.push("a.b".into())),
        ("auth_mechanisms.2 = AMQPLAIN\nauth_mechanisms.1 = PLAIN",
                                                 |c| c.auth_mechanisms.truncate(2)),
        ("anonymous_login_user = none",          |c| c.anonymous_login = None),
        ("anonymous_login_pass = p\nanonymous_login_user = u",
                                                 |c| c.anonymous_login = Some(("u".into(), Secret::new("p")))),
        ("cluster_name = eu-$(NAME)",            |c| c.cluster_name = Some("eu-bar".into())),
        ("max_message_size = 536870912",         |c| c.max_message_size = 512 << 20),
        ("frame_max = 64KB",                     |c| c.frame_max = 65536),
        ("frame_max = 0",                        |c| c.frame_max = (16 << 20) + 8),
        ("initial_frame_max = 4096",             |c| c.initial_frame_max = 4096),
        ("channel_max = 0",                      |c| c.channel_max = u16::MAX),
        ("heartbeat = 0",                        |c| c.heartbeat = 0),
        ("handshake_timeout = 250",              |c| c.handshake_timeout = Duration::from_millis(250)),
        ("connection_max = 0",                   |c| c.connection_max = Some(0)),
        ("connection_max = infinity",            |_| {}),
        ("consumer_max_per_channel = 3",         |c| c.consumer_max_per_channel = Some(3)),
        ("vm_memory_high_watermark.relative = 0.4",     |c| c.memory_high_watermark = Relative(0.4)),
        ("vm_memory_high_watermark.absolute = 2GiB",    |c| c.memory_high_watermark = Absolute(2 << 30)),
        ("disk_free_limit.relative = 1,5",              |c| c.disk_free_limit = Relative(1.5)),
        ("disk_free_limit.absolute = 2GB",              |c| c.disk_free_limit = Absolute(2_000_000_000)),
        ("disk_free_limit.absolute = 3k",               |c| c.disk_free_limit = Absolute(3000)),
        ("disk_free_limit.absolute = 7",                |c| c.disk_free_limit = Absolute(7)),
        ("total_memory_available_override_value = 1Mi", |c| c.total_memory_override = Some(1 << 20)),
        ("log.console.level = warning",          |c| c.log_level = LevelFilter::WARN),
        ("log.file.level = none",                |c| c.log_level = LevelFilter::OFF),
        ("default_permissions.read = .*",        |_| {}),
        ("auth_backends.1 = internal",           |_| {}),
        ("log.console = true\nlog.file = false", |_| {}),
    ];
    for (text, change) in cases {
        let mut expected = Config::default();
        change(&mut expected);
        assert_eq!(load(text), Ok(expected), "{text}");
    }
}

#[test]
fn a_line_without_effect_is_noted() {
    #[rustfmt::skip]
    let cases = [
        ("hipe_compile = true",                        "a.conf:1: hipe_compile: not needed, because it only tunes the Erlang runtime"),
        ("distribution.listener.port_range.min = 1",   "only tunes Erlang distribution"),
        ("heartbeat = x\nheartbeat = 4",               "a.conf:1: heartbeat: overridden by a later line"),
        ("listeners.tcp = none\nlisteners.tcp.1 = 5",  "a.conf:2: listeners.tcp.1: overridden by listeners.tcp at a.conf:1"),
        ("disk_free_limit.absolute = 1\ndisk_free_limit.relative = 1.0", "a.conf:2: disk_free_limit.relative: overridden by"),
        ("log.console.level = info\nlog.file.level = debug",             "a.conf:2: log.file.level: overridden by"),
        ("include conf.d/*.conf",                      "a.conf:1: include: no file matches conf.d/*.conf"),
        ("default_user = \"bob\"",                     "double quotes are part of the value"),
    ];
    for (text, expected) in cases {
        let notices = load(text).unwrap().notices;
        assert!(matches!(&notices[..], [only] if only.contains(expected)), "{text}: {notices:?}");
    }
}

#[test]
fn a_refusal_names_the_line_and_the_cause() {
    #[rustfmt::skip]
    let cases = [
        ("\n# c\nheartbaet = 3",                 "a.conf:3: heartbaet: unknown key; the nearest known key is `heartbeat`"),
        ("cluster_name = 'a\nb'\nheartbeat 3",   "a.conf:3: expected `key = value`"),
        ("HEARTBEAT = 3",                        "nearest known key is `heartbeat`"),
        ("listener.tcp.default = 1",             "nearest known key is `listeners.tcp.*`"),
        ("log.consol.level = info",              "nearest known key is `log.console.level`"),
        ("ssl_option.verify = verify_peer",      "nearest known key is `ssl_options.**`"),
        ("sysmon_handler.nonsense = 1",          "unknown key"),
        ("heartbeat =",                          "expected a value"),
        ("heart beat = 1",                       "expected a key"),
        ("cluster_name = 'a'b",                  "after the closing quote"),
        ("# c\rheartbeat = 3\r",                 "not in CR alone"),
        ("include \"b.conf\"",                   "without quotes"),
        ("include a.conf",                       "includes nest more than 8 deep"),
        ("heartbeat = 65536",                    "a whole number from 0 to 65535"),
        ("max_message_size = 536870913",         "a whole number from 1 to 536870912"),
        ("frame_max = 4095",                     "a size from 4096"),
        ("consumer_max_per_channel = 0",         "`infinity` or a whole number from 1"),
        ("loopback_users.guest = True",          "`true` or `false`"),
        ("listeners.tcp = 5672",                 "`none`, or a key like `listeners.tcp.NAME`"),
        ("listeners.tcp.1 = localhost:5672",     "an IP address and port"),
        ("disk_free_limit.absolute = 1.5GB",     "a size such as"),
        ("disk_free_limit.absolute = 99999PB",   "a size such as"),
        ("disk_free_limit.absolute = 1é",        "a size such as"),
        ("vm_memory_high_watermark.relative=60", "a number from 0 to 1"),
        ("disk_free_limit.relative = NaN",       "a number from 0 to 1000"),
        ("default_user = $(MISSING)",            "$(MISSING) is neither"),
        ("default_user = $(default_user)",       "does it refer to itself?"),
        ("default_pass = $(EMPTY)",              "a password that is not empty"),
        ("default_pass = $(< missing)",          "cannot read missing"),
        ("default_pass = encrypted:abc",         "does not have encrypted values yet"),
        ("listeners.ssl.default = 5671",         "does not have TLS yet"),
        ("auth_mechanisms.1 = EXTERNAL",         "does not have login by TLS certificate yet"),
        ("auth_backends.1 = ldap",               "only `internal` is accepted"),
        ("default_permissions.write = ^a",       "only `.*` is accepted"),
        ("management.tcp.port = 15672",          "does not have the management API yet"),
        ("mqtt.listeners.tcp.1 = 1883",          "does not have MQTT yet"),
        ("log.queue.level = debug",              "does not have log outputs"),
        ("ssl_handshake_timeout = 1\nmqtt.vhost = /", "remove the line\na.conf:2: mqtt.vhost: "),
    ];
    for (text, expected) in cases {
        let error = load(text).unwrap_err();
        assert!(error.starts_with("a.conf:") && error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn a_secret_is_never_printed() {
    let cases = [
        "default_pass = hunter2",
        "default_pass = \"hunter2\"\ndefault_pass = hunter2",
        "default_pass hunter2",
        "default_pass hunter2==",
        "default_pass = 'a'hunter2",
        "default_pass = a$(hunter2)",
        "default_pass = encrypted:hunter2",
        "default_pas = hunter2",
        "anonymous_login_pass = hunter2",
        "ssl_options.password = hunter2",
        "default_pass = hunter2\nheartbeat = $(default_pass)",
    ];
    for text in cases {
        let printed = format!("{:?}", load(text));
        assert!(!printed.contains("hunter2"), "{printed}");
    }
}

#[test]
fn includes_apply_in_place_and_in_the_order_of_their_names() {
    let config = load_files(&[
        ("a.conf", b"heartbeat = 1\ninclude d/*.conf # c\nchannel_max = 1"),
        ("d/2.conf", b"heartbeat = 3\ninclude more"),
        ("d/1.conf", b"heartbeat = 2\nchannel_max = 2"),
        ("d/3.bak", b"heartbeat = 4"),
        ("d/more", b"default_pass = $(< password)"),
        ("d/password", b"a#b\r\n"),
    ])
    .unwrap();
    assert_eq!((config.heartbeat, config.channel_max), (3, 1));
    assert_eq!(config.default_pass.expose(), "a#b");
}

#[test]
fn a_directory_stands_for_its_conf_files() {
    let directory = tempfile::tempdir().unwrap();
    for (name, heartbeat) in [("20.conf", 2), ("10.conf", 1), ("30.txt", 3)] {
        fs::write(directory.path().join(name), format!("heartbeat = {heartbeat}")).unwrap();
    }
    assert_eq!(Config::load(directory.path()).unwrap().heartbeat, 2);
    let error = Config::load(&directory.path().join("missing")).unwrap_err();
    assert!(error.to_string().starts_with("cannot read"), "{error}");
}

#[test]
fn a_bad_included_file_is_named() {
    let cases = [
        (b"\nnonsense".to_vec(), 1, "b.conf:2: expected `key = value`"),
        (b"# \xe9".to_vec(), 1, "a.conf:1: b.conf is not UTF-8 text"),
        (vec![b'#'; (1 << 20) + 1], 1, "a.conf:1: b.conf is larger than 1048576 bytes"),
        (Vec::new(), 256, "a.conf:256: the configuration spans more than 256 files"),
    ];
    for (contents, times, expected) in cases {
        let includes = "include b.conf\n".repeat(times);
        let files = [("a.conf", includes.as_bytes()), ("b.conf", &contents)];
        let error = load_files(&files).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_relative_threshold_is_a_share_of_memory() {
    assert_eq!(Threshold::Relative(0.5).bytes(1000), 500);
    assert_eq!(Threshold::Absolute(2000).bytes(1000), 2000);
}

#[test]
fn every_key_is_documented() {
    let page = include_str!("../../../docs/configuration.md");
    let is_missing = |pattern: &&str| !page.contains(&format!("`{pattern}`"));
    assert_eq!(lookup::patterns().filter(is_missing).collect::<Vec<_>>(), [""; 0]);
}
