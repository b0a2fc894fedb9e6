//! Reading a JSON object as people write them. An error names the key and never quotes the value,
//! which may be a secret.

use leveret_message::Table;
use leveret_topology::Name;
use serde_json::{Map, Value};

use crate::convert;
use crate::fault::Fault;

/// A key whose value is null counts as absent.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(Option<&'a Map<String, Value>>);

/// An empty body is an empty object.
pub(crate) fn parse(body: &[u8]) -> Result<Value, Fault> {
    let text = str::from_utf8(body).map_err(|_| Fault::bad("not_json: it is not UTF-8"))?;
    match text.trim_start_matches('\u{feff}') {
        text if text.trim().is_empty() => Ok(Value::Null),
        text => serde_json::from_str(text)
            .map_err(|error| Fault::bad(format_args!("not_json: {error}"))),
    }
}

pub(crate) fn required<T>(key: &str, value: Option<T>) -> Result<T, Fault> {
    value.ok_or_else(|| Fault::bad(format_args!("[{{key_missing,{key}}}]")))
}

impl<'a> Fields<'a> {
    /// Erlang writes an empty object as an empty list.
    pub fn of(value: &'a Value) -> Option<Self> {
        let is_nothing = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        (is_nothing || value.is_object()).then(|| Self(value.as_object()))
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        self.0.into_iter().flatten()
    }

    pub fn get(self, key: &str) -> Option<&'a Value> {
        self.0?.get(key).filter(|value| !value.is_null())
    }

    fn read<T>(
        self,
        key: &str,
        expected: &str,
        read: impl FnOnce(&'a Value) -> Option<T>,
    ) -> Result<Option<T>, Fault> {
        let wrong = || Fault::bad(format_args!("'{key}' must be {expected}"));
        self.get(key).map(|value| read(value).ok_or_else(wrong)).transpose()
    }

    pub fn text(self, key: &str) -> Result<Option<&'a str>, Fault> {
        self.read(key, "a string", Value::as_str)
    }

    pub fn required_text(self, key: &str) -> Result<&'a str, Fault> {
        required(key, self.text(key)?)
    }

    /// One that AMQP can carry.
    pub fn short_text(self, key: &str) -> Result<Option<&'a str>, Fault> {
        self.read(key, "a string of at most 255 bytes", |value| {
            value.as_str().filter(|text| text.len() <= 255)
        })
    }

    /// People also write it with a hyphen.
    pub fn routing_key(self) -> Result<Option<&'a str>, Fault> {
        Ok(self.short_text("routing_key")?.or(self.short_text("routing-key")?))
    }

    pub fn flag(self, key: &str) -> Result<Option<bool>, Fault> {
        self.read(key, "true or false", |value| {
            value.as_bool().or_else(|| value.as_str()?.parse().ok())
        })
    }

    pub fn number<T: TryFrom<i64>>(self, key: &str) -> Result<Option<T>, Fault> {
        self.read(key, "a whole number in its range", |value| {
            value.as_i64().or_else(|| value.as_str()?.parse().ok())?.try_into().ok()
        })
    }

    pub fn fraction(self, key: &str) -> Result<Option<f64>, Fault> {
        self.read(key, "a number that is not negative", |value| {
            value.as_f64().filter(|number| *number >= 0.0)
        })
    }

    pub fn object(self, key: &str) -> Result<Self, Fault> {
        Ok(self.read(key, "an object", Self::of)?.unwrap_or(Self(None)))
    }

    pub fn list(self, key: &str) -> Result<&'a [Value], Fault> {
        Ok(self.read(key, "a list", Value::as_array)?.map_or(&[], |items| items))
    }

    pub fn table(self, key: &str) -> Result<Table, Fault> {
        convert::table(self.object(key)?.iter())
            .map_err(|fault| Fault::bad(format_args!("'{key}' {fault}")))
    }

    /// A list, or a string with commas.
    pub fn words(self, key: &str) -> Result<Option<Vec<Name>>, Fault> {
        self.read(key, "a string or a list of strings", |value| {
            let words = match value {
                Value::String(text) => Some(text.split(',').collect()),
                _ => value.as_array()?.iter().map(Value::as_str).collect::<Option<Vec<_>>>(),
            };
            Some(
                words?
                    .into_iter()
                    .map(str::trim)
                    .filter(|word| !word.is_empty())
                    .map(Name::from)
                    .collect(),
            )
        })
    }
}
