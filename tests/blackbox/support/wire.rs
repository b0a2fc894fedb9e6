//! Frames as bytes. `amq-protocol` encodes the payloads, so that no Leveret code checks itself.

use amq_protocol::protocol::gen_class;

use super::*;

pub const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const FRAME_END: u8 = 0xCE;
pub const FRAME_MAX: usize = 131_072;

/// Anything that can be sent.
pub trait Wire {
    fn on(&self, channel: u16) -> Vec<u8>;

    /// On channel 1, or on 0 for a connection method.
    fn bytes(&self) -> Vec<u8> {
        self.on(1)
    }
}

/// Finished frames keep the channels they name.
impl Wire for Vec<u8> {
    fn on(&self, _: u16) -> Vec<u8> {
        self.clone()
    }
}

pub trait Method: Sized {
    fn from_class(class: &AMQPClass) -> Option<Self>;
}

pub trait Request: Wire {
    type Reply: Method;
}

macro_rules! methods {
    ($($class:ident $module:ident on $channel:literal: $($name:ident $(=> $reply:ident)?),*;)*) => {
        $($(
            methods!(@one $class $module $channel $name);
            $(
                methods!(@one $class $module $channel $reply);
                impl Request for $module::$name {
                    type Reply = $module::$reply;
                }
            )?
        )*)*
    };
    (@one $class:ident $module:ident $channel:literal $name:ident) => {
        impl Wire for $module::$name {
            fn on(&self, channel: u16) -> Vec<u8> {
                let class = AMQPClass::$class($module::AMQPMethod::$name(self.clone()));
                frame(METHOD, channel, &gen_class(&class)(Vec::new().into()).unwrap().write)
            }

            fn bytes(&self) -> Vec<u8> {
                self.on($channel)
            }
        }

        impl Method for $module::$name {
            fn from_class(class: &AMQPClass) -> Option<Self> {
                match class {
                    AMQPClass::$class($module::AMQPMethod::$name(method)) => Some(method.clone()),
                    _ => None,
                }
            }
        }
    };
}

methods! {
    Connection connection on 0: Start, StartOk => Tune, TuneOk, Open => OpenOk, Close => CloseOk,
        Blocked, UpdateSecret => UpdateSecretOk;
    Channel channel on 1: Open => OpenOk, Flow => FlowOk, Close => CloseOk;
    Access access on 1: Request => RequestOk;
    Exchange exchange on 1: Declare => DeclareOk, Delete => DeleteOk, Bind => BindOk,
        Unbind => UnbindOk;
    Queue queue on 1: Declare => DeclareOk, Delete => DeleteOk, Bind => BindOk, Unbind => UnbindOk,
        Purge => PurgeOk;
    Basic basic on 1: Qos => QosOk, Consume => ConsumeOk, Cancel => CancelOk, Publish, Return,
        Deliver, Get, GetOk, GetEmpty, Ack, Nack, Reject, Recover => RecoverOk, RecoverAsync;
    Tx tx on 1: Select => SelectOk, Commit => CommitOk, Rollback => RollbackOk;
    Confirm confirm on 1: Select => SelectOk;
}

pub fn frame_start(kind: u8, channel: u16, size: u32) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &size.to_be_bytes()].concat()
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&frame_start(kind, channel, payload.len() as u32), payload, &[FRAME_END]].concat()
}

/// A method frame whose arguments are taken as they are.
pub fn method_frame(channel: u16, (class, method): (u16, u16), arguments: &[u8]) -> Vec<u8> {
    frame(METHOD, channel, &[&class.to_be_bytes(), &method.to_be_bytes(), arguments].concat())
}

/// A content header; `properties` starts with the flags.
pub fn header_frame(channel: u16, body_size: u64, properties: &[u8]) -> Vec<u8> {
    frame(HEADER, channel, &[&[0, 60, 0, 0][..], &body_size.to_be_bytes(), properties].concat())
}

/// A content header without properties.
pub fn announce(channel: u16, body_size: u64) -> Vec<u8> {
    header_frame(channel, body_size, &[0, 0])
}

/// `bytes` behind their length, as in a table or a long string.
pub fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

/// Puts a byte that no UTF-8 text holds in the place of each `~`.
pub fn not_utf8(frames: impl Wire) -> Vec<u8> {
    frames.bytes().into_iter().map(|byte| if byte == b'~' { 0xFF } else { byte }).collect()
}

/// A `basic.publish` with its content.
#[derive(Clone)]
pub struct Publish {
    pub method: basic::Publish,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Publish {
    pub fn mandatory(mut self) -> Self {
        self.method.mandatory = true;
        self
    }

    pub fn with(mut self, change: impl FnOnce(BasicProperties) -> BasicProperties) -> Self {
        self.properties = change(self.properties);
        self
    }

    pub fn persistent(self) -> Self {
        self.with(|properties| properties.with_delivery_mode(2))
    }

    pub fn expiring(self, millis: u32) -> Self {
        self.with(|properties| properties.with_expiration(millis.to_string().into()))
    }

    pub fn priority(self, priority: u8) -> Self {
        self.with(|properties| properties.with_priority(priority))
    }

    pub fn headers(self, headers: FieldTable) -> Self {
        self.with(|properties| properties.with_headers(headers))
    }

    pub fn split(&self, channel: u16, frame_max: usize) -> Vec<u8> {
        let properties = basic::gen_properties(&self.properties)(Vec::new().into()).unwrap().write;
        let mut bytes = self.method.on(channel);
        bytes.extend_from_slice(&header_frame(channel, self.body.len() as u64, &properties));
        for part in self.body.chunks(frame_max - 8) {
            bytes.extend_from_slice(&frame(BODY, channel, part));
        }
        bytes
    }
}

impl Wire for Publish {
    fn on(&self, channel: u16) -> Vec<u8> {
        self.split(channel, FRAME_MAX)
    }
}

/// A value in `table!`.
pub trait Field {
    fn field(self) -> AMQPValue;
}

macro_rules! fields {
    ($($type:ty => $variant:ident),*) => {$(
        impl Field for $type {
            fn field(self) -> AMQPValue {
                AMQPValue::$variant(self.into())
            }
        }
    )*};
}

fields! {
    bool => Boolean, i32 => LongInt, i64 => LongLongInt, f64 => Double, &str => LongString,
    FieldTable => FieldTable, Vec<AMQPValue> => FieldArray
}

impl Field for &String {
    fn field(self) -> AMQPValue {
        self.as_str().field()
    }
}

impl Field for AMQPValue {
    fn field(self) -> AMQPValue {
        self
    }
}

pub fn table_of<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(key.into(), value);
    }
    table
}

/// The entries of both tables.
pub fn merged(mut table: FieldTable, more: FieldTable) -> FieldTable {
    for (key, value) in more.inner() {
        table.insert(key.clone(), value.clone());
    }
    table
}

pub fn strings(texts: &[&str]) -> AMQPValue {
    texts.iter().map(|text| text.field()).collect::<Vec<_>>().field()
}

/// One value of each field type, under RabbitMQ's name for the type.
pub fn every_field_type() -> Vec<(&'static str, AMQPValue)> {
    use amq_protocol::types::DecimalValue;
    vec![
        ("bool", true.field()),
        ("byte", AMQPValue::ShortShortInt(i8::MIN)),
        ("unsignedbyte", AMQPValue::ShortShortUInt(u8::MAX)),
        ("short", AMQPValue::ShortInt(i16::MIN)),
        ("unsignedshort", AMQPValue::ShortUInt(u16::MAX)),
        ("signedint", i32::MIN.field()),
        ("unsignedint", AMQPValue::LongUInt(u32::MAX)),
        ("long", i64::MIN.field()),
        ("float", AMQPValue::Float(1.5)),
        ("double", 0.1.field()),
        ("decimal", AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 314 })),
        ("longstr", "兔子".field()),
        ("binary", AMQPValue::ByteArray(vec![0, 0xFF, FRAME_END].into())),
        ("timestamp", AMQPValue::Timestamp(1_700_000_000)),
        ("void", AMQPValue::Void),
        ("array", vec![1.field(), "two".field(), Vec::new().field()].field()),
        ("table", table! { "inner" => table! {}, "n" => 1 }.field()),
    ]
}
