//! A queue to standard output.

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use leveret_amqp091_codec::{ContentHeader, Frame, FrameKind, Method};
use leveret_bench::amqp::{Client, Silence, unexpected};
use leveret_bench::interrupt;
use leveret_message::TableRef;

use super::{Broker, short};
use crate::printable;

const TAG: &[u8] = b"leveret";
/// Between counts of a queue that has messages but delivers none.
const RECOUNT: Duration = Duration::from_millis(2);

/// Print a queue's messages, one to a line, acknowledging each once it is written
#[derive(clap::Args)]
pub struct Consume {
    /// The queue
    #[arg(value_parser = short)]
    queue: String,
    /// Stop after so many messages, leaving the others untouched
    #[arg(short = 'n', long, value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop when the queue has no message ready
    #[arg(short = 'e', long)]
    until_empty: bool,
    /// End each message with a zero byte, not with a line
    #[arg(short = '0', long, conflicts_with = "raw")]
    null: bool,
    /// End each message with nothing
    #[arg(long)]
    raw: bool,
    /// How many messages may be on their way, and so be repeated after a crash
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u16).range(1..))]
    prefetch: u16,
    #[command(flatten)]
    broker: Broker,
}

/// Puts deliveries together from their frames.
#[derive(Default)]
struct Receiver {
    ending: &'static [u8],
    is_for_terminal: bool,
    body: Vec<u8>,
    body_len: u64,
    /// Whole messages that are not written yet.
    output: Vec<u8>,
    /// How many are whole, which is also the last one's delivery tag.
    received: u64,
    /// The answer to the last count of the queue.
    ready: Option<u32>,
    is_cancelled: bool,
}

impl Receiver {
    fn receive(&mut self, frame: Frame) -> Result<()> {
        match frame.kind {
            FrameKind::Header => self.body_len = ContentHeader::parse(frame.payload)?.body_len,
            FrameKind::Body => self.body.extend_from_slice(frame.payload),
            FrameKind::Heartbeat => return Ok(()),
            FrameKind::Method => {
                match Method::parse(frame.payload)? {
                    Method::BasicDeliver { .. } => {}
                    Method::QueueDeclareOk { messages, .. } => self.ready = Some(messages),
                    Method::BasicCancelOk { .. } => self.is_cancelled = true,
                    other => return Err(unexpected(other)),
                }
                return Ok(());
            }
        }
        if self.body.len() as u64 >= self.body_len {
            if self.is_for_terminal {
                self.body = printable(&String::from_utf8_lossy(&self.body)).as_bytes().into();
            }
            self.output.append(&mut self.body);
            self.output.extend_from_slice(self.ending);
            self.received += 1;
        }
        Ok(())
    }
}

impl Consume {
    pub fn run(&self) -> Result<()> {
        let (queue, arguments) = (self.queue.as_bytes(), TableRef::default());
        let count = self.count.unwrap_or(u64::MAX);
        let prefetch_count = self.prefetch.min(count.try_into().unwrap_or(u16::MAX));
        let mut client = self.broker.connect()?;
        interrupt::catch()?;
        client.call(Method::BasicQos { prefetch_size: 0, prefetch_count, global: false })?;
        let (no_local, no_ack, exclusive, no_wait) = (false, false, false, false);
        client.call(Method::BasicConsume {
            queue,
            consumer_tag: TAG,
            no_local,
            no_ack,
            exclusive,
            no_wait,
            arguments,
        })?;
        let (passive, durable, auto_delete) = (true, false, false);
        let count_queue = Method::QueueDeclare {
            queue,
            passive,
            durable,
            exclusive,
            auto_delete,
            no_wait,
            arguments,
        };
        if self.until_empty {
            client.send(count_queue);
        }

        let ending: &[u8] = if self.raw {
            b""
        } else if self.null {
            b"\0"
        } else {
            b"\n"
        };
        let mut stdout = io::stdout().lock();
        let mut receiver =
            Receiver { ending, is_for_terminal: stdout.is_terminal(), ..Receiver::default() };
        let (mut written, mut acknowledged, mut written_at_count) = (0, 0, 0);
        let mut is_ending = false;
        let mut acknowledge = |client: &mut Client, delivery_tag| {
            if std::mem::replace(&mut acknowledged, delivery_tag) < delivery_tag {
                client.send(Method::BasicAck { delivery_tag, multiple: true });
            }
        };
        let outcome = loop {
            while let Some(frame) = client.take_frame()? {
                receiver.receive(frame)?;
            }
            match stdout.write_all(&receiver.output).and_then(|()| stdout.flush()) {
                Err(error) if error.kind() == ErrorKind::BrokenPipe => break Ok(()),
                Err(error) => break Err(error).context("cannot write to standard output"),
                Ok(()) => receiver.output.clear(),
            }
            written = receiver.received;
            if receiver.is_cancelled {
                break Ok(());
            }
            let ready = receiver.ready.take();
            if !is_ending && (written >= count || ready == Some(0) || interrupt::check().is_err()) {
                client.send(Method::BasicCancel { consumer_tag: TAG, no_wait });
                is_ending = true;
            }
            // An acknowledgement asks for one more message, so the last ones wait for the cancel.
            acknowledge(&mut client, written.min(count - u64::from(prefetch_count)));
            if ready.is_some() && !is_ending {
                if std::mem::replace(&mut written_at_count, written) == written {
                    client.flush()?;
                    thread::sleep(RECOUNT);
                }
                client.send(count_queue);
            }
            match client.flush_and_read() {
                Err(error) if error.is::<Silence>() && !is_ending && !self.until_empty => {}
                read => read?,
            }
        };
        acknowledge(&mut client, written);
        client.send(Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 });
        loop {
            match client.receive()? {
                Method::ChannelCloseOk => return client.close().and(outcome),
                Method::BasicDeliver { .. }
                | Method::QueueDeclareOk { .. }
                | Method::BasicCancelOk { .. } => {}
                other => return Err(unexpected(other)),
            }
        }
    }
}
