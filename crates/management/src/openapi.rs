//! The OpenAPI document, made from the table of routes, and the page that is made from it.

use std::fmt::Write;

use serde_json::{Value, json};

use crate::call::Call;
use crate::fault::{Answer, content, ok};
use crate::routes::{ROUTES, Route};

const INTRODUCTION: &str = "Log in with HTTP Basic. Bodies are JSON. Names in paths are percent-encoded, so the \
    default virtual host is %2F, and the default exchange is amq.default. Lists take page, page_size, name, \
    use_regex, sort, sort_reverse and columns. Samples come with lengths_age and lengths_incr, in seconds, and \
    likewise for msg_rates, data_rates and node_stats.";
const STYLE: &str = "body{font:15px system-ui;margin:2em auto;max-width:75em;padding:0 1em}\
    table{border-collapse:collapse}td,th{border-top:1px solid #8884;padding:.4em .8em;text-align:left;vertical-align:top}\
    :root{color-scheme:light dark}";

fn operation(route: &Route) -> Value {
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameter =
        |name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}});
    let (summary, example) = route.about.split_once(" {").unzip();
    let mut operation = json!({
        "summary": summary.unwrap_or(route.about),
        "description": route.role.describe(),
        "parameters": Vec::from_iter(names.map(parameter)),
        "responses": {"2XX": {"description": "Done"}, "4XX": {"description": "Refused, with an error and a reason"}},
    });
    if let Some(example) =
        example.and_then(|rest| serde_json::from_str::<Value>(&format!("{{{rest}")).ok())
    {
        operation["requestBody"] = json!({"content": {"application/json": {"schema": {"type": "object"}, "example": example}}});
    }
    if route.role.is_open() {
        operation["security"] = json!([]);
    }
    operation
}

fn describe_all() -> Value {
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "Leveret HTTP API", "version": crate::VERSION, "description": INTRODUCTION},
        "components": {"securitySchemes": {"basic": {"type": "http", "scheme": "basic"}}},
        "security": [{"basic": []}],
    });
    for route in ROUTES {
        document["paths"][format!("/api{}", route.path)][route.method.to_lowercase()] =
            operation(route);
    }
    document
}

pub(crate) async fn document(_: Call) -> Answer {
    ok(describe_all())
}

/// All of its text is the program's own, and has no markup.
pub(crate) async fn page(_: Call) -> Answer {
    let mut page = format!(
        "<!doctype html><html lang=en><meta charset=utf-8><meta name=viewport content='width=device-width'>\
         <title>Leveret HTTP API</title><style>{STYLE}</style><h1>Leveret HTTP API</h1><p>{INTRODUCTION} \
         See also <a href=openapi.json>openapi.json</a>.<table><tr><th>Method<th>Path<th>What it does<th>Who may call it"
    );
    let document = describe_all();
    for (path, methods) in document["paths"].as_object().into_iter().flatten() {
        for (method, operation) in methods.as_object().into_iter().flatten() {
            let [summary, role] =
                ["summary", "description"].map(|key| operation[key].as_str().unwrap_or_default());
            let example = operation.pointer("/requestBody/content/application~1json/example");
            let example =
                example.map(|body| format!("<br><code>{body}</code>")).unwrap_or_default();
            _ = write!(
                page,
                "<tr><td>{}<td><code>{path}</code><td>{summary}{example}<td>{role}",
                method.to_uppercase()
            );
        }
    }
    Ok(content("text/html; charset=utf-8", page + "</table>"))
}
