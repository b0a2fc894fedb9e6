//! Between JSON and AMQP's tables, properties and messages.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use leveret_message::wire::Field;
use leveret_message::{ArrayRef, Message, Properties, Table, TableRef, Value as Amqp};
use serde_json::{Map, Value, json};

use crate::fault::Fault;
use crate::fields::Fields;

/// So that it fits a frame of the usual size, with the rest of a message's properties.
const MAX_TABLE_BYTES: usize = 120 << 10;

pub(crate) fn table<'a>(
    entries: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Result<Table, String> {
    let bytes = write_entries(entries)?;
    if bytes.len() > MAX_TABLE_BYTES {
        return Err(format!("takes more than {MAX_TABLE_BYTES} bytes"));
    }
    TableRef::parse(&bytes).map(Table::from).map_err(|error| format!("is not valid: {error}"))
}

fn write_entries<'a>(
    entries: impl Iterator<Item = (&'a String, &'a Value)>,
) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    for (key, value) in entries {
        if key.len() > 255 {
            return Err("has a key of more than 255 bytes".into());
        }
        key.as_bytes().write(&mut bytes);
        write_value(value, &mut bytes)?;
    }
    Ok(bytes)
}

fn write_value(value: &Value, out: &mut Vec<u8>) -> Result<(), String> {
    match value {
        Value::Null => Amqp::Void.write(out),
        Value::Bool(flag) => Amqp::Bool(*flag).write(out),
        Value::Number(number) => number
            .as_i64()
            .map_or(Amqp::F64(number.as_f64().unwrap_or_default()), Amqp::I64)
            .write(out),
        Value::String(text) => Amqp::String(text.as_bytes()).write(out),
        Value::Array(items) => {
            let mut bytes = Vec::new();
            items.iter().try_for_each(|item| write_value(item, &mut bytes))?;
            Amqp::Array(ArrayRef::from_written(&bytes)).write(out);
        }
        Value::Object(entries) => Amqp::Table(table(entries.iter())?.view()).write(out),
    }
    Ok(())
}

fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| format!("Not UTF-8, base64 is: {}", BASE64.encode(bytes)), String::from)
}

pub(crate) fn json_of(table: TableRef<'_>) -> Value {
    table.iter().map(|(key, value)| (text(key), value_json(value))).collect()
}

fn value_json(value: Amqp<'_>) -> Value {
    match value {
        Amqp::Bool(flag) => flag.into(),
        Amqp::F32(number) => number.into(),
        Amqp::F64(number) => number.into(),
        Amqp::Decimal { scale, value } => (f64::from(value) / 10_f64.powi(scale.into())).into(),
        Amqp::Timestamp(seconds) => seconds.into(),
        Amqp::String(bytes) | Amqp::Bytes(bytes) => text(bytes).into(),
        Amqp::Array(items) => items.iter().map(value_json).collect(),
        Amqp::Table(table) => json_of(table),
        _ => value.as_integer().into(),
    }
}

/// The properties that are text, by their names in JSON.
fn texts<'p, 'a>(all: &'p mut Properties<'a>) -> [(&'static str, &'p mut Option<&'a [u8]>); 10] {
    [
        ("content_type", &mut all.content_type),
        ("content_encoding", &mut all.content_encoding),
        ("correlation_id", &mut all.correlation_id),
        ("reply_to", &mut all.reply_to),
        ("expiration", &mut all.expiration),
        ("message_id", &mut all.message_id),
        ("type", &mut all.kind),
        ("user_id", &mut all.user_id),
        ("app_id", &mut all.app_id),
        ("cluster_id", &mut all.cluster_id),
    ]
}

/// Encodes a message's properties.
pub(crate) fn properties(fields: Fields<'_>) -> Result<Vec<u8>, Fault> {
    let headers = fields.get("headers").map(|_| fields.table("headers")).transpose()?;
    let mut properties = Properties {
        headers: headers.as_ref().map(Table::view),
        delivery_mode: fields.number("delivery_mode")?,
        priority: fields.number("priority")?,
        timestamp: fields.number("timestamp")?,
        ..Properties::default()
    };
    for (key, place) in texts(&mut properties) {
        *place = fields.short_text(key)?.map(str::as_bytes);
    }
    Ok(properties.to_bytes())
}

/// How bodies are shown.
#[derive(Clone, Copy)]
pub(crate) struct Payloads {
    always_base64: bool,
    truncate: usize,
}

impl Payloads {
    pub fn new(encoding: Option<&str>, truncate: Option<usize>) -> Result<Self, Fault> {
        let always_base64 = match encoding.unwrap_or("auto") {
            "auto" => false,
            "base64" => true,
            other => {
                return Err(Fault::bad(format_args!(
                    "unsupported encoding '{other}': use auto or base64"
                )));
            }
        };
        Ok(Self { always_base64, truncate: truncate.unwrap_or(usize::MAX) })
    }

    pub fn show(self, message: &Message<'_>, redelivered: bool) -> Value {
        let mut all = Properties::parse(message.properties).unwrap_or_default();
        let numbers = [
            ("delivery_mode", all.delivery_mode.map(u64::from)),
            ("priority", all.priority.map(u64::from)),
            ("timestamp", all.timestamp),
        ];
        let mut properties = Map::from_iter(
            numbers.into_iter().filter_map(|(key, number)| Some((key.into(), number?.into()))),
        );
        properties.extend(all.headers.map(|headers| ("headers".into(), json_of(headers))));
        properties.extend(
            texts(&mut all)
                .into_iter()
                .filter_map(|(key, bytes)| Some((key.into(), text((*bytes)?).into()))),
        );
        let (payload, encoding) =
            match str::from_utf8(message.body).ok().filter(|_| !self.always_base64) {
                Some(text) => (text[..text.floor_char_boundary(self.truncate)].into(), "string"),
                None => (
                    BASE64.encode(&message.body[..self.truncate.min(message.body.len())]),
                    "base64",
                ),
            };
        json!({
            "exchange": text(message.exchange),
            "routing_key": text(message.routing_key),
            "redelivered": redelivered || message.is_suspect(),
            "properties": properties,
            "payload": payload,
            "payload_encoding": encoding,
            "payload_bytes": message.body.len(),
        })
    }
}

/// Adds the fields of `more` to the object `all`.
pub(crate) fn merged(mut all: Value, more: Value) -> Value {
    if let (Some(all), Value::Object(more)) = (all.as_object_mut(), more) {
        all.extend(more);
    }
    all
}
