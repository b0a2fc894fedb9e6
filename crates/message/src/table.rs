//! Field tables. They stay in wire form: checked once on entry, then read in place.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::wire::{DecodeError, Field, LongStr, Reader};

/// How many tables and arrays may enclose a value.
pub const MAX_NESTING: usize = 32;

/// One value, with the type letters that RabbitMQ and its clients use.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal { scale: u8, value: u32 },
    Timestamp(u64),
    String(&'a [u8]),
    Bytes(&'a [u8]),
    Array(ArrayRef<'a>),
    Table(TableRef<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// Leaves the inside of a table or array unchecked.
    fn read_shallow(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Ok(match reader.read::<u8>()? {
            b't' => Self::Bool(reader.read::<u8>()? != 0),
            b'b' => Self::I8(reader.read()?),
            b'B' => Self::U8(reader.read()?),
            b's' => Self::I16(reader.read()?),
            b'u' => Self::U16(reader.read()?),
            b'I' => Self::I32(reader.read()?),
            b'i' => Self::U32(reader.read()?),
            b'l' | b'L' => Self::I64(reader.read()?),
            b'f' => Self::F32(reader.read()?),
            b'd' => Self::F64(reader.read()?),
            b'D' => Self::Decimal { scale: reader.read()?, value: reader.read()? },
            b'T' => Self::Timestamp(reader.read()?),
            b'S' => Self::String(reader.read::<LongStr>()?.0),
            b'x' => Self::Bytes(reader.read::<LongStr>()?.0),
            b'A' => Self::Array(ArrayRef(reader.read::<LongStr>()?.0)),
            b'F' => Self::Table(TableRef(reader.read::<LongStr>()?.0)),
            b'V' => Self::Void,
            other => return Err(DecodeError::UnknownFieldType(other)),
        })
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        fn tagged<'a>(out: &mut Vec<u8>, tag: u8, field: impl Field<'a>) {
            out.push(tag);
            field.write(out);
        }
        match *self {
            Self::Bool(value) => tagged(out, b't', u8::from(value)),
            Self::I8(value) => tagged(out, b'b', value),
            Self::U8(value) => tagged(out, b'B', value),
            Self::I16(value) => tagged(out, b's', value),
            Self::U16(value) => tagged(out, b'u', value),
            Self::I32(value) => tagged(out, b'I', value),
            Self::U32(value) => tagged(out, b'i', value),
            Self::I64(value) => tagged(out, b'l', value),
            Self::F32(value) => tagged(out, b'f', value),
            Self::F64(value) => tagged(out, b'd', value),
            Self::Decimal { scale, value } => {
                tagged(out, b'D', scale);
                value.write(out);
            }
            Self::Timestamp(value) => tagged(out, b'T', value),
            Self::String(text) => tagged(out, b'S', LongStr(text)),
            Self::Bytes(bytes) => tagged(out, b'x', LongStr(bytes)),
            Self::Array(array) => tagged(out, b'A', LongStr(array.0)),
            Self::Table(table) => tagged(out, b'F', table),
            Self::Void => out.push(b'V'),
        }
    }

    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    /// A whole number as clients send one: of any numeric type, or as text.
    pub fn as_number(&self) -> Option<i64> {
        match *self {
            Self::F32(number) => Self::F64(number.into()).as_number(),
            Self::F64(number) => number.is_finite().then_some(number as i64),
            Self::String(text) | Self::Bytes(text) => str::from_utf8(text).ok()?.parse().ok(),
            _ => self.as_integer(),
        }
    }

    /// Calls `hash` with bytes that are equal for equal values, whatever their width.
    #[inline]
    pub fn with_identity<T>(&self, hash: impl FnOnce(&[u8]) -> T) -> T {
        if let Self::String(bytes) | Self::Bytes(bytes) = self {
            return hash(bytes);
        }
        // No text starts with this byte.
        let mut bytes = vec![0xFF];
        self.as_integer().map_or(*self, Value::I64).write(&mut bytes);
        hash(&bytes)
    }

    pub fn as_string(&self) -> Option<&'a [u8]> {
        if let Self::String(text) = *self { Some(text) } else { None }
    }

    /// The type's name in RabbitMQ's error texts.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::Timestamp(_) => "timestamp",
            Self::String(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }
}

/// Steps over one value without decoding it, and returns its type letter and its content.
#[inline(always)]
fn skip_value<'a>(reader: &mut Reader<'a>) -> Result<(u8, &'a [u8]), DecodeError> {
    let letter = reader.read()?;
    let len = match letter {
        b'S' | b'x' | b'A' | b'F' => reader.read::<u32>()? as usize,
        b'V' => 0,
        b't' | b'b' | b'B' => 1,
        b's' | b'u' => 2,
        b'I' | b'i' | b'f' => 4,
        b'D' => 5,
        b'l' | b'L' | b'd' | b'T' => 8,
        other => return Err(DecodeError::UnknownFieldType(other)),
    };
    Ok((letter, reader.take(len)?))
}

/// Checks the inside of a table, which is `keyed`, or of an array.
fn check(content: &[u8], keyed: bool, depth: usize) -> Result<(), DecodeError> {
    if depth > MAX_NESTING {
        return Err(DecodeError::TooDeep);
    }
    let mut reader = Reader(content);
    while !reader.0.is_empty() {
        if keyed {
            reader.read::<&[u8]>()?;
        }
        if let (letter @ (b'F' | b'A'), inner) = skip_value(&mut reader)? {
            check(inner, letter == b'F', depth + 1)?;
        }
    }
    Ok(())
}

/// The items of a checked array.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ArrayRef<'a>(pub(crate) &'a [u8]);

impl<'a> ArrayRef<'a> {
    /// `values` must have been written by [`Value::write`].
    pub fn from_written(values: &'a [u8]) -> Self {
        Self(values)
    }

    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || Value::read_shallow(&mut reader).ok())
    }
}

/// The entries of a checked table, in the sender's order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct TableRef<'a>(pub(crate) &'a [u8]);

impl<'a> TableRef<'a> {
    /// Checks entries that come without their leading length.
    pub fn parse(entries: &'a [u8]) -> Result<Self, DecodeError> {
        check(entries, true, 1).map(|()| Self(entries))
    }

    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        self.filter(|_| true)
    }

    /// The entries whose keys are `wanted`. The others are not decoded.
    #[inline]
    pub fn filter(
        self,
        wanted: impl Fn(&[u8]) -> bool,
    ) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || {
            loop {
                let key = reader.read().ok()?;
                if wanted(key) {
                    return Some((key, Value::read_shallow(&mut reader).ok()?));
                }
                skip_value(&mut reader).ok()?;
            }
        })
    }

    /// The first value under `key`.
    pub fn get(self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.filter(|name| name == key.as_ref()).next().map(|(_, value)| value)
    }

    /// A copy in which `key` has `value`.
    pub fn with(self, key: &str, value: Value<'a>) -> Table {
        let key = key.as_bytes();
        self.filter(|name| name != key).chain([(key, value)]).collect()
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }
}

impl<'a> Field<'a> for TableRef<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        Self::parse(reader.read::<LongStr>()?.0)
    }

    fn write(&self, out: &mut Vec<u8>) {
        LongStr(self.0).write(out);
    }
}

impl fmt::Debug for TableRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value));
        f.debug_map().entries(entries).finish()
    }
}

/// An owned table.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Table(Box<[u8]>);

impl Table {
    pub fn view(&self) -> TableRef<'_> {
        TableRef(&self.0)
    }

    /// A copy in key order, so that equal tables have equal bytes.
    pub fn sorted(table: TableRef<'_>) -> Self {
        let mut entries: Vec<_> = table.iter().collect();
        entries.sort_by_key(|(key, _)| *key);
        entries.into_iter().collect()
    }
}

impl From<TableRef<'_>> for Table {
    fn from(table: TableRef<'_>) -> Self {
        Self(table.0.into())
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for Table {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(entries: I) -> Self {
        let mut bytes = Vec::new();
        for (key, value) in entries {
            key.as_ref().write(&mut bytes);
            value.write(&mut bytes);
        }
        Self(bytes.into())
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}
