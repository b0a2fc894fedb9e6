//! AMQP's primitive types, in network byte order.

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field is cut short")]
    Truncated,
    #[error("bytes follow the last field")]
    TrailingBytes,
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested deeper than {}", crate::MAX_NESTING)]
    TooDeep,
}

/// A cursor that borrows what it reads.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.0.split_off(..len).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, DecodeError> {
        T::read(self)
    }

    #[inline]
    pub fn finish(self) -> Result<(), DecodeError> {
        if self.0.is_empty() { Ok(()) } else { Err(DecodeError::TrailingBytes) }
    }
}

/// A value with one wire form.
pub trait Field<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError>;
    fn write(&self, out: &mut Vec<u8>);
}

macro_rules! numbers {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline]
            fn read(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline]
            fn write(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_be_bytes());
            }
        }
    )*};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

/// A byte slice is a short string; writing cuts it at 255 bytes.
impl<'a> Field<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len: u8 = reader.read()?;
        reader.take(len.into())
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        let text = &self[..self.len().min(255)];
        out.push(text.len() as u8);
        out.extend_from_slice(text);
    }
}

/// Bytes behind a 32-bit length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LongStr<'a>(pub &'a [u8]);

impl<'a> Field<'a> for LongStr<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let len: u32 = reader.read()?;
        reader.take(len as usize).map(Self)
    }

    #[inline]
    fn write(&self, out: &mut Vec<u8>) {
        (self.0.len() as u32).write(out);
        out.extend_from_slice(self.0);
    }
}
