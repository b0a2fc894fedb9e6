//! The `x-` arguments that the broker knows: which values are valid, and which must match when
//! something is declared again. Unknown arguments are kept and mean nothing.

use leveret_message::{TableRef, Value};

use crate::{QueueSpec, Refusal, RefusalKind, Resource};

pub(crate) const ALTERNATE_EXCHANGE: &str = "alternate-exchange";
const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const QUEUE_TYPE: &str = "x-queue-type";
/// Ten years, in milliseconds.
const MAX_TTL: i128 = 315_360_000_000;

/// Says what is wrong with a value, in RabbitMQ's words.
type Rule = fn(Value<'_>, TableRef<'_>) -> Result<(), String>;

#[derive(Clone, Copy)]
enum Support {
    /// Tunes a mechanism that Leveret has no need of.
    Unneeded,
    /// Refused unless it asks for what every queue does anyway.
    Only(Value<'static>),
    NotYet,
}

/// In the order in which RabbitMQ checks them.
#[rustfmt::skip]
const QUEUE_ARGUMENTS: [(&str, Support, Rule); 14] = [
    ("x-expires", Support::NotYet, |value, _| match integer(value)? {
        0 => Err("{value_zero,0}".into()),
        millis => check_ttl(millis.into()),
    }),
    ("x-message-ttl", Support::NotYet, |value, _| check_ttl(integer(value)?.into())),
    (DEAD_LETTER_EXCHANGE, Support::NotYet, |_, _| Ok(())),
    ("x-dead-letter-routing-key", Support::NotYet, |value, all| {
        text(value)?;
        all.get(DEAD_LETTER_EXCHANGE).map(drop).ok_or("routing_key_but_no_dlx_defined".into())
    }),
    ("x-max-length", Support::NotYet, |value, _| natural(value).map(drop)),
    ("x-max-length-bytes", Support::NotYet, |value, _| natural(value).map(drop)),
    ("x-max-priority", Support::NotYet, |value, _| match natural(value)? {
        levels @ 256.. => Err(format!("{{max_value_exceeded,{levels}}}")),
        _ => Ok(()),
    }),
    // Without a length limit nothing overflows.
    ("x-overflow", Support::Unneeded, |value, _| {
        one_of(value, &["drop-head", "reject-publish", "reject-publish-dlx"], |_| "invalid_overflow".into())
    }),
    ("x-queue-mode", Support::Unneeded, |value, _| {
        one_of(value, &["default", "lazy"], |mode| format!("\"unsupported queue mode '{mode}'\""))
    }),
    ("x-queue-version", Support::Unneeded, |value, _| match natural(value)? {
        1 | 2 => Ok(()),
        version => Err(format!("\"unsupported queue version '{version}'\"")),
    }),
    ("x-single-active-consumer", Support::Only(Value::Bool(false)), |value, _| match value {
        Value::Bool(_) => Ok(()),
        _ => Err(unacceptable(value)),
    }),
    (QUEUE_TYPE, Support::Only(CLASSIC), |value, _| {
        one_of(value, &["classic", "quorum", "stream"], |kind| format!("\"unsupported queue type '{kind}'\""))
    }),
    ("x-queue-leader-locator", Support::Unneeded, |value, _| {
        let locators = ["balanced", "client-local", "random", "least-leaders"];
        one_of(value, &locators, |_| "invalid_queue_locator_arg".into())
    }),
    ("x-queue-master-locator", Support::Unneeded, |_, _| Ok(())),
];

const CLASSIC: Value<'static> = Value::String(b"classic");

const NOT_FOR_CLASSIC_QUEUES: [&str; 8] = [
    "x-dead-letter-strategy",
    "x-max-in-memory-length",
    "x-max-in-memory-bytes",
    "x-quorum-initial-group-size",
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-initial-cluster-size",
    "x-delivery-limit",
];

fn queue_argument<'a>(arguments: TableRef<'a>, key: &str) -> Option<Value<'a>> {
    match arguments.get(key) {
        None | Some(Value::String(b"undefined")) if key == QUEUE_TYPE => Some(CLASSIC),
        value => value,
    }
}

pub(crate) fn check_queue(queue: Resource<'_>, spec: &QueueSpec) -> Result<(), Refusal> {
    let arguments = spec.arguments.view();
    check_exchange_name(queue, arguments, DEAD_LETTER_EXCHANGE)?;
    let mut unsupported = None;
    for (key, support, rule) in QUEUE_ARGUMENTS {
        let Some(value) = queue_argument(arguments, key) else { continue };
        rule(value, arguments).map_err(|detail| invalid(key, queue, &detail))?;
        match support {
            Support::Unneeded => {}
            Support::Only(supported) if value == supported => {}
            Support::Only(_) | Support::NotYet => unsupported = unsupported.or(Some((key, value))),
        }
    }
    if queue_argument(arguments, QUEUE_TYPE) == Some(CLASSIC) {
        check_absent(queue, arguments, &NOT_FOR_CLASSIC_QUEUES)?;
    }
    unsupported.map_or(Ok(()), |(key, value)| Err(not_implemented(key, value, queue)))
}

pub fn check_consumer_arguments(
    queue: Resource<'_>,
    arguments: TableRef<'_>,
) -> Result<(), Refusal> {
    const PRIORITY: &str = "x-priority";
    check_absent(queue, arguments, &["x-stream-offset"])?;
    let Some(priority) = arguments.get(PRIORITY) else { return Ok(()) };
    match integer(priority).map_err(|detail| invalid(PRIORITY, queue, &detail))? {
        0 => Ok(()),
        _ => Err(not_implemented(PRIORITY, priority, queue)),
    }
}

pub(crate) fn check_exchange(
    exchange: Resource<'_>,
    arguments: TableRef<'_>,
) -> Result<(), Refusal> {
    check_exchange_name(exchange, arguments, ALTERNATE_EXCHANGE)
}

pub(crate) fn check_same_queue(
    queue: Resource<'_>,
    received: TableRef<'_>,
    current: TableRef<'_>,
) -> Result<(), Refusal> {
    QUEUE_ARGUMENTS.iter().try_for_each(|(key, ..)| {
        check_same(queue, key, queue_argument(received, key), queue_argument(current, key))
    })
}

pub(crate) fn check_same_exchange(
    exchange: Resource<'_>,
    received: TableRef<'_>,
    current: TableRef<'_>,
) -> Result<(), Refusal> {
    let key = ALTERNATE_EXCHANGE;
    check_same(exchange, key, received.get(key), current.get(key))
}

fn check_same(
    resource: Resource<'_>,
    key: &str,
    received: Option<Value<'_>>,
    current: Option<Value<'_>>,
) -> Result<(), Refusal> {
    let typed = |value: Option<Value<'_>>| match value {
        Some(value) => format!("the value '{}' of type '{}'", show(value), value.type_name()),
        None => "none".into(),
    };
    let same_type = |a: Value<'_>, b: Value<'_>| {
        a.type_name() == b.type_name() || a.as_integer().and(b.as_integer()).is_some()
    };
    match (received, current) {
        (None, None) => Ok(()),
        (Some(received), Some(current)) if same_type(received, current) => {
            resource.check_same(key, show(received), show(current))
        }
        _ => Err(resource.inequivalent(key, &typed(received), &typed(current))),
    }
}

/// A value as a refusal quotes it.
pub(crate) fn show(value: Value<'_>) -> String {
    match (value, value.as_integer()) {
        (_, Some(integer)) => integer.to_string(),
        (Value::String(text) | Value::Bytes(text), _) => String::from_utf8_lossy(text).into(),
        (Value::Bool(flag), _) => flag.to_string(),
        (Value::F32(number), _) => format!("{number:?}"),
        (Value::F64(number), _) => format!("{number:?}"),
        (Value::Timestamp(seconds), _) => seconds.to_string(),
        (Value::Void, _) => "undefined".into(),
        _ => format!("{value:?}"),
    }
}

/// Says what is wrong with a time to live.
pub fn check_ttl(millis: i128) -> Result<(), String> {
    match millis {
        ..0 => Err(negative(millis)),
        0..=MAX_TTL => Ok(()),
        _ => Err(format!("{{value_too_large,{millis}}}")),
    }
}

fn check_exchange_name(
    resource: Resource<'_>,
    arguments: TableRef<'_>,
    key: &str,
) -> Result<(), Refusal> {
    match arguments.get(key) {
        None | Some(Value::String(_)) => Ok(()),
        Some(other) => Err(RefusalKind::PreconditionFailed.because(format_args!(
            "invalid type '{}' for arg '{key}' in {resource}",
            other.type_name()
        ))),
    }
}

fn check_absent(
    queue: Resource<'_>,
    arguments: TableRef<'_>,
    keys: &[&str],
) -> Result<(), Refusal> {
    let Some(key) = keys.iter().find(|key| arguments.get(key).is_some()) else { return Ok(()) };
    let text = format_args!("invalid arg '{key}' for {queue} of queue type rabbit_classic_queue");
    Err(RefusalKind::PreconditionFailed.because(text))
}

fn invalid(key: &str, resource: Resource<'_>, detail: &str) -> Refusal {
    RefusalKind::PreconditionFailed
        .because(format_args!("invalid arg '{key}' for {resource}: {detail}"))
}

fn not_implemented(key: &str, value: Value<'_>, resource: Resource<'_>) -> Refusal {
    let value = show(value);
    RefusalKind::NotImplemented
        .because(format_args!("arg '{key}' = '{value}' for {resource} is not supported yet"))
}

fn integer(value: Value<'_>) -> Result<i64, String> {
    value.as_integer().ok_or_else(|| format!("\"expected integer, got {}\"", value.type_name()))
}

fn natural(value: Value<'_>) -> Result<i64, String> {
    integer(value)
        .and_then(|number| if number < 0 { Err(negative(number.into())) } else { Ok(number) })
}

fn negative(number: i128) -> String {
    format!("{{value_negative,{number}}}")
}

fn text(value: Value<'_>) -> Result<String, String> {
    if matches!(value, Value::String(_)) { Ok(show(value)) } else { Err(unacceptable(value)) }
}

fn one_of(value: Value<'_>, known: &[&str], complain: fn(&str) -> String) -> Result<(), String> {
    let text = text(value)?;
    if known.contains(&&*text) { Ok(()) } else { Err(complain(&text)) }
}

fn unacceptable(value: Value<'_>) -> String {
    format!("{{unacceptable_type,{}}}", value.type_name())
}
