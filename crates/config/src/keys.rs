//! What Leveret does with each key of `rabbitmq.conf`.
//!
//! In a pattern `*` is one part of a key, and a final `**` is one or more. The tables are
//! searched in the order in which they stand here. To build a feature, move its keys from
//! [`NOT_BUILT`] to [`HONOURED`], and update `docs/configuration.md`.

use std::time::Duration;

use crate::Threshold::Absolute;
use crate::draft::Draft;
use crate::error::Reason;
use crate::syntax::Setting;

type Apply = fn(&mut Draft, &Setting) -> Result<(), Reason>;

const MAX_MESSAGE_SIZE: usize = 512 << 20;
/// Socket options are C `int`s.
const MAX_SOCKET_OPTION: u32 = i32::MAX as u32;

#[rustfmt::skip]
pub(crate) const HONOURED: &[(&str, Apply)] = &[
    ("listeners.tcp",                |d, s| d.listeners.empty(s)),
    ("listeners.tcp.*",              |d, s| d.listeners.add(s, s.listener()?)),
    ("tcp_listen_options.backlog",   |d, s| set(&mut d.config.tcp.backlog, s.integer(0..=MAX_SOCKET_OPTION)?)),
    ("tcp_listen_options.nodelay",   |d, s| set(&mut d.config.tcp.nodelay, s.boolean()?)),
    ("tcp_listen_options.keepalive", |d, s| set(&mut d.config.tcp.keepalive, s.boolean()?)),
    ("tcp_listen_options.sndbuf",    |d, s| set(&mut d.config.tcp.send_buffer, socket_buffer(s)?)),
    ("tcp_listen_options.recbuf",    |d, s| set(&mut d.config.tcp.receive_buffer, socket_buffer(s)?)),

    ("default_vhost",        |d, s| set(&mut d.config.default_vhost, s.short_text()?)),
    ("default_user",         |d, s| set(&mut d.config.default_user, s.short_text()?)),
    ("default_pass",         |d, s| set(&mut d.config.default_pass, s.password()?)),
    ("loopback_users",       |d, s| d.loopback_users.empty(s)),
    ("loopback_users.*",     |d, s| d.loopback_users.add(s, (s.name(), s.boolean()?))),
    ("auth_mechanisms.*",    |d, s| set(d.auth_mechanisms.entry(s.name()).or_default(), s.auth_mechanism()?)),
    ("anonymous_login_user", |d, s| set(&mut d.anonymous_user, Some(s.optional_user()?))),
    ("anonymous_login_pass", |d, s| set(&mut d.anonymous_pass, Some(s.password()?))),
    ("cluster_name",         |d, s| set(&mut d.config.cluster_name, Some(s.short_text()?))),

    ("max_message_size",         |d, s| set(&mut d.config.max_message_size, s.integer(1..=MAX_MESSAGE_SIZE)?)),
    ("frame_max",                |d, s| set(&mut d.config.frame_max, s.integer(0..=0).or_else(|_| s.frame_size())?)),
    ("initial_frame_max",        |d, s| set(&mut d.config.initial_frame_max, s.frame_size()?)),
    ("channel_max",              |d, s| set(&mut d.config.channel_max, s.integer(0..=u16::MAX)?)),
    ("heartbeat",                |d, s| set(&mut d.config.heartbeat, s.integer(0..=u16::MAX)?)),
    ("handshake_timeout",        |d, s| set(&mut d.config.handshake_timeout, milliseconds(s)?)),
    ("consumer_timeout",         |d, s| set(&mut d.config.consumer_timeout, milliseconds(s)?)),
    ("connection_max",           |d, s| set(&mut d.config.connection_max, s.limit(0)?)),
    ("consumer_max_per_channel", |d, s| set(&mut d.config.consumer_max_per_channel, s.limit(1)?)),
    ("exchange_types.local_random.enabled", |d, s| set(&mut d.config.local_random_exchanges, s.boolean()?)),

    ("vm_memory_high_watermark.absolute",     |d, s| d.memory_high_watermark.offer(2, s, Absolute(s.size()?))),
    ("vm_memory_high_watermark.relative",     |d, s| d.memory_high_watermark.offer(1, s, s.share_of_memory(1.0)?)),
    ("disk_free_limit.absolute",              |d, s| d.disk_free_limit.offer(2, s, Absolute(s.size()?))),
    ("disk_free_limit.relative",              |d, s| d.disk_free_limit.offer(1, s, s.share_of_memory(1000.0)?)),
    ("total_memory_available_override_value", |d, s| set(&mut d.config.total_memory_override, Some(s.size()?))),

    ("log.console.level", |d, s| d.log_level.offer(3, s, s.log_level()?)),
    ("log.file.level",    |d, s| d.log_level.offer(2, s, s.log_level()?)),
    ("log.default.level", |d, s| d.log_level.offer(1, s, s.log_level()?)),
];

/// Keys of unbuilt features, with the values that ask for what Leveret does anyway.
#[rustfmt::skip]
pub(crate) const FIXED: &[(&str, &[&str], &str)] = &[
    ("listeners.ssl",                   &["none"],     "TLS"),
    ("ssl_options",                     &["none"],     "TLS"),
    ("ssl_allow_poodle_attack",         &["false"],    "TLS"),
    ("proxy_protocol",                  &["false"],    "the PROXY protocol"),
    ("reverse_dns_lookups",             &["false"],    "reverse DNS lookups"),
    ("tcp_listen_options.dontroute",    &["false"],    "this socket option"),
    ("default_permissions.configure",   &[".*"],       "permissions"),
    ("default_permissions.read",        &[".*"],       "permissions"),
    ("default_permissions.write",       &[".*"],       "permissions"),
    ("default_user_tags.administrator", &["true"],     "user tags"),
    ("auth_backends.*",                 INTERNAL,      "other authentication backends"),
    ("auth_backends.*.authn",           INTERNAL,      "other authentication backends"),
    ("auth_backends.*.authz",           INTERNAL,      "other authentication backends"),
    ("password_hashing_module",         SHA_256,       "other password hashes"),
    ("default_queue_type",              &["classic"],  "other queue types"),
    ("queue_types.classic.enabled",     &["true"],     "other queue types"),
    ("queue_types.quorum.enabled",      &["false"],    "quorum queues"),
    ("queue_types.stream.enabled",      &["false"],    "streams"),
    ("channel_max_per_node",            &["infinity"], "this limit"),
    ("ranch_connection_max",            &["infinity"], "this limit"),
    ("vhost_max",                       &["infinity"], "this limit"),
    ("cluster_queue_limit",             &["infinity"], "this limit"),
    ("cluster_exchange_limit",          &["infinity"], "this limit"),
    ("mqtt.listeners.tcp",              &["none"],     "MQTT"),
    ("stomp.listeners.tcp",             &["none"],     "STOMP"),
    ("stream.listeners.tcp",            &["none"],     "streams"),
    ("log.console",                     &["true"],     "other log outputs"),
    ("log.console.formatter",           &["plaintext"], "other log formats"),
    ("log.file",                        &["false"],    "other log outputs"),
    ("log.exchange",                    &["false"],    "other log outputs"),
    ("log.journald",                    &["false"],    "other log outputs"),
    ("log.syslog",                      &["false"],    "other log outputs"),
    ("prevent_startup_if_node_was_reset",                   &["false"], "this check"),
    ("deprecated_features.permit.global_qos",               &["true"],  "a switch for this feature"),
    ("deprecated_features.permit.transient_nonexcl_queues", &["true"],  "a switch for this feature"),
];

const INTERNAL: &[&str] = &["internal", "rabbit_auth_backend_internal"];
const SHA_256: &[&str] = &["rabbit_password_hashing_sha256"];

/// Keys that tune something Leveret has no need of. No security setting belongs here.
#[rustfmt::skip]
pub(crate) const UNNEEDED: &[(&str, &[&str])] = &[
    ("the Erlang runtime", &[
        "erlang.K", "hipe_compile", "background_gc_enabled", "background_gc_target_interval",
        "default_worker_pool_size", "delegate_count", "sysmon_handler.**", "vhost_restart_strategy",
        "vm_memory_calculation_strategy", "memory_monitor_interval", "log.summarize_process_state",
        "log.error_logger_format_depth",
    ]),
    ("Erlang's socket driver", &[
        "num_acceptors.tcp", "num_acceptors.ssl", "socket_writer.gc_threshold", "tcp_listen_options",
        "tcp_listen_options.buffer", "tcp_listen_options.delay_send", "tcp_listen_options.exit_on_close",
        "tcp_listen_options.high_watermark", "tcp_listen_options.low_watermark",
        "tcp_listen_options.high_msgq_watermark", "tcp_listen_options.low_msgq_watermark",
        "tcp_listen_options.send_timeout", "tcp_listen_options.send_timeout_close",
        "tcp_listen_options.linger.on", "tcp_listen_options.linger.timeout",
    ]),
    ("Erlang distribution", &["net_ticktime", "distribution.**", "cluster_keepalive_interval"]),
    ("RabbitMQ's metadata store", &[
        "mnesia_table_loading_retry_timeout", "mnesia_table_loading_retry_limit",
        "metadata_store.khepri.default_timeout", "cluster_partition_handling",
        "cluster_partition_handling.**", "deprecated_features.permit.ram_node_type",
    ]),
    ("RabbitMQ's message store", &[
        "queue_index_embed_msgs_below", "message_store_shutdown_timeout",
        "classic_queue.default_version", "vm_memory_high_watermark_paging_ratio",
    ]),
    ("classic queue mirroring", &[
        "mirroring_sync_batch_size", "mirroring_sync_max_throughput",
        "deprecated_features.permit.classic_queue_mirroring",
    ]),
    ("RabbitMQ's Raft library", &[
        "raft.segment_max_entries", "raft.wal_max_size_bytes", "raft.wal_max_entries",
        "raft.wal_hibernate_after", "raft.wal_max_batch_size", "raft.snapshot_chunk_size",
        "raft.adaptive_failure_detector.poll_interval", "raft.adaptive_failure_detector.heartbeat_interval",
        "raft.adaptive_failure_detector.scaling_factor", "raft.adaptive_failure_detector.detection_threshold",
        "quorum_queue.commands_soft_limit",
    ]),
    ("RabbitMQ's statistics collector", &[
        "collect_statistics", "collect_statistics_interval", "management_agent.disable_metrics_collector",
        "deprecated_features.permit.management_metrics_collection",
    ]),
];

#[rustfmt::skip]
pub(crate) const NOT_BUILT: &[(&str, &[&str])] = &[
    ("TLS", &[
        "listeners.ssl.*", "ssl_options.**", "ssl_handshake_timeout", "ssl_cert_login_from",
        "ssl_cert_login_san_type", "ssl_cert_login_san_index", "trust_store.**",
    ]),
    ("this socket option", &[
        "tcp_listen_options.fd", "tcp_listen_options.port", "tcp_listen_options.priority",
        "tcp_listen_options.tos",
    ]),
    ("other authentication backends", &["auth_ldap.**", "auth_http.**", "auth_oauth2.**", "auth_cache.**"]),
    ("user management", &["default_users.**", "default_user_tags.*", "credential_validator.**"]),
    ("definition files", &["load_definitions", "definitions.**"]),
    ("policies and vhost limits", &["default_policies.**", "default_limits.**", "runtime_parameters.**"]),
    ("the management API", &["management.**", "management_agent.**", "http_dispatch.**"]),
    ("encrypted values", &["credentials_obfuscation.**"]),
    ("Prometheus metrics", &["prometheus.**"]),
    ("AMQP 1.0", &[
        "session_max_per_connection", "link_max_per_session",
        "deprecated_features.permit.amqp_address_v1", "deprecated_features.permit.amqp_filter_set_bug",
    ]),
    ("MQTT", &["mqtt.**", "web_mqtt.**"]),
    ("STOMP", &["stomp.**", "web_stomp.**"]),
    ("streams", &["stream.**"]),
    ("quorum queues", &["quorum_queue.**", "raft.data_dir"]),
    ("clustering", &[
        "cluster_formation.**", "aws.**", "queue_leader_locator", "queue_master_locator",
        "deprecated_features.permit.queue_master_locator", "cluster_tags.*", "node_tags.*",
    ]),
    ("shovels and federation", &["shovel.**", "federation.**"]),
    ("events, tracing and interceptors", &["event_exchange.**", "tracing.**", "message_interceptors.**"]),
    ("custom branding", &["product.name", "product.version", "motd_file"]),
    ("log outputs, formats and categories", &["log.**"]),
];

fn set<T>(field: &mut T, value: T) -> Result<(), Reason> {
    *field = value;
    Ok(())
}

fn socket_buffer(setting: &Setting) -> Result<Option<usize>, Reason> {
    setting.integer(1..=MAX_SOCKET_OPTION as usize).map(Some)
}

fn milliseconds(setting: &Setting) -> Result<Duration, Reason> {
    setting.integer(1..=u64::from(u32::MAX)).map(Duration::from_millis)
}
