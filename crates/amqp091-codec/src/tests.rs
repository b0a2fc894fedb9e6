//! Property tests, with `amq-protocol` as the oracle for the wire format.

use std::collections::BTreeSet;

use amq_protocol::frame::{AMQPContentHeader, AMQPFrame, gen_frame};
use amq_protocol::protocol::{self, AMQPClass, BasicProperties, parse_class};
use amq_protocol::types::{AMQPValue, FieldTable, LongString, ShortString};
use leveret_message::{DecodeError, Properties, Table, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::frame::{self, BASIC_CLASS, OVERHEAD};
use crate::*;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
fn seeded() -> ProptestConfig {
    let mut config = ProptestConfig { failure_persistence: None, ..ProptestConfig::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}

/// Material for one field of any type.
#[derive(Clone, Debug)]
struct Sample {
    number: u64,
    text: String,
    table: Table,
}

/// One for each field of the longest method.
type Samples = [Sample; 8];

fn samples() -> impl Strategy<Value = Samples> {
    // The oracle refuses to write NUL.
    let text = prop_oneof![9 => vec(proptest::char::range('\x01', char::MAX), 0..8), 1 => Just(vec!['x'; 255])];
    proptest::array::uniform8((any::<u64>(), text).prop_map(|(number, chars)| {
        let text = String::from_iter(chars);
        let table = [(&text, Value::Timestamp(number))].into_iter().collect();
        Sample { number, text, table }
    }))
}

/// Makes a field from a sample. Our type and the oracle's get the same value.
trait FromSample<'a> {
    fn from_sample(sample: &'a Sample) -> Self;
}

macro_rules! from_sample {
    ($sample:ident; $($type:ty => $value:expr,)*) => {$(
        impl<'a> FromSample<'a> for $type {
            fn from_sample($sample: &'a Sample) -> Self {
                $value
            }
        }
    )*};
}

from_sample! { sample;
    bool => sample.number & 1 == 1,
    u8 => sample.number as u8,
    u16 => sample.number as u16,
    u32 => sample.number as u32,
    u64 => sample.number,
    &'a [u8] => sample.text.as_bytes(),
    ShortString => sample.text.as_str().into(),
    LongStr<'a> => LongStr(sample.text.as_bytes()),
    LongString => sample.text.as_str().into(),
    leveret_message::TableRef<'a> => sample.table.view(),
    FieldTable => {
        let mut table = FieldTable::default();
        table.insert(sample.text.as_str().into(), AMQPValue::Timestamp(sample.number));
        table
    },
}

/// A row is: our variant, the oracle's method, `(our field = its field, ...)`, and in braces our
/// fields that the oracle holds constant.
macro_rules! method_pairs {
    ($($class:ident $module:ident {$(
        $ours:ident $theirs:ident ($($field:ident $(= $alias:ident)?),*) $({$($constant:tt)*})?;
    )*})*) => {
        /// Every method in both forms, with equal fields.
        fn method_pairs(samples: &Samples) -> Vec<(Method<'_>, AMQPClass)> {
            vec![$($({
                let [$($field,)* ..] = samples;
                let ours = Method::$ours {
                    $($field: FromSample::from_sample($field),)* $($($constant)*)?
                };
                #[allow(unused_mut)]
                let mut theirs = protocol::$module::$theirs::default();
                $(*field_of!(theirs, $($alias)? $field) = FromSample::from_sample($field);)*
                (ours, AMQPClass::$class(protocol::$module::AMQPMethod::$theirs(theirs)))
            },)*)*]
        }
    };
}

macro_rules! field_of {
    ($method:ident, $name:ident $($_ours:ident)?) => {
        &mut $method.$name
    };
}

method_pairs! {
    Connection connection {
        ConnectionStart Start (
            major = version_major, minor = version_minor, properties = server_properties,
            mechanisms, locales
        );
        ConnectionStartOk StartOk (properties = client_properties, mechanism, response, locale);
        ConnectionSecure Secure (challenge);
        ConnectionSecureOk SecureOk (response);
        ConnectionTune Tune (channel_max, frame_max, heartbeat);
        ConnectionTuneOk TuneOk (channel_max, frame_max, heartbeat);
        ConnectionOpen Open (vhost = virtual_host) { capabilities: b"", insist: false };
        ConnectionOpenOk OpenOk ();
        ConnectionClose Close (code = reply_code, text = reply_text, class = class_id, method = method_id);
        ConnectionCloseOk CloseOk ();
        ConnectionBlocked Blocked (reason);
        ConnectionUnblocked Unblocked ();
        ConnectionUpdateSecret UpdateSecret (secret = new_secret, reason);
        ConnectionUpdateSecretOk UpdateSecretOk ();
    }
    Channel channel {
        ChannelOpen Open ();
        ChannelOpenOk OpenOk ();
        ChannelFlow Flow (active);
        ChannelFlowOk FlowOk (active);
        ChannelClose Close (code = reply_code, text = reply_text, class = class_id, method = method_id);
        ChannelCloseOk CloseOk ();
    }
    Access access {
        AccessRequest Request (realm) { flags: 0 };
        AccessRequestOk RequestOk () { ticket: 1 };
    }
    Exchange exchange {
        ExchangeDeclare Declare (
            exchange, kind, passive, durable, auto_delete, internal, no_wait = nowait, arguments
        );
        ExchangeDeclareOk DeclareOk ();
        ExchangeDelete Delete (exchange, if_unused, no_wait = nowait);
        ExchangeDeleteOk DeleteOk ();
        ExchangeBind Bind (destination, source, routing_key, no_wait = nowait, arguments);
        ExchangeBindOk BindOk ();
        ExchangeUnbind Unbind (destination, source, routing_key, no_wait = nowait, arguments);
        ExchangeUnbindOk UnbindOk ();
    }
    Queue queue {
        QueueDeclare Declare (
            queue, passive, durable, exclusive, auto_delete, no_wait = nowait, arguments
        );
        QueueDeclareOk DeclareOk (queue, messages = message_count, consumers = consumer_count);
        QueueBind Bind (queue, exchange, routing_key, no_wait = nowait, arguments);
        QueueBindOk BindOk ();
        QueuePurge Purge (queue, no_wait = nowait);
        QueuePurgeOk PurgeOk (messages = message_count);
        QueueDelete Delete (queue, if_unused, if_empty, no_wait = nowait);
        QueueDeleteOk DeleteOk (messages = message_count);
        QueueUnbind Unbind (queue, exchange, routing_key, arguments);
        QueueUnbindOk UnbindOk ();
    }
    Basic basic {
        BasicQos Qos (prefetch_count, global) { prefetch_size: 0 };
        BasicQosOk QosOk ();
        BasicConsume Consume (
            queue, consumer_tag, no_local, no_ack, exclusive, no_wait = nowait, arguments
        );
        BasicConsumeOk ConsumeOk (consumer_tag);
        BasicCancel Cancel (consumer_tag, no_wait = nowait);
        BasicCancelOk CancelOk (consumer_tag);
        BasicPublish Publish (exchange, routing_key, mandatory, immediate);
        BasicReturn Return (code = reply_code, text = reply_text, exchange, routing_key);
        BasicDeliver Deliver (consumer_tag, delivery_tag, redelivered, exchange, routing_key);
        BasicGet Get (queue, no_ack);
        BasicGetOk GetOk (delivery_tag, redelivered, exchange, routing_key, messages = message_count);
        BasicGetEmpty GetEmpty ();
        BasicAck Ack (delivery_tag, multiple);
        BasicReject Reject (delivery_tag, requeue);
        BasicRecoverAsync RecoverAsync (requeue);
        BasicRecover Recover (requeue);
        BasicRecoverOk RecoverOk ();
        BasicNack Nack (delivery_tag, multiple, requeue);
    }
    Confirm confirm {
        ConfirmSelect Select (no_wait = nowait);
        ConfirmSelectOk SelectOk ();
    }
    Tx tx {
        TxSelect Select ();
        TxSelectOk SelectOk ();
        TxCommit Commit ();
        TxCommitOk CommitOk ();
        TxRollback Rollback ();
        TxRollbackOk RollbackOk ();
    }
}

fn encoded(frame: &AMQPFrame) -> Vec<u8> {
    gen_frame(frame)(Vec::new().into()).unwrap().write
}

fn payload_of(method: &Method<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    method.write(1, &mut frame);
    Frame::parse(&frame, usize::MAX).unwrap().unwrap().payload.to_vec()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn methods_are_read_and_written_as_the_oracle_does(samples in samples(), channel in 1..=u16::MAX) {
        for (ours, theirs) in method_pairs(&samples) {
            let channel = if matches!(theirs, AMQPClass::Connection(_)) { 0 } else { channel };
            let bytes = encoded(&AMQPFrame::Method(channel, theirs));
            let frame = Frame::parse(&bytes, usize::MAX)?.unwrap();
            prop_assert_eq!((frame.kind, frame.channel), (FrameKind::Method, channel));
            prop_assert_eq!(Method::parse(frame.payload), Ok(ours));
            let mut written = b"earlier".to_vec();
            ours.write(channel, &mut written);
            prop_assert_eq!(written, [b"earlier", &bytes[..]].concat(), "{:?}", ours);
        }
    }

    #[test]
    fn a_method_of_the_wrong_length_is_refused(samples in samples(), cut: Index) {
        for (method, _) in method_pairs(&samples) {
            let mut payload = payload_of(&method);
            let short = Method::parse(&payload[..cut.index(payload.len())]);
            prop_assert!(matches!(short, Err(MethodError::Malformed(_, DecodeError::Truncated))));
            payload.push(0);
            let trailing = MethodError::Malformed(method.id(), DecodeError::TrailingBytes);
            prop_assert_eq!(Method::parse(&payload), Err(trailing));
        }
    }

    #[test]
    fn a_damaged_method_is_refused_or_whole(samples in samples(), edits in vec(any::<(Index, u8)>(), 1..4)) {
        for (method, _) in method_pairs(&samples) {
            let mut payload = payload_of(&method);
            for (position, byte) in &edits {
                *position.get_mut(&mut payload) = *byte;
            }
            if let Ok(read) = Method::parse(&payload) {
                let written = payload_of(&read);
                prop_assert_eq!(Method::parse(&written), Ok(read));
            }
        }
    }

    #[test]
    fn content_is_framed_as_the_oracle_does(
        channel in 1..=u16::MAX,
        priority: u8,
        body in vec(any::<u8>(), 0..64),
        max_payload in 1..40_usize,
    ) {
        let body_len = body.len() as u64;
        let mut expected = encoded(&AMQPFrame::Header(channel, AMQPContentHeader {
            class_id: BASIC_CLASS,
            body_size: body_len,
            properties: BasicProperties::default().with_priority(priority),
        }));
        for part in body.chunks(max_payload) {
            expected.extend(encoded(&AMQPFrame::Body(channel, part.to_vec())));
        }
        let properties = &Properties { priority: Some(priority), ..Default::default() }.to_bytes();
        let mut written = Vec::new();
        frame::write_content(channel, properties, &body, max_payload, &mut written);
        prop_assert_eq!(written, &expected[..]);

        let first = Frame::parse(&expected, usize::MAX)?.unwrap();
        let header = ContentHeader { class: BASIC_CLASS, body_len, properties };
        prop_assert_eq!((first.kind, ContentHeader::parse(first.payload)?), (FrameKind::Header, header));
    }

    #[test]
    fn a_frame_appears_with_its_last_byte(channel: u16, payload in vec(any::<u8>(), 0..40)) {
        let frame = Frame { kind: FrameKind::Body, channel, payload: &payload };
        let mut bytes = Vec::new();
        frame.write(&mut bytes);
        bytes.extend(frame::HEARTBEAT);
        for arrived in 0..=bytes.len() {
            let input = &bytes[..arrived];
            let whole = (arrived >= frame.wire_len()).then_some(frame);
            prop_assert_eq!(Frame::parse(input, payload.len()), Ok(whole));
            let announced = (arrived >= frame::HEADER_LEN).then_some(payload.len() + OVERHEAD);
            prop_assert_eq!(Frame::announced_len(input), announced);
        }
    }

    #[test]
    fn noise_never_panics(noise in vec(prop_oneof![Just(0), Just(frame::END), any::<u8>()], 0..40)) {
        let _ = (Frame::parse(&noise, 4096), Method::parse(&noise), ContentHeader::parse(&noise));
    }
}

#[test]
fn the_methods_are_exactly_the_oracles_and_all_are_tested() {
    let ids = || (0..=255_u16).flat_map(|class| (0..=255_u16).map(move |method| (class, method)));
    let ours: BTreeSet<_> =
        ids().filter(|&(class, method)| MethodId(class, method).name().is_some()).collect();
    let is_oracles = |&(class, method): &(u16, u16)| {
        parse_class(&[&class.to_be_bytes()[..], &method.to_be_bytes(), &[0; 32]].concat()[..])
            .is_ok()
    };
    assert_eq!(ours, ids().filter(is_oracles).collect());

    let blank = Sample { number: 0, text: String::new(), table: Table::default() };
    let samples = std::array::repeat(blank);
    let tested = method_pairs(&samples).into_iter().map(|(method, _)| method.id());
    assert_eq!(ours, tested.map(|MethodId(class, method)| (class, method)).collect());
}

#[test]
fn a_bad_frame_is_refused_with_its_cause() {
    #[rustfmt::skip]
    let cases: [(&[u8], _); 4] = [
        (b"\x03\0\x01\0\0\0\x05",       FrameError::TooLarge { size: 5, max: 4 }),
        (b"\x03\0\x01\xff\xff\xff\xff", FrameError::TooLarge { size: u32::MAX as usize, max: 4 }),
        (b"\x03\0\x01\0\0\0\x01ab",     FrameError::BadEnd { marker: b'b' }),
        (b"\x04\0\x01\0\0\0\0\xce",     FrameError::UnknownKind { kind: 4 }),
    ];
    for (input, expected) in cases {
        assert_eq!(Frame::parse(input, 4), Err(expected));
    }
    assert_eq!(Method::parse(b"\0\x3c\0\x01"), Err(MethodError::Unknown(MethodId(60, 1))));
}

#[test]
fn a_heartbeat_is_the_oracles() {
    assert_eq!(encoded(&AMQPFrame::Heartbeat), frame::HEARTBEAT);
    let expected = Frame { kind: FrameKind::Heartbeat, channel: 0, payload: b"" };
    assert_eq!(Frame::parse(&frame::HEARTBEAT, 0), Ok(Some(expected)));
}
