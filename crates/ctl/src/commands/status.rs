//! What a node says about itself.

use super::*;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("ping", "Check that the node answers", "Will ping {node}.",
        |call| call.node().and_then(|_| message(call, "Ping succeeded"))),
    command("node_health_check", "The same, under an old name", "Checking health of node {node} ...",
        |call| call.node().and_then(|_| message(call, "Health check passed"))),
    command("status", "Show the node's versions, resources, alarms and listeners",
        "Status of node {node} ...", status),
    command("cluster_status", "Show the cluster's nodes",
        "Cluster status of node {node} ...", cluster_status),
    command("list_node_auth_attempt_stats", "Count logins by protocol",
        "Listing authentication attempts for node \"{node}\" ...", |call| {
            let columns = "protocol auth_attempts auth_attempts_failed auth_attempts_succeeded";
            list(call, "auth/attempts/{node}", columns)
        }),
    command("check_if_any_deprecated_features_are_used", "Fail if a deprecated feature is in use",
        "Checking if any deprecated features are used ...",
        |call| match &fields(&call.get("deprecated-features/used")?, "name")[..] {
            [] => message(call, "Cluster reported no deprecated features in use"),
            used => fail(UNAVAILABLE, used.join(", ")),
        }),
];

/// Lines for people, and the same as JSON.
pub struct Facts(pub Vec<String>, pub Value);

pub fn listeners(overview: &Value) -> Facts {
    let (lines, json): (_, Vec<_>) = items(&overview["listeners"])
        .iter()
        .map(|listener| {
            let [interface, port, protocol] =
                ["ip_address", "port", "protocol"].map(|field| text(&listener[field]));
            let purpose = match &*protocol {
                "amqp" => "AMQP 0-9-1",
                "amqp/ssl" => "AMQP 0-9-1 over TLS",
                "http" => "HTTP API",
                "https" => "HTTP API over TLS (HTTPS)",
                "http/prometheus" => "Prometheus exporter API over HTTP",
                "https/prometheus" => "Prometheus exporter API over TLS (HTTPS)",
                other => other,
            };
            let interface =
                if interface.contains(':') { format!("[{interface}]") } else { interface.into() };
            let line = format!(
                "Interface: {interface}, port: {port}, protocol: {protocol}, purpose: {purpose}"
            );
            let json = json!({
                "node": listener["node"], "interface": interface, "port": listener["port"],
                "protocol": protocol, "purpose": purpose,
            });
            (line, json)
        })
        .unzip();
    Facts(lines, json.into())
}

pub fn alarms(nodes: &[Value]) -> Facts {
    let kinds = [("mem_alarm", "memory", "Memory"), ("disk_free_alarm", "disk", "Free disk space")];
    let mut facts = (Vec::new(), Vec::new());
    for node in nodes {
        for (_, resource, title) in kinds.iter().filter(|(field, ..)| node[field] == true) {
            facts.0.push(format!("{title} alarm on node {}", text(&node["name"])));
            facts.1.push(
                json!({"type": "resource_limit", "resource": resource, "node": node["name"]}),
            );
        }
    }
    Facts(facts.0, facts.1.into())
}

fn report<const N: usize>(sections: [(&str, Vec<String>); N], json: Value) -> Output {
    let sections = sections.map(|(title, lines)| {
        let lines = if lines.is_empty() { vec!["(none)".into()] } else { lines };
        [vec![title.into(), String::new()], lines].concat()
    });
    Output::Report(sections.join(&String::new()), json)
}

fn status(call: &Call) -> Result<Output> {
    let (overview, node) = (call.get("overview")?, call.get("nodes/{node}")?);
    let vhosts = items(&call.get("vhosts?columns=name")?).len();
    let Facts(listener_lines, listeners) = listeners(&overview);
    let Facts(alarm_lines, alarms) = alarms(std::slice::from_ref(&node));
    let (totals, uptime) =
        (&overview["object_totals"], node["uptime"].as_u64().unwrap_or(0) / 1000);
    let line = |label, value: &Value| format!("{label}: {}", text(value));
    let size =
        |label, field| format!("{label}: {:.4} gb", node[field].as_f64().unwrap_or(0.0) / 1e9);
    let bullets =
        |field| items(&node[field]).iter().map(|item| format!(" * {}", text(item))).collect();
    let version = overview.get("leveret_version").unwrap_or(&overview["product_version"]);
    #[rustfmt::skip]
    let sections = [
        ("Runtime", vec![
            line("OS PID", &node["os_pid"]),
            line("Uptime (seconds)", &uptime.into()),
            line("Product name", &overview["product_name"]),
            line("Product version", version),
            line("RabbitMQ version", &overview["rabbitmq_version"]),
            line("Node name", &node["name"]),
        ]),
        ("Plugins", bullets("enabled_plugins")),
        ("Data directory", vec![line("Node data directory", &node["db_dir"])]),
        ("Config files", bullets("config_files")),
        ("Log file(s)", bullets("log_files")),
        ("Alarms", alarm_lines),
        ("Memory", vec![size("Total memory used", "mem_used"), size("Memory high watermark", "mem_limit")]),
        ("File Descriptors", vec![format!("Total: {}, limit: {}", node["fd_used"], node["fd_total"])]),
        ("Free Disk Space", vec![
            size("Low free disk space watermark", "disk_free_limit"),
            size("Free disk space", "disk_free"),
        ]),
        ("Totals", vec![
            line("Connection count", &totals["connections"]),
            line("Queue count", &totals["queues"]),
            line("Virtual host count", &vhosts.into()),
        ]),
        ("Listeners", listener_lines),
    ];
    let json = json!({
        "pid": text(&node["os_pid"]).parse::<u32>().ok(),
        "uptime": uptime,
        "product_name": overview["product_name"],
        "product_version": version,
        "rabbitmq_version": overview["rabbitmq_version"],
        "is_under_maintenance": node["being_drained"] == true,
        "active_plugins": node["enabled_plugins"],
        "data_directory": node["db_dir"],
        "config_files": node["config_files"],
        "log_files": items(&node["log_files"]),
        "alarms": alarms,
        "memory": {"total": {"rss": node["mem_used"]}},
        "vm_memory_high_watermark_limit": node["mem_limit"],
        "file_descriptors": {"total_used": node["fd_used"], "total_limit": node["fd_total"]},
        "disk_free_limit": node["disk_free_limit"],
        "disk_free": node["disk_free"],
        "totals": {
            "connection_count": totals["connections"],
            "queue_count": totals["queues"],
            "virtual_host_count": vhosts,
        },
        "listeners": listeners,
    });
    Ok(report(sections, json))
}

fn cluster_status(call: &Call) -> Result<Output> {
    let (overview, nodes, name) = (call.get("overview")?, call.get("nodes")?, call.node()?);
    let (all, flags) = (fields(&nodes, "name"), call.get("feature-flags")?);
    let running = items(&nodes).iter().filter(|node| node["running"] == true);
    let running = fields(&running.cloned().collect(), "name");
    let Facts(listener_lines, listeners) = listeners(&overview);
    let Facts(alarm_lines, alarms) = alarms(items(&nodes));
    let version = text(&overview["rabbitmq_version"]);
    let flag_line =
        |flag: &Value| format!("Flag: {}, state: {}", text(&flag["name"]), text(&flag["state"]));
    let json = json!({
        "cluster_name": overview["cluster_name"],
        "disk_nodes": all,
        "ram_nodes": [],
        "running_nodes": running,
        "versions": {name: {"rabbitmq_name": overview["product_name"], "rabbitmq_version": version}},
        "alarms": alarms,
        "partitions": {},
        "listeners": {name: listeners},
        "feature_flags": flags,
    });
    let sections = [
        ("Basics", vec![format!("Cluster name: {}", text(&overview["cluster_name"]))]),
        ("Disk Nodes", all),
        ("Running Nodes", running),
        ("Versions", vec![format!("{name}: RabbitMQ {version}")]),
        ("Alarms", alarm_lines),
        ("Network Partitions", vec![]),
        (
            "Listeners",
            listener_lines.iter().map(|line| format!("Node: {name}, i{}", &line[1..])).collect(),
        ),
        ("Feature flags", items(&flags).iter().map(flag_line).collect()),
    ];
    Ok(report(sections, json))
}
