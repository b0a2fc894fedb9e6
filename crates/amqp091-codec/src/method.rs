//! Every method, declared once in a table from which both directions are generated.

use leveret_message::wire::{Field, LongStr, Reader};
use leveret_message::{DecodeError, TableRef};

use crate::frame::{self, FrameKind};

/// A class id and a method id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MethodId(pub u16, pub u16);

impl MethodId {
    /// Whether a method frame's payload is this method.
    #[inline]
    pub fn starts(self, payload: &[u8]) -> bool {
        payload.starts_with([self.0.to_be_bytes(), self.1.to_be_bytes()].as_flattened())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MethodError {
    #[error("unknown method {}.{}", .0.0, .0.1)]
    Unknown(MethodId),
    #[error("{1}")]
    Malformed(MethodId, DecodeError),
}

type Str<'a> = &'a [u8];
type Long<'a> = LongStr<'a>;
type Args<'a> = TableRef<'a>;

/// A row is: ids, name, variant, `<reserved fields>`, `(fields)`, `[bits]`, `(fields)`. Reserved
/// fields are skipped when read and written empty.
macro_rules! methods {
    ($(
        $class:literal $method:literal $name:literal $variant:ident
        $(<$($reserved:ty),*>)?
        $({
            ($($field:ident: $type:ty),*)
            $([$($bit:ident),*])?
            $(($($late:ident: $late_type:ty),*))?
        })?;
    )*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Method<'a> {
            $($variant $({
                $($field: $type,)*
                $($($bit: bool,)*)?
                $($($late: $late_type,)*)?
            })?,)*
        }

        impl MethodId {
            /// The name in the specification, such as `basic.publish`.
            pub fn name(self) -> Option<&'static str> {
                match self {
                    $(Self($class, $method) => Some($name),)*
                    _ => None,
                }
            }
        }

        // Inlined, so that a caller who names one variant pays for that one only.
        impl<'a> Method<'a> {
            #[inline(always)]
            pub fn id(&self) -> MethodId {
                match self {
                    $(Self::$variant { .. } => MethodId($class, $method),)*
                }
            }

            #[inline(always)]
            fn read(id: MethodId, reader: &mut Reader<'a>) -> Result<Option<Self>, DecodeError> {
                Ok(Some(match id {
                    $(MethodId($class, $method) => {
                        $($(reader.read::<$reserved>()?;)*)?
                        $(
                            $(let $field = reader.read()?;)*
                            $(let [$($bit),*] = unpack(reader.read()?);)?
                            $($(let $late = reader.read()?;)*)?
                        )?
                        Self::$variant $({ $($field,)* $($($bit,)*)? $($($late,)*)? })?
                    })*
                    _ => return Ok(None),
                }))
            }

            #[inline(always)]
            fn write_fields(&self, out: &mut Vec<u8>) {
                match *self {
                    $(Self::$variant $({ $($field,)* $($($bit,)*)? $($($late,)*)? })? => {
                        $($(<$reserved>::default().write(out);)*)?
                        $(
                            $($field.write(out);)*
                            $(out.push(pack([$($bit),*]));)?
                            $($($late.write(out);)*)?
                        )?
                    })*
                }
            }
        }
    };
}

methods! {
    10 10 "connection.start" ConnectionStart {
        (major: u8, minor: u8, properties: Args<'a>, mechanisms: Long<'a>, locales: Long<'a>)
    };
    10 11 "connection.start_ok" ConnectionStartOk {
        (properties: Args<'a>, mechanism: Str<'a>, response: Long<'a>, locale: Str<'a>)
    };
    10 20 "connection.secure" ConnectionSecure { (challenge: Long<'a>) };
    10 21 "connection.secure_ok" ConnectionSecureOk { (response: Long<'a>) };
    10 30 "connection.tune" ConnectionTune { (channel_max: u16, frame_max: u32, heartbeat: u16) };
    10 31 "connection.tune_ok" ConnectionTuneOk {
        (channel_max: u16, frame_max: u32, heartbeat: u16)
    };
    10 40 "connection.open" ConnectionOpen { (vhost: Str<'a>, capabilities: Str<'a>) [insist] };
    10 41 "connection.open_ok" ConnectionOpenOk <Str>;
    10 50 "connection.close" ConnectionClose { (code: u16, text: Str<'a>, class: u16, method: u16) };
    10 51 "connection.close_ok" ConnectionCloseOk;
    10 60 "connection.blocked" ConnectionBlocked { (reason: Str<'a>) };
    10 61 "connection.unblocked" ConnectionUnblocked;
    10 70 "connection.update_secret" ConnectionUpdateSecret { (secret: Long<'a>, reason: Str<'a>) };
    10 71 "connection.update_secret_ok" ConnectionUpdateSecretOk;

    20 10 "channel.open" ChannelOpen <Str>;
    20 11 "channel.open_ok" ChannelOpenOk <Long>;
    20 20 "channel.flow" ChannelFlow { () [active] };
    20 21 "channel.flow_ok" ChannelFlowOk { () [active] };
    20 40 "channel.close" ChannelClose { (code: u16, text: Str<'a>, class: u16, method: u16) };
    20 41 "channel.close_ok" ChannelCloseOk;

    30 10 "access.request" AccessRequest { (realm: Str<'a>, flags: u8) };
    30 11 "access.request_ok" AccessRequestOk { (ticket: u16) };

    40 10 "exchange.declare" ExchangeDeclare <u16> {
        (exchange: Str<'a>, kind: Str<'a>)
        [passive, durable, auto_delete, internal, no_wait]
        (arguments: Args<'a>)
    };
    40 11 "exchange.declare_ok" ExchangeDeclareOk;
    40 20 "exchange.delete" ExchangeDelete <u16> { (exchange: Str<'a>) [if_unused, no_wait] };
    40 21 "exchange.delete_ok" ExchangeDeleteOk;
    40 30 "exchange.bind" ExchangeBind <u16> {
        (destination: Str<'a>, source: Str<'a>, routing_key: Str<'a>) [no_wait] (arguments: Args<'a>)
    };
    40 31 "exchange.bind_ok" ExchangeBindOk;
    40 40 "exchange.unbind" ExchangeUnbind <u16> {
        (destination: Str<'a>, source: Str<'a>, routing_key: Str<'a>) [no_wait] (arguments: Args<'a>)
    };
    40 51 "exchange.unbind_ok" ExchangeUnbindOk;

    50 10 "queue.declare" QueueDeclare <u16> {
        (queue: Str<'a>) [passive, durable, exclusive, auto_delete, no_wait] (arguments: Args<'a>)
    };
    50 11 "queue.declare_ok" QueueDeclareOk { (queue: Str<'a>, messages: u32, consumers: u32) };
    50 20 "queue.bind" QueueBind <u16> {
        (queue: Str<'a>, exchange: Str<'a>, routing_key: Str<'a>) [no_wait] (arguments: Args<'a>)
    };
    50 21 "queue.bind_ok" QueueBindOk;
    50 30 "queue.purge" QueuePurge <u16> { (queue: Str<'a>) [no_wait] };
    50 31 "queue.purge_ok" QueuePurgeOk { (messages: u32) };
    50 40 "queue.delete" QueueDelete <u16> { (queue: Str<'a>) [if_unused, if_empty, no_wait] };
    50 41 "queue.delete_ok" QueueDeleteOk { (messages: u32) };
    50 50 "queue.unbind" QueueUnbind <u16> {
        (queue: Str<'a>, exchange: Str<'a>, routing_key: Str<'a>, arguments: Args<'a>)
    };
    50 51 "queue.unbind_ok" QueueUnbindOk;

    60 10 "basic.qos" BasicQos { (prefetch_size: u32, prefetch_count: u16) [global] };
    60 11 "basic.qos_ok" BasicQosOk;
    60 20 "basic.consume" BasicConsume <u16> {
        (queue: Str<'a>, consumer_tag: Str<'a>)
        [no_local, no_ack, exclusive, no_wait]
        (arguments: Args<'a>)
    };
    60 21 "basic.consume_ok" BasicConsumeOk { (consumer_tag: Str<'a>) };
    60 30 "basic.cancel" BasicCancel { (consumer_tag: Str<'a>) [no_wait] };
    60 31 "basic.cancel_ok" BasicCancelOk { (consumer_tag: Str<'a>) };
    60 40 "basic.publish" BasicPublish <u16> {
        (exchange: Str<'a>, routing_key: Str<'a>) [mandatory, immediate]
    };
    60 50 "basic.return" BasicReturn {
        (code: u16, text: Str<'a>, exchange: Str<'a>, routing_key: Str<'a>)
    };
    60 60 "basic.deliver" BasicDeliver {
        (consumer_tag: Str<'a>, delivery_tag: u64)
        [redelivered]
        (exchange: Str<'a>, routing_key: Str<'a>)
    };
    60 70 "basic.get" BasicGet <u16> { (queue: Str<'a>) [no_ack] };
    60 71 "basic.get_ok" BasicGetOk {
        (delivery_tag: u64) [redelivered] (exchange: Str<'a>, routing_key: Str<'a>, messages: u32)
    };
    60 72 "basic.get_empty" BasicGetEmpty <Str>;
    60 80 "basic.ack" BasicAck { (delivery_tag: u64) [multiple] };
    60 90 "basic.reject" BasicReject { (delivery_tag: u64) [requeue] };
    60 100 "basic.recover_async" BasicRecoverAsync { () [requeue] };
    60 110 "basic.recover" BasicRecover { () [requeue] };
    60 111 "basic.recover_ok" BasicRecoverOk;
    60 120 "basic.nack" BasicNack { (delivery_tag: u64) [multiple, requeue] };

    85 10 "confirm.select" ConfirmSelect { () [no_wait] };
    85 11 "confirm.select_ok" ConfirmSelectOk;

    90 10 "tx.select" TxSelect;
    90 11 "tx.select_ok" TxSelectOk;
    90 20 "tx.commit" TxCommit;
    90 21 "tx.commit_ok" TxCommitOk;
    90 30 "tx.rollback" TxRollback;
    90 31 "tx.rollback_ok" TxRollbackOk;
}

#[inline(always)]
fn unpack<const N: usize>(byte: u8) -> [bool; N] {
    std::array::from_fn(|position| byte >> position & 1 != 0)
}

#[inline(always)]
fn pack<const N: usize>(bits: [bool; N]) -> u8 {
    bits.iter().rev().fold(0, |byte, &bit| byte << 1 | u8::from(bit))
}

impl<'a> Method<'a> {
    /// Decodes the payload of a method frame.
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self, MethodError> {
        let mut reader = Reader(payload);
        let [c0, c1, m0, m1] =
            reader.array().map_err(|error| MethodError::Malformed(MethodId::default(), error))?;
        let id = MethodId(u16::from_be_bytes([c0, c1]), u16::from_be_bytes([m0, m1]));
        let malformed = |error| MethodError::Malformed(id, error);
        let method = Self::read(id, &mut reader).map_err(malformed)?;
        let method = method.ok_or(MethodError::Unknown(id))?;
        reader.finish().map(|()| method).map_err(malformed)
    }

    /// Appends the whole frame.
    #[inline(always)]
    pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
        let start = out.len();
        let MethodId(class, method) = self.id();
        let mut head = [0; frame::HEADER_LEN + 4];
        head[7..9].copy_from_slice(&class.to_be_bytes());
        head[9..].copy_from_slice(&method.to_be_bytes());
        out.extend_from_slice(&head);
        self.write_fields(out);
        let payload_len = out.len() - start - frame::HEADER_LEN;
        let header = frame::header(FrameKind::Method, channel, payload_len);
        out[start..start + header.len()].copy_from_slice(&header);
        out.push(frame::END);
    }
}
