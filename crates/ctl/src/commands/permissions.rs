//! What users may do in virtual hosts.

use super::*;

const PERMISSIONS: &str = "permissions/{vhost}/{user}";
const TOPICS: &str = "topic-permissions/{vhost}/{user}";

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("set_permissions <user> <configure> <write> <read> -p",
        "Grant a user the names that three patterns match",
        "Setting permissions for user \"{user}\" in vhost \"{vhost}\" ...",
        |call| grant(call, PERMISSIONS, &["configure", "write", "read"])),
    command("set_permissions_globally <user> <configure> <write> <read>",
        "The same in every existing virtual host",
        "Setting permissions for user \"{user}\" in all virtual hosts ...", grant_everywhere),
    command("clear_permissions <user> -p", "Take a virtual host away from a user",
        "Clearing permissions for user \"{user}\" in vhost \"{vhost}\" ...",
        |call| revoke(call, PERMISSIONS)),
    command("list_permissions -p", "List the permissions in a virtual host",
        "Listing permissions for vhost \"{vhost}\" ...",
        |call| list(call, "vhosts/{vhost}/permissions", "user configure write read")),
    command("list_user_permissions <user>", "List a user's permissions",
        "Listing permissions for user \"{user}\" ...",
        |call| list(call, "users/{user}/permissions", "vhost configure write read"))
        .if_missing(UNAVAILABLE),
    command("set_topic_permissions <user> <exchange> <write> <read> -p",
        "Limit a user to the routing keys that two patterns match",
        "Setting topic permissions on \"{exchange}\" for user \"{user}\" in vhost \"{vhost}\" ...",
        |call| grant(call, TOPICS, &["exchange", "write", "read"])),
    command("clear_topic_permissions <user> [exchange] -p",
        "Lift those limits from one exchange, or from all",
        "Clearing topic permissions for user \"{user}\" in vhost \"{vhost}\" ...",
        |call| match call.optional("exchange") {
            Some(_) => revoke(call, "topic-permissions/{vhost}/{user}/{exchange}"),
            None => revoke(call, TOPICS),
        }),
    command("list_topic_permissions -p", "List the topic permissions in a virtual host",
        "Listing topic permissions for vhost \"{vhost}\" ...",
        |call| list(call, "vhosts/{vhost}/topic-permissions", "user exchange write read")),
    command("list_user_topic_permissions <user>", "List a user's topic permissions",
        "Listing topic permissions for user \"{user}\" ...",
        |call| list(call, "users/{user}/topic-permissions", "vhost exchange write read"))
        .if_missing(UNAVAILABLE),
];

fn body(call: &Call, fields: &[&str]) -> Value {
    fields.iter().map(|&field| (field, call.arg(field))).collect()
}

fn grant(call: &Call, path: &str, fields: &[&str]) -> Result<Output> {
    if found(call.get("vhosts/{vhost}"))?.is_none() {
        return fail(UNAVAILABLE, call.fill("Virtual host {vhost} does not exist")?);
    }
    done(call.put(path, body(call, fields)))
}

fn grant_everywhere(call: &Call) -> Result<Output> {
    for vhost in fields(&call.get("vhosts?columns=name")?, "name") {
        let path = format!("permissions/{}/{{user}}", segment(&vhost));
        call.put(&path, body(call, &["configure", "write", "read"]))?;
    }
    Ok(Output::Done)
}

/// A mistyped virtual host must not look like a right taken away.
fn revoke(call: &Call, path: &str) -> Result<Output> {
    call.get("vhosts/{vhost}")?;
    done_or_absent(call.delete(path))
}
