//! Property tests, with `amq-protocol` as the oracle for the wire format.

use std::collections::BTreeMap;

use amq_protocol::protocol::basic::{AMQPProperties, gen_properties};
use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::parsing::parse_field_table;
use amq_protocol::types::{AMQPValue, DecimalValue, FieldTable, ShortString};
use proptest::collection::{btree_map, vec};
use proptest::option;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::wire::{Field, LongStr, Reader};
use crate::*;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

fn bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    vec(any::<u8>(), 0..=most)
}

fn short_string() -> impl Strategy<Value = ShortString> {
    // The oracle refuses to write NUL.
    let text = prop_oneof![9 => vec(proptest::char::range('\x01', char::MAX), 0..8), 1 => Just(vec!['x'; 255])];
    text.prop_map(|chars| String::from_iter(chars).into())
}

fn scalar() -> impl Strategy<Value = AMQPValue> {
    prop_oneof![
        any::<bool>().prop_map(AMQPValue::Boolean),
        any::<i8>().prop_map(AMQPValue::ShortShortInt),
        any::<u8>().prop_map(AMQPValue::ShortShortUInt),
        any::<i16>().prop_map(AMQPValue::ShortInt),
        any::<u16>().prop_map(AMQPValue::ShortUInt),
        any::<i32>().prop_map(AMQPValue::LongInt),
        any::<u32>().prop_map(AMQPValue::LongUInt),
        any::<i64>().prop_map(AMQPValue::LongLongInt),
        any::<f32>().prop_map(AMQPValue::Float),
        any::<f64>().prop_map(AMQPValue::Double),
        any::<(u8, u32)>()
            .prop_map(|(scale, value)| AMQPValue::DecimalValue(DecimalValue { scale, value })),
        any::<u64>().prop_map(AMQPValue::Timestamp),
        bytes(20).prop_map(|text| AMQPValue::LongString(text.into())),
        bytes(20).prop_map(|bytes| AMQPValue::ByteArray(bytes.into())),
        Just(AMQPValue::Void),
    ]
}

fn table_of(value: impl Strategy<Value = AMQPValue>) -> impl Strategy<Value = FieldTable> {
    btree_map(short_string(), value, 0..5).prop_map(FieldTable::from)
}

fn table() -> impl Strategy<Value = FieldTable> {
    table_of(scalar().prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| AMQPValue::FieldArray(items.into())),
            table_of(inner).prop_map(AMQPValue::FieldTable),
        ]
    }))
}

prop_compose! {
    fn properties()(
        texts in proptest::array::uniform10(option::of(short_string())),
        headers in option::of(table()),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) -> AMQPProperties {
        use AMQPProperties as P;
        fn set<T>(properties: P, with: fn(P, T) -> P, field: Option<T>) -> P {
            field.into_iter().fold(properties, with)
        }
        let with_texts = [
            P::with_content_type, P::with_content_encoding, P::with_correlation_id,
            P::with_reply_to, P::with_expiration, P::with_message_id, P::with_type,
            P::with_user_id, P::with_app_id, P::with_cluster_id,
        ];
        let mut properties = set(P::default(), P::with_headers, headers);
        properties = set(properties, P::with_delivery_mode, delivery_mode);
        properties = set(properties, P::with_priority, priority);
        properties = set(properties, P::with_timestamp, timestamp);
        with_texts.into_iter().zip(texts).fold(properties, |all, (with, text)| set(all, with, text))
    }
}

/// With the leading length.
fn encoded_table(table: &FieldTable) -> Vec<u8> {
    gen_field_table(table)(Vec::new().into()).unwrap().write
}

fn encoded_properties(properties: &AMQPProperties) -> Vec<u8> {
    gen_properties(properties)(Vec::new().into()).unwrap().write
}

fn oracle_text(text: &[u8]) -> ShortString {
    str::from_utf8(text).unwrap().into()
}

fn oracle_table(table: TableRef<'_>) -> FieldTable {
    let entries = table.iter().map(|(key, value)| (oracle_text(key), oracle_value(value)));
    entries.collect::<BTreeMap<_, _>>().into()
}

fn oracle_value(value: Value<'_>) -> AMQPValue {
    match value {
        Value::Bool(value) => AMQPValue::Boolean(value),
        Value::I8(value) => AMQPValue::ShortShortInt(value),
        Value::U8(value) => AMQPValue::ShortShortUInt(value),
        Value::I16(value) => AMQPValue::ShortInt(value),
        Value::U16(value) => AMQPValue::ShortUInt(value),
        Value::I32(value) => AMQPValue::LongInt(value),
        Value::U32(value) => AMQPValue::LongUInt(value),
        Value::I64(value) => AMQPValue::LongLongInt(value),
        Value::F32(value) => AMQPValue::Float(value),
        Value::F64(value) => AMQPValue::Double(value),
        Value::Decimal { scale, value } => AMQPValue::DecimalValue(DecimalValue { scale, value }),
        Value::Timestamp(value) => AMQPValue::Timestamp(value),
        Value::String(text) => AMQPValue::LongString(text.into()),
        Value::Bytes(bytes) => AMQPValue::ByteArray(bytes.into()),
        Value::Array(items) => {
            AMQPValue::FieldArray(items.iter().map(oracle_value).collect::<Vec<_>>().into())
        }
        Value::Table(table) => AMQPValue::FieldTable(oracle_table(table)),
        Value::Void => AMQPValue::Void,
    }
}

/// Noise, or valid bytes with a few overwritten, which gets further into a decoder.
fn damaged(valid: impl Strategy<Value = Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let overwritten = (valid, vec(any::<(Index, u8)>(), 1..4)).prop_map(|(mut bytes, edits)| {
        for (position, byte) in edits {
            *position.get_mut(&mut bytes) = byte;
        }
        bytes
    });
    prop_oneof![1 => bytes(40), 4 => overwritten]
}

/// Iterators stop quietly at damage, so they must reach the end of whatever was accepted.
fn assert_readable_to_the_end(table: TableRef<'_>) {
    let copy: Table = table.iter().collect();
    assert_eq!(copy.view().as_bytes().len(), table.as_bytes().len());
    for (_, value) in table.iter() {
        if let Value::Table(inner) = value {
            assert_readable_to_the_end(inner);
        }
    }
}

/// Exchange, routing key, properties and body.
type Parts = [Vec<u8>; 4];

fn messages() -> impl Strategy<Value = Vec<Parts>> {
    let filled = |most: usize| (any::<u8>(), 0..=most).prop_map(|(byte, len)| vec![byte; len]);
    vec([filled(255), filled(65_535), filled(70_000), filled(70_000)], 0..5)
}

fn message([exchange, routing_key, properties, body]: &Parts) -> Message<'_> {
    Message { exchange, routing_key, properties, body, facts: &[] }
}

fn run_of(messages: &[Parts]) -> Run {
    let mut builder = RunBuilder::default();
    messages.iter().for_each(|parts| builder.push(&message(parts)));
    builder.finish()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn tables_are_read_and_written_as_the_oracle_does(expected in table()) {
        let bytes = encoded_table(&expected);
        let table: TableRef = Reader(&bytes).read()?;
        prop_assert_eq!(&oracle_table(table), &expected);
        for (key, value) in &expected {
            prop_assert_eq!(&oracle_value(table.get(key.as_str()).unwrap()), value);
        }
        let mut written = Vec::new();
        table.iter().collect::<Table>().view().write(&mut written);
        prop_assert_eq!(parse_field_table(&written[..]).unwrap().1, expected);
        prop_assert_eq!(written, bytes);
    }

    #[test]
    fn sorting_makes_the_order_of_entries_irrelevant(expected in table()) {
        let bytes = encoded_table(&expected);
        let table: TableRef = Reader(&bytes).read()?;
        let reversed: Table = Vec::from_iter(table.iter()).into_iter().rev().collect();
        prop_assert_eq!(Table::sorted(reversed.view()), Table::from(table));
    }

    #[test]
    fn properties_are_read_and_written_as_the_oracle_does(expected in properties()) {
        let bytes = encoded_properties(&expected);
        let read = Properties::parse(&bytes)?;
        for (ours, theirs) in [
            (read.content_type, expected.content_type()),
            (read.content_encoding, expected.content_encoding()),
            (read.correlation_id, expected.correlation_id()),
            (read.reply_to, expected.reply_to()),
            (read.expiration, expected.expiration()),
            (read.message_id, expected.message_id()),
            (read.kind, expected.kind()),
            (read.user_id, expected.user_id()),
            (read.app_id, expected.app_id()),
            (read.cluster_id, expected.cluster_id()),
        ] {
            prop_assert_eq!(&ours.map(oracle_text), theirs);
        }
        prop_assert_eq!(&read.headers.map(oracle_table), expected.headers());
        prop_assert_eq!(&read.delivery_mode, expected.delivery_mode());
        prop_assert_eq!(&read.priority, expected.priority());
        prop_assert_eq!(&read.timestamp, expected.timestamp());
        prop_assert_eq!(read.to_bytes(), bytes);
    }

    #[test]
    fn properties_of_the_wrong_length_are_refused(valid in properties(), cut: Index) {
        let mut bytes = encoded_properties(&valid);
        let short = &bytes[..cut.index(bytes.len())];
        prop_assert_eq!(Properties::parse(short), Err(DecodeError::Truncated));
        bytes.push(0);
        prop_assert_eq!(Properties::parse(&bytes), Err(DecodeError::TrailingBytes));
    }

    #[test]
    fn a_damaged_table_is_refused_or_whole(bytes in damaged(table().prop_map(|t| encoded_table(&t)))) {
        if let Ok(table) = Reader(&bytes).read() {
            assert_readable_to_the_end(table);
        }
    }

    #[test]
    fn damaged_properties_are_refused_or_whole(
        bytes in damaged(properties().prop_map(|valid| encoded_properties(&valid))),
    ) {
        if let Ok(properties) = Properties::parse(&bytes) {
            properties.headers.into_iter().for_each(assert_readable_to_the_end);
            let written = properties.to_bytes();
            prop_assert_eq!(Properties::parse(&written), Ok(properties));
        }
    }

    #[test]
    fn a_run_gives_back_its_messages_wherever_it_is_split(sent in messages(), count in 0..6_usize) {
        let run = run_of(&sent);
        let sent: Vec<_> = sent.iter().map(message).collect();
        prop_assert_eq!(run.count() as usize, sent.len());
        prop_assert_eq!(run.bytes().len(), sent.iter().map(Message::stored_len).sum::<usize>());
        let (head, tail) = sent.split_at(count.min(sent.len()));
        let mut rest = run.messages();
        prop_assert!(Messages::new(rest.take_bytes(count)).eq(head.iter().copied()));
        prop_assert!(rest.eq(tail.iter().copied()));
    }

    #[test]
    fn facts_come_back_from_a_stamped_run(
        numbers: [Option<u64>; 5],
        flags: [bool; 2],
        sent_keys in vec((bytes(255), any::<bool>()), 0..3),
        parts in messages(),
    ) {
        let ([arrived, ttl, delay, origin, deaths_since_move], [has_died, suspect]) = (numbers, flags);
        let (mut keys, mut buffer, mut builder) = (Vec::new(), Vec::new(), RunBuilder::default());
        sent_keys.iter().for_each(|(key, hidden)| Facts::write_key(key, *hidden, &mut keys));
        let sent = Facts { arrived, ttl, delay, origin, deaths_since_move, has_died, suspect, keys: &keys };
        let facts = sent.encode(&mut buffer);
        parts.iter().for_each(|each| builder.push(&Message { facts, ..message(each) }));
        builder.stamp(7);
        let run = builder.finish();
        prop_assert_eq!(run.messages().count(), parts.len());
        for (found, each) in run.messages().zip(&parts) {
            prop_assert_eq!(Message { facts: &[], ..found }, message(each));
            let found = Facts::parse(found.facts);
            prop_assert_eq!(found, Facts { arrived: arrived.map(|_| 7), ..sent });
            prop_assert!(found.keys().eq(sent_keys.iter().map(|(key, hidden)| (&**key, *hidden))));
        }
    }

    #[test]
    fn a_cut_run_gives_whole_messages_only(sent in messages(), cut: Index) {
        let run = run_of(&sent);
        let bytes = &run.bytes()[..cut.index(run.bytes().len() + 1)];
        prop_assert!(Messages::new(bytes).zip(&sent).all(|(read, parts)| read == message(parts)));
    }

    #[test]
    fn noise_is_never_read_beyond_its_end(noise in vec(prop_oneof![9 => Just(0), 1 => 0..=255_u8], 0..300)) {
        let read: usize = Messages::new(&noise).map(|message| message.stored_len()).sum();
        prop_assert!(read <= noise.len());
    }
}

/// The entries of a table in which `depth` tables or arrays, itself included, enclose a void.
fn nested(kind: u8, depth: usize) -> Vec<u8> {
    let key: &[u8] = if kind == b'F' { b"\x01k" } else { b"" };
    let mut bytes = b"\x01k".to_vec();
    for below in (0..depth - 1).rev() {
        bytes.push(kind);
        ((key.len() + 1 + below * (key.len() + 5)) as u32).write(&mut bytes);
        bytes.extend(key);
    }
    bytes.push(b'V');
    bytes
}

#[test]
fn nesting_stops_at_the_limit() {
    let too_deep = Err(DecodeError::TooDeep);
    for kind in [b'F', b'A'] {
        for (depth, expected) in
            [(MAX_NESTING, Ok(())), (MAX_NESTING + 1, too_deep), (100_000, too_deep)]
        {
            let entries = nested(kind, depth);
            assert_eq!(TableRef::parse(&entries).map(drop), expected, "{depth}");
            let mut headers_only = vec![0x20, 0];
            LongStr(&entries).write(&mut headers_only);
            assert_eq!(Properties::parse(&headers_only).map(drop), expected, "{depth}");
        }
    }
}

#[test]
fn forms_that_the_oracle_never_writes_are_handled() {
    use DecodeError::{Truncated, UnknownFieldType};
    #[rustfmt::skip]
    let cases: [(&str, &[u8], _); 7] = [
        ("any nonzero is true",  b"\x01kt\x02",               Ok(Value::Bool(true))),
        ("the other long",       b"\x01kL\0\0\0\0\0\0\0\x07", Ok(Value::I64(7))),
        ("first of two wins",    b"\x01kB\x01\x01kB\x02",     Ok(Value::U8(1))),
        ("the other short",      b"\x01kU\0\x07",             Err(UnknownFieldType(b'U'))),
        ("damage in an array",   b"\x01kA\0\0\0\x01?",        Err(UnknownFieldType(b'?'))),
        ("item beyond an array", b"\x01kA\0\0\0\x01B\0V",     Err(Truncated)),
        ("length beyond input",  b"\x01kS\xff\xff\xff\xffab", Err(Truncated)),
    ];
    for (name, entries, expected) in cases {
        assert_eq!(
            TableRef::parse(entries).map(|table| table.get("k").unwrap()),
            expected,
            "{name}"
        );
    }
}
