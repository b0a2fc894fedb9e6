//! Where dead letters go, and the history that they carry.

use super::*;

/// `arguments`, and those that send dead letters straight to `queue`.
pub fn dying_into(queue: &str, arguments: FieldTable) -> FieldTable {
    merged(
        arguments,
        table! { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => queue },
    )
}

/// An entry of `x-death`, with the time that `Incoming::deaths` gives to all.
pub fn death(queue: &str, reason: &str, count: i64, exchange: &str, keys: &[&str]) -> FieldTable {
    table! {
        "queue" => queue,
        "reason" => reason,
        "count" => count,
        "exchange" => exchange,
        "routing-keys" => strings(keys),
        "time" => AMQPValue::Timestamp(0),
    }
}

/// The entry of a message that came to `queue` through the default exchange and died there once.
pub fn died_in(queue: &str, reason: &str) -> FieldTable {
    death(queue, reason, 1, "", &[queue])
}

impl Incoming {
    /// The entries of `x-death`. Their times must be recent, and are set to 0.
    #[track_caller]
    pub fn deaths(&self) -> Vec<FieldTable> {
        let Some(AMQPValue::FieldArray(entries)) = self.header("x-death") else {
            panic!("no x-death array in {:?}", self.properties)
        };
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs();
        let timeless = |entry: &AMQPValue| {
            let entry = entry.as_field_table().expect("an entry of x-death is not a table");
            let time = entry.inner().get("time").and_then(AMQPValue::as_timestamp);
            assert!(time.is_some_and(|time| time.abs_diff(now) < 120), "the time in {entry:?}");
            merged(entry.clone(), table! { "time" => AMQPValue::Timestamp(0) })
        };
        entries.as_slice().iter().map(timeless).collect()
    }
}
