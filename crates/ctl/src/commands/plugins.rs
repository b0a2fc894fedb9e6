//! `leveret plugins`. A running node is asked and told; a stopped one's file is read and written.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;

use super::lifecycle::is_up;
use super::*;
use crate::plugins::{ALL, FILE, Plugin, Plugins, find};

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("list [pattern] -m/--minimal -v/--verbose -E/--enabled -e/--implicitly-enabled",
        "List the plugins whose names match", "", list_plugins),
    command("enable [plugins]... --all --online --offline", "Enable plugins and what they need", "",
        |call| change(call, "Enabling", |plugins| {
            named(call)?.iter().for_each(|plugin| plugins.set(plugin, true));
            Ok(())
        })),
    command("disable [plugins]... --all --online --offline", "Disable plugins and what needs them", "",
        |call| change(call, "Disabling", |plugins| {
            // What Leveret does not have is as disabled as it can be.
            let known = ALL.iter().filter(|plugin| is_named(call, plugin));
            known.for_each(|plugin| plugins.set(plugin, false));
            Ok(())
        })),
    command("set [plugins]... --online --offline", "Enable these plugins and disable the rest", "",
        |call| change(call, "Setting", |plugins| {
            ALL.iter().for_each(|plugin| plugins.set(plugin, false));
            named(call)?.iter().for_each(|plugin| plugins.set(plugin, true));
            Ok(())
        })),
    command("is_enabled <plugins>... --online --offline", "Fail unless all of these are enabled",
        "Asking if {plugins} is enabled...", is_enabled),
    command("directories --online --offline", "Show where the choice of plugins is kept",
        "Listing plugin directories", directories),
];

/// The plugins in effect, and whether that is on a running node.
fn current(call: &Call) -> Result<(Plugins, bool)> {
    let is_online = match (call.flag("online"), call.flag("offline")) {
        (true, true) => return fail(USAGE, "give --online or --offline, not both"),
        (false, false) => call.options.url.is_some() || is_up(call)?,
        (online, _) => online,
    };
    if !is_online {
        return Ok((Plugins::load(&call.local_directory()?)?, false));
    }
    let mut plugins = Plugins::default();
    for plugin in items(&call.get("plugins")?).iter().filter(|plugin| plugin["enabled"] == false) {
        find(&text(&plugin["name"])).inspect(|plugin| plugins.set(plugin, false));
    }
    Ok((plugins, true))
}

fn is_named(call: &Call, plugin: &Plugin) -> bool {
    call.flag("all") || call.list("plugins").contains(&plugin.name)
}

fn named(call: &Call) -> Result<Vec<&'static Plugin>> {
    let unknown = call.list("plugins").into_iter().filter(|name| find(name).is_none());
    match &Vec::from_iter(unknown)[..] {
        [] => Ok(ALL.iter().filter(|plugin| is_named(call, plugin)).collect()),
        unknown => {
            let (names, why) = (unknown.join(", :"), "Leveret has only what `plugins list` shows");
            fail(SOFTWARE, format!("{{:plugins_not_found, [:{names}]}}: {why}"))
        }
    }
}

fn change(call: &Call, verb: &str, edit: impl Fn(&mut Plugins) -> Result<()>) -> Result<Output> {
    if verb != "Setting" && call.list("plugins").is_empty() != call.flag("all") {
        return fail(USAGE, "give either the names of plugins or --all");
    }
    let (directory, (before, is_online)) = (call.local_directory()?, current(call)?);
    call.say(&format!(
        "{verb} plugins on {}:",
        if is_online { "node {node}" } else { "the node" }
    ))?;
    call.say("{plugins}")?;
    let mut after = before.clone();
    edit(&mut after)?;
    let only_in = |one: &Plugins, other: Option<&Plugins>| {
        let names = ALL.iter().map(|plugin| plugin.name).filter(|name| one.is_enabled(name));
        Vec::from_iter(names.filter(|name| !other.is_some_and(|other| other.is_enabled(name))))
    };
    let (set, enabled, disabled) =
        (only_in(&after, None), only_in(&after, Some(&before)), only_in(&before, Some(&after)));
    if is_online {
        disabled.iter().try_for_each(|name| call.delete(&format!("plugins/{name}")).map(drop))?;
        enabled
            .iter()
            .try_for_each(|name| call.put(&format!("plugins/{name}"), json!({})).map(drop))?;
    } else if after != before {
        DirBuilder::new().recursive(true).mode(0o700).create(&directory)?;
        after.save(&directory)?;
    }

    let mut lines = Vec::new();
    for (participle, names) in
        [("configured", &set), ("enabled", &enabled), ("disabled", &disabled)]
    {
        if !names.is_empty() {
            lines.push(format!("The following plugins have been {participle}:"));
            lines.extend(names.iter().map(|name| format!("  {name}")));
        }
    }
    lines.push(match (after == before, is_online) {
        (true, _) => "Plugin configuration unchanged.".into(),
        (_, false) => "Offline change; changes will take effect at broker restart.".into(),
        _ if disabled.is_empty() => format!("started {} plugins.", enabled.len()),
        _ if enabled.is_empty() => format!("stopped {} plugins.", disabled.len()),
        _ => format!("stopped {} plugins and started {} plugins.", disabled.len(), enabled.len()),
    });
    let mode = if is_online { "online" } else { "offline" };
    Ok(Output::Report(
        lines,
        json!({"mode": mode, "set": set, "enabled": enabled, "disabled": disabled}),
    ))
}

fn is_enabled(call: &Call) -> Result<Output> {
    let (plugins, _) = current(call)?;
    match call.list("plugins").iter().find(|name| !plugins.is_enabled(name)) {
        Some(name) => fail(UNAVAILABLE, format!("Plugin {name} is not enabled")),
        None => message(call, "Plugin {plugins} is enabled"),
    }
}

fn list_plugins(call: &Call) -> Result<Output> {
    let pattern = call.optional("pattern").unwrap_or(".*");
    let matcher = regex_lite::Regex::new(pattern)
        .or_else(|error| fail(USAGE, format!("bad pattern: {error}")))?;
    let (running, is_online) = current(call)?;
    // After an offline change, the file is ahead of the running node.
    let configured = match call.options.url {
        None => Plugins::load(&call.local_directory()?)?,
        Some(_) => running.clone(),
    };
    let (mut lines, mut plugins) = (Vec::new(), Vec::new());
    if !call.is_quiet() {
        lines.push(format!("Listing plugins with pattern \"{pattern}\" ..."));
    }
    if !call.is_quiet() && !call.flag("minimal") {
        lines.push(" Configured: E = explicitly enabled; e = implicitly enabled".into());
        let status = if is_online { "* = running on {node}" } else { "[the node is not running]" };
        lines.extend([format!(" | Status: {}", call.fill(status)?), " |/".into()]);
    }
    let matching = Vec::from_iter(ALL.iter().filter(|plugin| matcher.is_match(plugin.name)));
    let width = matching.iter().map(|plugin| plugin.name.len()).max().unwrap_or(0);
    for &Plugin { name, description, needs, .. } in matching {
        let is_needed = ALL
            .iter()
            .any(|other| configured.is_enabled(other.name) && other.needs.contains(&name));
        let (mark, state) = match (configured.is_enabled(name), is_needed) {
            (true, false) => ('E', "enabled"),
            (true, true) if call.flag("implicitly-enabled") || !call.flag("enabled") => {
                ('e', "implicit")
            }
            (false, _) if !(call.flag("implicitly-enabled") || call.flag("enabled")) => {
                (' ', "not_enabled")
            }
            _ => continue,
        };
        let is_running = is_online && running.is_enabled(name);
        let marks = format!("[{mark}{}]", if is_running { '*' } else { ' ' });
        match (call.flag("minimal"), call.flag("verbose")) {
            (true, _) => lines.push(name.into()),
            (_, false) => lines.push(format!("{marks} {name:width$} {RABBITMQ_VERSION}")),
            (_, true) => lines.extend([
                format!("{marks} {name}"),
                format!("     Version:      {RABBITMQ_VERSION}"),
                format!("     Dependencies: [{}]", needs.join(",")),
                format!("     Description:  {description}"),
            ]),
        }
        plugins.push(json!({"name": name, "enabled": state, "running": is_running, "version": RABBITMQ_VERSION}));
    }
    let status = if is_online { "running" } else { "node_down" };
    Ok(Output::Report(lines, json!({"status": status, "plugins": plugins})))
}

/// Nothing is loaded from anywhere, so both directories are the data directory.
fn directories(call: &Call) -> Result<Output> {
    let directory = call.local_directory()?;
    current(call)?;
    let [file, directory] =
        [directory.join(FILE), directory].map(|path| path.display().to_string());
    let lines = vec![
        format!("Plugin archives directory: {directory}"),
        format!("Plugin expansion directory: {directory}"),
        format!("Enabled plugins file: {file}"),
    ];
    let json = json!({"plugins_dir": directory, "plugins_expand_dir": directory, "enabled_plugins_file": file});
    Ok(Output::Report(lines, json))
}
