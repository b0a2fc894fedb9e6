//! The properties of a workload's messages, and the fields of them that change with each message.

use std::ops::Range;

use leveret_message::{Properties, Table, Value};

use crate::progress::Nanos;
use crate::traffic::Stamp;
use crate::{Span, Workload};

const MILLISECOND: Nanos = 1_000_000;
/// Room for a stamp's id in hexadecimal.
const BLANK_KEY: &[u8] = &[b'0'; 16];

/// Each field has a fixed width, and is known by its place in the encoded properties.
pub struct Variables {
    delay: Option<(Range<usize>, Span)>,
    key: Option<Range<usize>>,
    /// With the number of priorities.
    priority: Option<(usize, u8)>,
    ttl: Option<(Range<usize>, Span)>,
    awaits_expiry: bool,
    rng: fastrand::Rng,
}

/// Returns the encoded properties, and what to patch in them if anything.
pub fn encode(workload: &Workload) -> (Vec<u8>, Option<Variables>) {
    // Fields are added in wire order, so each one ends the encoding as it stands then.
    let last = |width, properties: &Properties| {
        let end = properties.to_bytes().len();
        end - width..end
    };
    let header = |number| (format!("header-{number}"), Value::String(b"some-value"));
    let mut headers: Vec<_> = (0..workload.headers).map(header).collect();
    let mut add_header = |name: &str, value, width| {
        headers.push((name.into(), value));
        let table: Table = headers.iter().cloned().collect();
        last(width, &Properties { headers: Some(table.view()), ..Properties::default() })
    };
    let delay = workload.delay.map(|span| (add_header("x-delay", Value::I64(0), 8), span));
    let key = (workload.dedup)
        .then(|| add_header("x-deduplication-header", Value::String(BLANK_KEY), BLANK_KEY.len()));

    let table: Table = headers.iter().cloned().collect();
    let mut properties = Properties {
        headers: (!headers.is_empty()).then(|| table.view()),
        delivery_mode: workload.persistent.then_some(2),
        priority: workload.priorities,
        ..Properties::default()
    };
    let priority = workload.priorities.map(|count| (last(1, &properties).start, count));
    let longest_ttl = workload.ttl.map(|span| span.max.to_string());
    properties.expiration = longest_ttl.as_ref().map(String::as_bytes);
    let ttl = properties.expiration.map(|digits| last(digits.len(), &properties)).zip(workload.ttl);

    let varies = delay.is_some() || key.is_some() || priority.is_some() || ttl.is_some();
    let (awaits_expiry, rng) = (workload.expire, fastrand::Rng::new());
    let variables = Variables { delay, key, priority, ttl, awaits_expiry, rng };
    (properties.to_bytes(), varies.then_some(variables))
}

impl Variables {
    /// Returns how long the broker must hold the message back.
    pub fn patch(&mut self, properties: &mut [u8], stamp: Stamp) -> Nanos {
        let mut wait = 0;
        if let Some((place, span)) = self.delay.clone() {
            wait = span.draw(&mut self.rng);
            properties[place].copy_from_slice(&i64::from(wait).to_be_bytes());
        }
        if let Some(place) = self.key.clone() {
            write_digits::<16>(&mut properties[place], stamp.id());
        }
        if let Some((at, count)) = self.priority {
            properties[at] = (stamp.sequence % u64::from(count)) as u8 + 1;
        }
        if let Some((place, span)) = self.ttl.clone() {
            let ttl = span.draw(&mut self.rng);
            write_digits::<10>(&mut properties[place], ttl.into());
            if self.awaits_expiry {
                wait = ttl;
            }
        }
        Nanos::from(wait) * MILLISECOND
    }
}

/// Fills `slot`, with leading zeros.
fn write_digits<const BASE: u64>(slot: &mut [u8], mut number: u64) {
    for digit in slot.iter_mut().rev() {
        *digit = b"0123456789abcdef"[(number % BASE) as usize];
        number /= BASE;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The properties and the wait, in milliseconds, of the first messages of flow 1.
    fn messages(options: &str) -> impl Iterator<Item = (u64, Vec<u8>, u64)> {
        let (mut bytes, variables) = encode(&options.parse().unwrap());
        let mut variables = variables.unwrap();
        (0..200).map(move |sequence| {
            let wait = variables.patch(&mut bytes, Stamp { flow: 1, sequence, due_at: 0 });
            (sequence, bytes.clone(), wait / MILLISECOND)
        })
    }

    #[test]
    fn every_field_is_patched_in_its_own_place() {
        let options = "--headers 2 --persistent --delay 5..900 --dedup --priorities 3 --ttl 70";
        for (sequence, bytes, wait) in messages(options) {
            let properties = Properties::parse(&bytes).unwrap();
            let headers = properties.headers.unwrap();
            let key = format!("00000100{sequence:08x}");
            assert!((5..=900).contains(&wait) && properties.is_persistent());
            assert_eq!(headers.get("header-1"), Some(Value::String(b"some-value")));
            assert_eq!(headers.get("x-delay"), Some(Value::I64(wait as i64)));
            assert_eq!(headers.get("x-deduplication-header"), Some(Value::String(key.as_bytes())));
            assert_eq!(properties.priority, Some(sequence as u8 % 3 + 1));
            assert_eq!(properties.expiration, Some(&b"70"[..]));
        }
    }

    #[test]
    fn a_message_waits_for_its_ttl_only_if_it_is_meant_to_expire() {
        for (_, bytes, wait) in messages("--ttl 0..100 --expire") {
            let expiration = Properties::parse(&bytes).unwrap().expiration;
            assert_eq!(expiration, Some(format!("{wait:03}").as_bytes()));
        }
        assert!(messages("--ttl 1..100").all(|(.., wait)| wait == 0));
    }
}
