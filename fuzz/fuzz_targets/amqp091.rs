//! No input may panic a decoder, and whatever one accepts must survive being written again.

#![no_main]

use leveret_amqp091_codec::{ContentHeader, Frame, FrameKind, Method};
use leveret_message::{MAX_NESTING, Messages, Properties, Table, TableRef, Value};

const MAX_PAYLOAD: usize = 131_064;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    check_frames(input);
    // Unframed too, so that a mutation need not also repair the enclosing lengths.
    check_method(input);
    check_properties(input);
    if let Ok(table) = TableRef::parse(input) {
        check_table(table, 1);
    }
    assert!(Messages::new(input).map(|message| message.stored_len()).sum::<usize>() <= input.len());
});

fn check_frames(mut input: &[u8]) {
    while let Ok(Some(frame)) = Frame::parse(input, MAX_PAYLOAD) {
        assert_eq!(Frame::announced_len(input), Some(frame.wire_len()));
        let mut written = Vec::new();
        frame.write(&mut written);
        input = input.strip_prefix(&written[..]).expect("a frame has one wire form");
        match frame.kind {
            FrameKind::Method => check_method(frame.payload),
            FrameKind::Header => check_header(frame.payload),
            FrameKind::Body | FrameKind::Heartbeat => {}
        }
    }
}

fn check_method(payload: &[u8]) {
    let Ok(method) = Method::parse(payload) else { return };
    let mut written = Vec::new();
    method.write(1, &mut written);
    assert_eq!(Method::parse(payload_of(&written)), Ok(method));
}

fn check_header(payload: &[u8]) {
    let Ok(header) = ContentHeader::parse(payload) else { return };
    let mut written = Vec::new();
    header.write(1, &mut written);
    assert_eq!(ContentHeader::parse(payload_of(&written)), Ok(header));
    check_properties(header.properties);
}

fn check_properties(bytes: &[u8]) {
    let Ok(properties) = Properties::parse(bytes) else { return };
    assert_eq!(Properties::parse(&properties.to_bytes()), Ok(properties));
    if let Some(headers) = properties.headers {
        check_table(headers, 1);
    }
}

fn check_table(table: TableRef<'_>, depth: usize) {
    assert!(depth <= MAX_NESTING);
    // Iteration stops quietly at damage, which would make the copy shorter.
    let sorted = Table::sorted(table);
    assert_eq!(sorted.view().as_bytes().len(), table.as_bytes().len());
    assert_eq!(TableRef::parse(sorted.view().as_bytes()), Ok(sorted.view()));
    table.iter().for_each(|(_, value)| check_value(value, depth + 1));
}

fn check_value(value: Value<'_>, depth: usize) {
    match value {
        Value::Table(table) => check_table(table, depth),
        Value::Array(items) => {
            assert!(depth <= MAX_NESTING);
            items.iter().for_each(|item| check_value(item, depth + 1));
        }
        _ => {}
    }
}

fn payload_of(frame: &[u8]) -> &[u8] {
    Frame::parse(frame, usize::MAX).ok().flatten().expect("a written frame is whole").payload
}
