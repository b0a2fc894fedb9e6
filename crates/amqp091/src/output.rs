//! Bytes on their way to the socket: frames in one buffer, with large bodies spliced in uncopied.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};
use leveret_amqp091_codec::frame::{self, BASIC_CLASS};
use leveret_amqp091_codec::{ContentHeader, FrameKind, Method};
use leveret_message::{Message, Run};

/// Copying a shorter body is cheaper than a slice of its own in the system call.
const SHORTEST_SPLICE: usize = 4096;

#[derive(Debug, Default)]
pub struct Output {
    pub(crate) frames: Vec<u8>,
    /// How much of `frames` has been sent.
    sent: usize,
    /// Each goes before the given offset of `frames`.
    splices: VecDeque<(usize, Bytes)>,
    spliced_len: usize,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    /// All that was added since it was last empty.
    pub(crate) fn added(&self) -> usize {
        self.frames.len() + self.spliced_len
    }

    /// The buffer, for lending it one only while there is something to send. None if it is in use.
    pub fn idle_buffer(&mut self) -> Option<&mut Vec<u8>> {
        self.is_empty().then_some(&mut self.frames)
    }

    /// Fills `slices` with what is next, and returns how many it filled.
    pub fn pending<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let mut from = self.sent;
        let spliced = self
            .splices
            .iter()
            .flat_map(|(at, body)| [&self.frames[std::mem::replace(&mut from, *at)..*at], body]);
        let tail = &self.frames[self.splices.back().map_or(self.sent, |(at, _)| *at)..];
        let parts = spliced.chain([tail]).filter(|part| !part.is_empty());
        slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    pub(crate) fn advance(&mut self, mut len: usize) {
        while let Some((at, body)) = self.splices.front_mut()
            && len > *at - self.sent
        {
            len -= *at - std::mem::replace(&mut self.sent, *at);
            let from_body = len.min(body.len());
            body.advance(from_body);
            len -= from_body;
            self.splices.pop_front_if(|(_, body)| body.is_empty());
        }
        self.sent += len;
        if self.sent == self.frames.len() {
            self.frames.clear();
            *self = Self { frames: std::mem::take(&mut self.frames), ..Self::default() };
        }
    }

    pub(crate) fn method(&mut self, channel: u16, method: Method<'_>) {
        method.write(channel, &mut self.frames);
    }

    /// The header and body frames of `message`, which is part of `run`.
    #[inline]
    pub(crate) fn content(
        &mut self,
        channel: u16,
        message: &Message<'_>,
        run: &Run,
        max_payload: usize,
    ) {
        let Message { properties, body, .. } = *message;
        if body.len() < SHORTEST_SPLICE {
            return frame::write_content(channel, properties, body, max_payload, &mut self.frames);
        }
        ContentHeader { class: BASIC_CLASS, body_len: body.len() as u64, properties }
            .write(channel, &mut self.frames);
        for part in body.chunks(max_payload) {
            self.frames.extend_from_slice(&frame::header(FrameKind::Body, channel, part.len()));
            self.splices.push_back((self.frames.len(), run.bytes().slice_ref(part)));
            self.frames.push(frame::END);
        }
        self.spliced_len += body.len();
    }
}
