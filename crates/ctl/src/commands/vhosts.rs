//! Virtual hosts and their limits.

use super::*;

const VHOST: &str = "vhosts/{vhost}";
const PROTECTION: &str = "vhosts/{vhost}/deletion/protection";
const LIMITS: &str = "vhost-limits/{vhost}";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("add_vhost <vhost> --description= --tags= --default-queue-type=",
        "Create a virtual host", "Adding vhost \"{vhost}\" ...",
        |call| describe(call, found(call.get(VHOST))?.unwrap_or_default())),
    command("update_vhost_metadata <vhost> --description= --tags= --default-queue-type=",
        "Change what is given, and keep the rest", "Updating metadata of vhost \"{vhost}\" ...",
        |call| describe(call, call.get(VHOST)?)),
    command("set_vhost_tags <vhost> <tags>...", "Replace a virtual host's tags",
        "Setting tags for virtual host \"{vhost}\" to [{tags}] ...",
        |call| describe(call, call.get(VHOST)?)),
    command("delete_vhost <vhost>", "Delete a virtual host with all that it holds",
        "Deleting vhost \"{vhost}\" ...", |call| match call.delete(VHOST) {
            Err(error) if status(&error) == Some(412) => fail(BAD_DATA, error.to_string()),
            answer => done(answer),
        }),
    command("enable_vhost_deletion_protection <vhost>", "Refuse to delete a virtual host",
        "Protecting virtual host \"{vhost}\" from removal ...",
        |call| done(call.post(PROTECTION, json!({})))),
    command("disable_vhost_deletion_protection <vhost>", "Allow it again",
        "Removing deletion protection from virtual host \"{vhost}\" ...",
        |call| done(call.delete(PROTECTION))),
    command("set_vhost_limits <definition> -p",
        "Replace max-connections and max-queues, from a JSON object",
        "Setting vhost limits to \"{definition}\" for vhost \"{vhost}\" ...", |call| {
            let limits = put_limits(call, LIMITS)?;
            clear_limits(call, LIMITS, |name| limits.contains_key(name))
        }),
    command("clear_vhost_limits -p", "Clear a virtual host's limits",
        "Clearing vhost \"{vhost}\" limits ...", |call| clear_limits(call, LIMITS, |_| false)),
    command("list_vhost_limits -p --global", "Show the limits of one virtual host, or of all",
        "Listing vhost limits ...", |call| list_limits(call, LIMITS, "vhost limits=value")),
];

/// Writes the metadata of `current`, with the arguments on top.
fn describe(call: &Call, current: Value) -> Result<Output> {
    let given = [
        ("description", call.optional("description").map(Value::from)),
        ("tags", call.optional("tags").map(|_| call.list("tags").into())),
        ("default_queue_type", call.optional("default-queue-type").map(Value::from)),
        ("tracing", None),
    ];
    let metadata = given.into_iter().filter_map(|(field, given)| {
        let kept = current.get(field).filter(|value| *value != "undefined");
        Some((field, given.or(kept.cloned())?))
    });
    done(call.put(VHOST, metadata.collect()))
}
