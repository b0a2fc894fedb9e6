//! A publishing connection.

use anyhow::Result;
use leveret_amqp091_codec::{Frame, FrameKind, Method};

use super::MAX_PAYLOAD;
use super::batch::Batch;
use super::control::Farewell;
use crate::engine::{Session, Turn, Wait};
use crate::progress::{Nanos, Phase};
use crate::traffic::{Audit, Source};

pub struct Publisher {
    source: Source,
    batch: Batch,
    /// How much of the batch is being sent.
    filled: usize,
    /// The output when no messages are.
    control: Vec<u8>,
    farewell: Farewell,
}

impl Publisher {
    pub fn new(source: Source, batch: Batch, farewell: Farewell) -> Self {
        Self { source, batch, filled: 0, control: Vec::new(), farewell }
    }
}

impl Session for Publisher {
    fn receive(&mut self, turn: &mut Turn, now: Nanos, input: &[u8]) -> Result<usize> {
        let mut handled = 0;
        while let Some(frame) = Frame::parse(&input[handled..], MAX_PAYLOAD)? {
            handled += frame.wire_len();
            if frame.kind != FrameKind::Method {
                continue;
            }
            match Method::parse(frame.payload)? {
                Method::BasicAck { delivery_tag, multiple } => {
                    self.source.confirm(turn, now, delivery_tag, multiple)?;
                }
                other => self.farewell.receive(other)?,
            }
        }
        Ok(handled)
    }

    fn output(&self) -> &[u8] {
        if self.filled > 0 { &self.batch.bytes()[..self.filled] } else { &self.control }
    }

    fn refill(&mut self, turn: &mut Turn) -> Result<(), Wait> {
        self.filled = 0;
        self.control.clear();
        if turn.phase == Phase::Closing {
            return self.farewell.write(turn, &mut self.control);
        }
        self.filled = self.batch.fill(&mut self.source, turn)?;
        Ok(())
    }

    fn audit(&self, audit: &mut Audit) {
        self.source.audit(audit);
    }
}
