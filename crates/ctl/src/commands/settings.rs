//! What can be set on a running node.

use super::*;

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("set_cluster_name <name>", "Set the name that clients are told",
        "Setting cluster name to {name} ...",
        |call| done(call.put("cluster-name", json!({"name": call.arg("name")})))),
    command("set_vm_memory_high_watermark <limit>...",
        "Until the next start, block publishers at FRACTION of the memory, or at absolute SIZE",
        "Setting memory threshold on {node} ...", set_memory_limit),
    command("set_disk_free_limit <limit>...",
        "Until the next start, block publishers at SIZE of free disk, or at mem_relative FACTOR",
        "Setting disk free limit on {node} ...", set_disk_limit),
    command("set_log_level <level>",
        "Until the next start, log at debug, info, warning, error, critical or none",
        "Setting log level to \"{level}\" ...", |call| set(call, "log_level", call.arg("level").into())),
    command("list_feature_flags [columns]...", "List RabbitMQ's feature flags",
        "Listing feature flags ...",
        |call| list(call, "feature-flags", "name state | stability provided_by desc doc_url")),
    command("enable_feature_flag <flag>", "Enable a feature flag, or all",
        "Enabling feature flag \"{flag}\" ...", enable_feature_flag),
    command("list_deprecated_features [columns]... --used", "List what RabbitMQ has deprecated",
        "Listing deprecated features ...", |call| {
            let path = if call.flag("used") { "deprecated-features/used" } else { "deprecated-features" };
            list(call, path, "name deprecation_phase | provided_by desc doc_url")
        }),
];

fn set(call: &Call, setting: &str, value: Value) -> Result<Output> {
    done(call.put("nodes/{node}/settings", json!({setting: value})))
}

fn size(text: &str) -> Result<Value> {
    let expected = "expected bytes, or a size such as 500MB or 2GiB";
    parse_size::parse_size(text).map(Value::from).or_else(|_| fail(BAD_DATA, expected))
}

fn factor(text: &str, most: f64) -> Result<Value> {
    match text.parse() {
        Ok(factor) if (0.0..=most).contains(&factor) => Ok(factor.into()),
        _ => fail(BAD_DATA, format!("expected a number between 0.0 and {most:.1}")),
    }
}

fn set_memory_limit(call: &Call) -> Result<Output> {
    match Vec::from_iter(call.all("limit"))[..] {
        ["absolute", bytes] => set(call, "mem_limit", size(bytes)?),
        ["relative", fraction] | [fraction] => set(call, "mem_relative", factor(fraction, 1.0)?),
        _ => fail(USAGE, "expected FRACTION, or absolute SIZE"),
    }
}

fn set_disk_limit(call: &Call) -> Result<Output> {
    match Vec::from_iter(call.all("limit"))[..] {
        ["mem_relative", times] => set(call, "disk_free_relative", factor(times, 1000.0)?),
        [bytes] => set(call, "disk_free_limit", size(bytes)?),
        _ => fail(USAGE, "expected SIZE, or mem_relative FACTOR"),
    }
}

fn enable_feature_flag(call: &Call) -> Result<Output> {
    let (wanted, flags) = (call.arg("flag"), call.get("feature-flags")?);
    let is_wanted = |flag: &&Value| match wanted {
        "all" => flag["stability"] != "experimental",
        name => flag["name"] == name,
    };
    let flags = Vec::from_iter(items(&flags).iter().filter(is_wanted));
    if flags.is_empty() && wanted != "all" {
        return fail(USAGE, call.fill("This feature flag is not supported by node {node}")?);
    }
    for flag in flags.iter().filter(|flag| flag["state"] != "enabled") {
        call.put(&format!("feature-flags/{}/enable", segment(&text(&flag["name"]))), json!({}))?;
    }
    Ok(Output::Done)
}
