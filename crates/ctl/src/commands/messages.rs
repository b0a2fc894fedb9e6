//! Queues and the messages in them. All but the first two commands go beyond RabbitMQ.

use std::io::{self, Write};

use super::*;

const PAGE: usize = 500;
const MESSAGES: &str = "id exchange routing_key redelivered payload_bytes payload_encoding payload \
    | properties headers=properties.headers due";
const DELAYED: &str = "id due routing_key payload_bytes payload_encoding payload \
    | properties headers=properties.headers";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("purge_queue <queue> -p", "Delete a queue's ready messages",
        "Purging queue '{queue}' in vhost '{vhost}' ...",
        |call| done(call.delete("queues/{vhost}/{queue}/contents"))),
    command("delete_queue <queue> -e/--if-empty -u/--if-unused -p", "Delete a queue",
        "Deleting queue '{queue}' on vhost '{vhost}' ...", delete_queue).if_missing(USAGE),
    command("pause_queue <queue> -p", "Stop a queue's deliveries, across restarts too",
        "Pausing queue '{queue}' in vhost '{vhost}' ...",
        |call| done(call.put("queues/{vhost}/{queue}/pause", json!({})))),
    command("resume_queue <queue> -p", "Let it deliver again",
        "Resuming queue '{queue}' in vhost '{vhost}' ...",
        |call| done(call.put("queues/{vhost}/{queue}/resume", json!({})))),
    command("list_messages <queue> [columns]... --state=ready --after= --limit=20 --truncate=1024 -p",
        "Browse ready, unacknowledged or waiting messages, changing nothing",
        "Listing {state} messages of queue '{queue}' in vhost '{vhost}' ...",
        |call| browse(call, "queues/{vhost}/{queue}/messages?state={state}&", MESSAGES)),
    command("delete_messages <queue> <ids>... -p", "Delete messages by id",
        "Deleting messages of queue '{queue}' in vhost '{vhost}' ...",
        |call| act(call, "queues/{vhost}/{queue}/messages/delete", "Deleted", json!({}))),
    command("move_messages <queue> [ids]... --all --exchange= --routing-key= --to-queue= -p",
        "Move messages to an exchange or to a queue",
        "Moving messages of queue '{queue}' in vhost '{vhost}' ...", move_messages),
    command("replay_messages <queue> [ids]... --all -p",
        "Send dead letters back to the queues where they died",
        "Replaying messages of queue '{queue}' in vhost '{vhost}' ...",
        |call| act(call, "queues/{vhost}/{queue}/messages/replay", "Replayed", json!({}))),
    command("list_delayed_messages <from-exchange> [columns]... --after= --limit=20 --truncate=1024 -p",
        "Browse the messages that a delayed exchange holds",
        "Listing delayed messages of exchange '{from-exchange}' in vhost '{vhost}' ...",
        |call| browse(call, "exchanges/{vhost}/{from-exchange}/delayed?", DELAYED)),
    command("cancel_delayed_messages <from-exchange> [ids]... --all -p",
        "Delete delayed messages before they are routed",
        "Cancelling delayed messages of exchange '{from-exchange}' in vhost '{vhost}' ...",
        |call| act(call, "exchanges/{vhost}/{from-exchange}/delayed/cancel", "Cancelled", json!({}))),
    command("explain_route <from-exchange> [routing-key] --headers={} -p",
        "Show where a message would go, and by which bindings",
        "Routing key '{routing-key}' from exchange '{from-exchange}' in vhost '{vhost}' ...", explain),
];

fn delete_queue(call: &Call) -> Result<Output> {
    let queue = call.get("queues/{vhost}/{queue}?columns=messages_ready")?;
    let (empty, unused) = (call.flag("if-empty"), call.flag("if-unused"));
    call.delete(&format!("queues/{{vhost}}/{{queue}}?if-empty={empty}&if-unused={unused}"))?;
    let ready = queue["messages_ready"].as_u64().unwrap_or(0);
    Ok(Output::Message(format!("Queue was successfully deleted with {ready} ready messages")))
}

/// `path` ends where another query parameter can follow.
fn browse(call: &Call, path: &str, spec: &'static str) -> Result<Output> {
    let columns = Columns::choose(call, spec)?;
    let (limit, truncate): (usize, u64) = (call.parse("limit")?, call.parse("truncate")?);
    let mut next = call.optional("after").map(String::from);
    let mut messages = Vec::new();
    while messages.len() < limit {
        let size = PAGE.min(limit - messages.len());
        let after = next.map(|id| format!("&after={}", segment(&id))).unwrap_or_default();
        let page = call.get(&format!("{path}limit={size}&truncate={truncate}{after}"))?;
        messages.extend_from_slice(items(&page["items"]));
        next = page["next"].as_str().map(String::from);
        if next.is_none() {
            break;
        }
    }
    if let Some(id) = next.filter(|_| !call.is_quiet()) {
        let _ = writeln!(io::stderr(), "There are more: continue with --after {}", segment(&id));
    }
    Ok(columns.table(call, &messages))
}

fn move_messages(call: &Call) -> Result<Output> {
    let target = match ["to-queue", "exchange", "routing-key"].map(|name| call.optional(name)) {
        [Some(queue), None, None] => json!({"exchange": "", "routing_key": queue}),
        [None, Some(exchange), Some(key)] => json!({"exchange": exchange, "routing_key": key}),
        [None, Some(exchange), None] => json!({"exchange": exchange}),
        _ => return fail(USAGE, "give --to-queue, or --exchange with or without --routing-key"),
    };
    act(call, "queues/{vhost}/{queue}/messages/move", "Moved", target)
}

/// Posts `request` with the chosen messages. It is an error if any of them was passed over.
fn act(call: &Call, path: &str, verb: &str, mut request: Value) -> Result<Output> {
    let ids = std::collections::BTreeSet::from_iter(call.list("ids"));
    match (ids.is_empty(), call.flag("all")) {
        (false, false) => request["ids"] = json!(ids),
        (true, true) => request["all"] = true.into(),
        _ => return fail(USAGE, "give either the ids of messages or --all"),
    }
    let answer = call.post(path, request)?;
    let [count, kept] = ["count", "kept"].map(|field| answer[field].as_u64().unwrap_or(0));
    let outcome = format!("{verb} {count} messages");
    let causes = "unroutable, refused by a full queue, or not dead letters";
    match (kept, (ids.len() as u64).saturating_sub(count + kept)) {
        (0, 0) => Ok(Output::Report(vec![outcome], answer)),
        (0, missing) => fail(BAD_DATA, format!("{outcome}; {missing} were not found")),
        _ => fail(UNAVAILABLE, format!("{outcome}; {kept} stay where they were: {causes}")),
    }
}

fn explain(call: &Call) -> Result<Output> {
    let request = json!({"routing_key": call.arg("routing-key"), "headers": call.json("headers")?});
    let route = call.post("exchanges/{vhost}/{from-exchange}/explain", request)?;
    let mut lines = Vec::new();
    for binding in items(&route["bindings"]) {
        let [source, kind, destination, key, arguments] =
            ["source", "destination_type", "destination", "routing_key", "arguments"]
                .map(|field| text(&binding[field]));
        let arguments = if arguments == "{}" { "".into() } else { format!(" and {arguments}") };
        lines.push(format!(
            "Binding: '{source}' to {kind} '{destination}' with key '{key}'{arguments}"
        ));
    }
    for step in items(&route["alternates"]) {
        let [source, destination] = ["source", "destination"].map(|field| text(&step[field]));
        lines.push(format!("Alternate exchange: '{source}' to '{destination}'"));
    }
    lines.extend(
        items(&route["delayed_by"]).iter().map(|name| format!("Delayed by: {}", text(name))),
    );
    lines.extend(items(&route["queues"]).iter().map(|name| format!("Queue: {}", text(name))));
    if items(&route["queues"]).is_empty() {
        lines.push("No queue would get the message".into());
    }
    Ok(Output::Report(lines, route))
}
