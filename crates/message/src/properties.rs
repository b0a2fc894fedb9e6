//! The properties of an AMQP 0-9-1 message: 16 presence flags, then the fields that are present.

use crate::table::TableRef;
use crate::wire::{DecodeError, Field, Reader};

macro_rules! properties {
    ($($bit:literal $name:ident: $type:ty,)*) => {
        /// A view of a message's properties.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> {
            $(pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            /// Checks all of `bytes`, headers included.
            #[inline(always)]
            pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
                let mut reader = Reader(bytes);
                let flags: u16 = reader.read()?;
                $(let $name = if flags & 1 << $bit != 0 { Some(reader.read()?) } else { None };)*
                reader.finish()?;
                Ok(Self { $($name,)* })
            }

            pub fn to_bytes(&self) -> Vec<u8> {
                let mut out = Vec::new();
                (0 $(| u16::from(self.$name.is_some()) << $bit)*).write(&mut out);
                $(if let Some(field) = &self.$name {
                    field.write(&mut out);
                })*
                out
            }
        }
    };
}

properties! {
    15 content_type: &'a [u8],
    14 content_encoding: &'a [u8],
    13 headers: TableRef<'a>,
    12 delivery_mode: u8,
    11 priority: u8,
    10 correlation_id: &'a [u8],
    9 reply_to: &'a [u8],
    8 expiration: &'a [u8],
    7 message_id: &'a [u8],
    6 timestamp: u64,
    5 kind: &'a [u8],
    4 user_id: &'a [u8],
    3 app_id: &'a [u8],
    2 cluster_id: &'a [u8],
}

impl Properties<'_> {
    pub fn is_persistent(&self) -> bool {
        self.delivery_mode == Some(2)
    }
}
