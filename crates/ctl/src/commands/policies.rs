//! Policies and runtime parameters.

use super::*;

const POLICY: &str = "policies/{vhost}/{name}";
const OPERATOR_POLICY: &str = "operator-policies/{vhost}/{name}";
const PARAMETER: &str = "parameters/{component}/{vhost}/{name}";
const GLOBAL_PARAMETER: &str = "global-parameters/{name}";
const POLICY_COLUMNS: &str = "vhost name pattern apply-to definition priority";

// A parameter's value may hold a password, so no banner repeats it.
#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command("set_policy <name> <pattern> <definition> --priority=0 --apply-to=all -p",
        "Apply a JSON definition to the queues or exchanges whose names match",
        "Setting policy \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
         with priority \"{priority}\" for vhost \"{vhost}\" ...", |call| set_policy(call, POLICY)),
    command("clear_policy <name> -p", "Delete a policy",
        "Clearing policy \"{name}\" on vhost \"{vhost}\" ...", |call| done(call.delete(POLICY)))
        .if_missing(UNAVAILABLE),
    command("list_policies -p", "List policies", "Listing policies for vhost \"{vhost}\" ...",
        |call| list(call, "policies/{vhost}", POLICY_COLUMNS)),
    command("set_operator_policy <name> <pattern> <definition> --priority=0 --apply-to=all -p",
        "Set limits that policies and arguments cannot exceed",
        "Setting operator policy override \"{name}\" for pattern \"{pattern}\" to \"{definition}\" \
         with priority \"{priority}\" for vhost \"{vhost}\" ...",
        |call| set_policy(call, OPERATOR_POLICY)),
    command("clear_operator_policy <name> -p", "Delete an operator policy",
        "Clearing operator policy \"{name}\" on vhost \"{vhost}\" ...",
        |call| done(call.delete(OPERATOR_POLICY))).if_missing(UNAVAILABLE),
    command("list_operator_policies -p", "List operator policies",
        "Listing operator policy overrides for vhost \"{vhost}\" ...",
        |call| list(call, "operator-policies/{vhost}", POLICY_COLUMNS)),
    command("set_parameter <component> <name> <value> -p", "Set a runtime parameter to a JSON value",
        "Setting runtime parameter \"{name}\" for component \"{component}\" in vhost \"{vhost}\" ...",
        |call| set_parameter(call, PARAMETER)),
    command("clear_parameter <component> <name> -p", "Delete a runtime parameter",
        "Clearing runtime parameter \"{name}\" for component \"{component}\" on vhost \"{vhost}\" ...",
        |call| done(call.delete(PARAMETER))).if_missing(UNAVAILABLE),
    command("list_parameters -p", "List runtime parameters",
        "Listing runtime parameters for vhost \"{vhost}\" ...", list_parameters),
    command("set_global_parameter <name> <value>", "Set a global parameter to a JSON value",
        "Setting global runtime parameter \"{name}\" ...",
        |call| set_parameter(call, GLOBAL_PARAMETER)),
    command("clear_global_parameter <name>", "Delete a global parameter",
        "Clearing global runtime parameter \"{name}\" ...",
        |call| done(call.delete(GLOBAL_PARAMETER))).if_missing(UNAVAILABLE),
    command("list_global_parameters", "List global parameters",
        "Listing global runtime parameters ...", |call| list(call, "global-parameters", "name value")),
];

fn set_policy(call: &Call, path: &str) -> Result<Output> {
    let policy = json!({
        "pattern": call.arg("pattern"),
        "definition": call.json("definition")?,
        "priority": call.parse::<i64>("priority")?,
        "apply-to": call.arg("apply-to"),
    });
    done(call.put(path, policy))
}

fn set_parameter(call: &Call, path: &str) -> Result<Output> {
    done(call.put(path, json!({"value": call.json("value")?})))
}

/// The API lists parameters by component first, so the virtual host is picked out here.
fn list_parameters(call: &Call) -> Result<Output> {
    call.get("policies/{vhost}?columns=name")?;
    let mut parameters = items(&call.get("parameters")?).to_vec();
    parameters.retain(|parameter| parameter["vhost"] == call.arg("vhost"));
    Ok(Columns::choose(call, "component name value")?.table(call, &parameters))
}
