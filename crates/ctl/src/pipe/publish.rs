//! Standard input to an exchange.

use std::collections::{BTreeSet, VecDeque};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail, ensure};
use leveret_amqp091_codec::{FrameKind, Method};
use leveret_bench::amqp::{Client, unexpected};
use leveret_message::{Properties, Table, Value};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::records::{Records, Split};
use super::{Broker, short};
use crate::printable;

const BATCH_LEN: usize = 128 * 1024;
/// Were all of these returned, they would still fit in the broker's output while we write.
const BATCHES_IN_FLIGHT: usize = 4;
/// With the rest of the properties, these fit in the smallest frame that a broker may ask for.
const MAX_HEADERS_LEN: usize = 3500;

/// Publish each line of standard input, and succeed only if the broker has them all
#[derive(clap::Args)]
pub struct Publish {
    /// The routing key: without --exchange, the name of a queue
    #[arg(value_parser = short, required_unless_present = "exchange")]
    key: Option<String>,
    /// The exchange [default: the one that routes by queue name]
    #[arg(short, long, value_parser = short)]
    exchange: Option<String>,
    /// Send all of the input, unchanged, as one message
    #[arg(long, conflicts_with = "null")]
    whole: bool,
    /// Messages end with a zero byte, not with a line
    #[arg(short = '0', long)]
    null: bool,
    /// Do not ask for the messages to outlive a restart
    #[arg(long)]
    transient: bool,
    /// A header, sent as an integer if it is written as one; may be repeated
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = header)]
    headers: Vec<(String, String)>,
    /// The MIME type of the messages
    #[arg(long, value_name = "TYPE", value_parser = short)]
    content_type: Option<String>,
    /// From 0 to 255
    #[arg(long)]
    priority: Option<u8>,
    /// How long each message may wait in a queue
    #[arg(long, value_name = "MILLISECONDS")]
    expiration: Option<u32>,
    #[command(flatten)]
    broker: Broker,
}

fn header(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((short(name)?, value.into()))
}

impl Publish {
    pub fn run(&self) -> Result<()> {
        let properties = self.properties()?;
        let mut client = self.broker.connect()?;
        client.call(Method::ConfirmSelect { no_wait: false })?;
        let mut ledger = Ledger::default();
        let sent = self.send_all(&mut client, &properties, &mut ledger);
        let Ledger { published, unroutable, refused, .. } = ledger;
        sent.with_context(|| format!("stopped after sending {published} messages"))?;
        if unroutable + refused > 0 {
            bail!("stopped after {published} messages: {unroutable} unroutable, {refused} refused");
        }
        client.close()
    }

    fn properties(&self) -> Result<Vec<u8>> {
        let headers = Table::from_iter(self.headers.iter().map(|(name, text)| {
            let integer = text.parse().ok().filter(|number: &i64| number.to_string() == *text);
            (name, integer.map_or(Value::String(text.as_bytes()), Value::I64))
        }));
        let len = headers.view().as_bytes().len();
        ensure!(len <= MAX_HEADERS_LEN, "the headers are longer than {MAX_HEADERS_LEN} bytes");
        let expiration = self.expiration.map(|milliseconds| milliseconds.to_string());
        let properties = Properties {
            delivery_mode: Some(if self.transient { 1 } else { 2 }),
            headers: (len > 0).then(|| headers.view()),
            content_type: self.content_type.as_deref().map(str::as_bytes),
            priority: self.priority,
            expiration: expiration.as_deref().map(str::as_bytes),
            ..Properties::default()
        };
        Ok(properties.to_bytes())
    }

    fn send_all(&self, client: &mut Client, properties: &[u8], ledger: &mut Ledger) -> Result<()> {
        let [exchange, routing_key] =
            [&self.exchange, &self.key].map(|name| name.as_deref().unwrap_or_default().as_bytes());
        let split = match (self.whole, self.null) {
            (true, _) => Split::Whole,
            (_, true) => Split::Null,
            _ => Split::Lines,
        };
        // `Stdin` has a buffer of its own, which would hide input from `poll`.
        let mut records =
            Records::new(File::from(io::stdin().as_fd().try_clone_to_owned()?), split);
        let mut batch_ends = VecDeque::new();
        while ledger.unroutable + ledger.refused == 0
            && let Some(record) = records.next()?
        {
            if let Some(body) = record {
                client.send(Method::BasicPublish {
                    exchange,
                    routing_key,
                    mandatory: true,
                    immediate: false,
                });
                client.send_content(properties, body);
                ledger.published += 1;
            }
            let must_read = !records.is_buffered();
            if must_read && !input_is_ready() {
                // The next line may be hours away, and a failure should not wait for it.
                ledger.settle(client, ledger.published)?;
            } else if must_read || client.unsent_len() >= BATCH_LEN {
                client.flush()?;
                batch_ends.push_back(ledger.published);
                if batch_ends.len() == BATCHES_IN_FLIGHT {
                    ledger.settle(client, batch_ends.pop_front().unwrap_or_default())?;
                }
            }
        }
        ledger.settle(client, ledger.published)
    }
}

/// Allows a fast writer the moment that it needs to refill the pipe.
fn input_is_ready() -> bool {
    let patience = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };
    poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], Some(&patience)) == Ok(1)
}

/// What became of the messages, which the broker numbers from 1 and answers in any order.
#[derive(Default)]
struct Ledger {
    published: u64,
    /// Every message up to this one is answered.
    answered: u64,
    answered_early: BTreeSet<u64>,
    unroutable: u64,
    refused: u64,
}

impl Ledger {
    /// Waits until every message up to `last` is answered.
    fn settle(&mut self, client: &mut Client, last: u64) -> Result<()> {
        while self.answered < last {
            let Some(frame) = client.take_frame()? else {
                client.flush_and_read()?;
                continue;
            };
            if frame.kind != FrameKind::Method {
                continue;
            }
            match Method::parse(frame.payload)? {
                Method::BasicAck { delivery_tag, multiple } => {
                    _ = self.answer(delivery_tag, multiple)
                }
                Method::BasicNack { delivery_tag, multiple, .. } => {
                    self.refused += self.answer(delivery_tag, multiple);
                }
                Method::BasicReturn { .. } => self.unroutable += 1,
                Method::ConnectionBlocked { reason } => {
                    let reason = String::from_utf8_lossy(reason);
                    eprintln!("leveret: waiting, as the broker is {}", printable(&reason));
                }
                Method::ConnectionUnblocked => {}
                other => return Err(unexpected(other)),
            }
        }
        Ok(())
    }

    /// Returns how many messages had no answer before this one.
    fn answer(&mut self, tag: u64, multiple: bool) -> u64 {
        let total = |ledger: &Self| ledger.answered + ledger.answered_early.len() as u64;
        let before = total(self);
        if multiple || tag == self.answered + 1 {
            self.answered = self.answered.max(tag);
        } else {
            self.answered_early.insert(tag);
        }
        while let Some(&first) =
            self.answered_early.first().filter(|&&first| first <= self.answered + 1)
        {
            self.answered_early.pop_first();
            self.answered = self.answered.max(first);
        }
        total(self) - before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn answers_out_of_order_count_once() {
        let mut ledger = Ledger::default();
        let answers = [(3, false), (6, false), (1, false), (4, true), (5, false)];
        let progress =
            answers.map(|(tag, multiple)| (ledger.answer(tag, multiple), ledger.answered));
        assert_eq!(progress, [(1, 0), (1, 0), (1, 1), (2, 4), (1, 6)]);
    }
}
