//! Framing.
//!
//! ```text
//! type u8 | channel u16 | payload length u32 | payload | 0xCE
//! ```

use leveret_message::DecodeError;
use leveret_message::wire::Reader;

pub const PROTOCOL_HEADER: &[u8; 8] = b"AMQP\x00\x00\x09\x01";
/// The bytes before a frame's payload.
pub const HEADER_LEN: usize = 7;
/// The bytes around a frame's payload.
pub const OVERHEAD: usize = HEADER_LEN + 1;
pub const END: u8 = 0xCE;
pub const HEARTBEAT: [u8; OVERHEAD] = [8, 0, 0, 0, 0, 0, 0, END];
/// The only class whose methods carry content.
pub const BASIC_CLASS: u16 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("unknown frame type {kind}")]
    UnknownKind { kind: u8 },
    #[error("frame of {size} bytes is larger than {max}")]
    TooLarge { size: usize, max: usize },
    #[error("frame ends in {marker:#04x}")]
    BadEnd { marker: u8 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    /// The frame at the start of `input`, or `None` if it has not all arrived. A payload over
    /// `max_payload` is refused from its length alone.
    #[inline]
    pub fn parse(input: &'a [u8], max_payload: usize) -> Result<Option<Self>, FrameError> {
        let Some((&[kind, c0, c1, s0, s1, s2, s3], rest)) = input.split_first_chunk() else {
            return Ok(None);
        };
        let size = u32::from_be_bytes([s0, s1, s2, s3]) as usize;
        if size > max_payload {
            return Err(FrameError::TooLarge { size, max: max_payload });
        }
        let Some(&marker) = rest.get(size) else { return Ok(None) };
        if marker != END {
            return Err(FrameError::BadEnd { marker });
        }
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            kind => return Err(FrameError::UnknownKind { kind }),
        };
        Ok(Some(Self { kind, channel: u16::from_be_bytes([c0, c1]), payload: &rest[..size] }))
    }

    /// The whole length that the frame at the start of `input` announces.
    #[inline]
    pub fn announced_len(input: &[u8]) -> Option<usize> {
        let &[_, _, _, s0, s1, s2, s3] = input.first_chunk()?;
        Some(u32::from_be_bytes([s0, s1, s2, s3]) as usize + OVERHEAD)
    }

    #[inline]
    pub fn wire_len(&self) -> usize {
        self.payload.len() + OVERHEAD
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&header(self.kind, self.channel, self.payload.len()));
        out.extend_from_slice(self.payload);
        out.push(END);
    }
}

/// The bytes that go before a payload.
#[inline]
pub fn header(kind: FrameKind, channel: u16, payload_len: usize) -> [u8; HEADER_LEN] {
    let [c0, c1] = channel.to_be_bytes();
    let [s0, s1, s2, s3] = (payload_len as u32).to_be_bytes();
    [kind as u8, c0, c1, s0, s1, s2, s3]
}

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_len: u64,
    /// Unchecked: see [`Properties::parse`](leveret_message::Properties::parse).
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    #[inline]
    pub fn parse(payload: &'a [u8]) -> Result<Self, DecodeError> {
        let mut reader = Reader(payload);
        let class = reader.read()?;
        let _weight: u16 = reader.read()?;
        Ok(Self { class, body_len: reader.read()?, properties: reader.0 })
    }

    /// Appends the whole frame.
    #[inline]
    pub fn write(&self, channel: u16, out: &mut Vec<u8>) {
        let mut start = [0; HEADER_LEN + 12];
        start[..7].copy_from_slice(&header(FrameKind::Header, channel, 12 + self.properties.len()));
        start[7..9].copy_from_slice(&self.class.to_be_bytes());
        start[11..].copy_from_slice(&self.body_len.to_be_bytes());
        out.extend_from_slice(&start);
        out.extend_from_slice(self.properties);
        out.push(END);
    }
}

/// Appends the header frame and body frames of a message.
#[inline]
pub fn write_content(
    channel: u16,
    properties: &[u8],
    body: &[u8],
    max_payload: usize,
    out: &mut Vec<u8>,
) {
    ContentHeader { class: BASIC_CLASS, body_len: body.len() as u64, properties }
        .write(channel, out);
    for payload in body.chunks(max_payload) {
        Frame { kind: FrameKind::Body, channel, payload }.write(out);
    }
}
