//! Matching a message's headers against a binding's arguments.

use leveret_message::{TableRef, Value};
use smallvec::SmallVec;

use crate::arguments::show;
use crate::{Refusal, RefusalKind};

const MATCH: &[u8] = b"x-match";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mode {
    all: bool,
    with_x: bool,
}

impl Mode {
    pub fn of(arguments: TableRef<'_>) -> Result<Self, Refusal> {
        let (all, with_x) = match arguments.get(MATCH) {
            None | Some(Value::String(b"all")) => (true, false),
            Some(Value::String(b"any")) => (false, false),
            Some(Value::String(b"all-with-x")) => (true, true),
            Some(Value::String(b"any-with-x")) => (false, true),
            Some(other) => {
                let (kind, value) = (other.type_name(), show(other));
                return Err(RefusalKind::PreconditionFailed.because(match other {
                    Value::String(_) => format!(
                        "Invalid x-match field value <<\"{value}\">>; expected all, any, all-with-x, or any-with-x"
                    ),
                    _ => format!("Invalid x-match field type {kind} (value {value}); expected longstr"),
                }));
            }
        };
        Ok(Self { all, with_x })
    }
}

/// A message's headers, ready to be searched by many bindings.
pub(super) struct Sorted<'a>(SmallVec<[(&'a [u8], Value<'a>); 8]>);

impl<'a> Sorted<'a> {
    pub fn new(headers: TableRef<'a>) -> Self {
        let mut entries: SmallVec<_> = headers.iter().collect();
        entries.sort_by_key(|(key, _)| *key);
        Self(entries)
    }

    fn get(&self, key: &[u8]) -> Option<Value<'a>> {
        let (found, value) = *self.0.get(self.0.partition_point(|(name, _)| *name < key))?;
        (found == key).then_some(value)
    }

    pub fn satisfy(&self, arguments: TableRef<'_>) -> bool {
        let Ok(mode) = Mode::of(arguments) else { return false };
        let mut results = arguments
            .iter()
            .filter(|(key, _)| if mode.with_x { *key != MATCH } else { !key.starts_with(b"x-") })
            .map(|(key, wanted)| self.get(key).is_some_and(|actual| matches(wanted, actual)));
        if mode.all { results.all(|matched| matched) } else { results.any(|matched| matched) }
    }
}

/// A void value asks only that the header is present. Widths do not matter, but kinds do.
fn matches(wanted: Value<'_>, actual: Value<'_>) -> bool {
    fn widest(value: Value<'_>) -> Value<'_> {
        match value {
            Value::F32(number) => Value::F64(number.into()),
            Value::Bytes(bytes) => Value::String(bytes),
            _ => value.as_integer().map_or(value, Value::I64),
        }
    }
    wanted == Value::Void || widest(wanted) == widest(actual)
}
