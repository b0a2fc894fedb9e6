//! The state of one channel.

use foldhash::HashMap;
use leveret_broker::{
    ChannelMeter, ConsumerId, Name, PrefetchLimit, ReplyAddress, Transaction, Unsettled,
};

use crate::fault::{self, Code, Fault};

pub struct Channel {
    pub meter: ChannelMeter,
    /// The broker has sent `channel.close`, and ignores all but the answer.
    pub closing: bool,
    pub mode: Mode,
    /// A publish whose frames have not all arrived.
    pub content: Option<Box<Content>>,
    /// This channel's part of the connection's buffered bytes.
    pub buffered: usize,
    pub unsettled: Unsettled,
    /// For each consumer that starts from now on.
    pub prefetch: Option<u64>,
    pub shared_prefetch: PrefetchLimit,
    pub consumers: HashMap<Name, ConsumerId>,
    pub reply_address: Option<ReplyAddress>,
    pub last_declared: Option<Name>,
}

#[derive(Default)]
pub enum Mode {
    #[default]
    Plain,
    Confirm {
        published: u64,
    },
    Transactional(Box<Uncommitted>),
}

#[derive(Default)]
pub struct Uncommitted {
    pub transaction: Transaction,
    /// `basic.return` frames, which wait for the commit.
    pub returns: Vec<u8>,
}

pub struct Content {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    pub mandatory: bool,
    /// From the header frame: the properties, and the length of the body.
    pub header: Option<(Vec<u8>, usize)>,
    pub body: Vec<u8>,
}

impl Channel {
    pub fn new(meter: ChannelMeter) -> Box<Self> {
        let (closing, mode, content, buffered, unsettled, prefetch) = Default::default();
        let (shared_prefetch, consumers, reply_address, last_declared) = Default::default();
        Box::new(Self {
            meter,
            closing,
            mode,
            content,
            buffered,
            unsettled,
            prefetch,
            shared_prefetch,
            consumers,
            reply_address,
            last_declared,
        })
    }

    /// Follows every change to [`Self::unsettled`].
    #[inline]
    pub fn show_unsettled(&self) {
        self.meter.unacknowledged.set(self.unsettled.len());
    }

    /// An empty name means the queue that was last declared.
    pub fn queue_name(&self, name: &[u8]) -> Result<Name, Fault> {
        if !name.is_empty() {
            return fault::text(name).map(Name::from);
        }
        self.last_declared
            .clone()
            .ok_or_else(|| Code::NotFound.because("no previously declared queue"))
    }

    /// The memory held for an unfinished message and an uncommitted transaction.
    pub fn measure_buffers(&self) -> usize {
        let content = self.content.as_ref().map_or(0, |content| {
            content.body.capacity()
                + content.header.as_ref().map_or(0, |(properties, _)| properties.len())
        });
        match &self.mode {
            Mode::Transactional(uncommitted) => {
                content + uncommitted.transaction.weight() + uncommitted.returns.len()
            }
            _ => content,
        }
    }

    pub fn holds_messages(&self) -> bool {
        !self.unsettled.is_empty()
            || matches!(&self.mode, Mode::Transactional(uncommitted) if uncommitted.transaction.holds_messages())
    }
}
