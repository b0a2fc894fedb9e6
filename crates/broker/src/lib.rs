//! The broker behind every protocol. A protocol logs in, gets a [`Client`], and calls it; what
//! happens later comes back as [`Event`]s.
//!
//! Nothing here owns a thread, a socket or a clock. The [`Workers`] are futures that the caller
//! runs, and time is the caller's calls to [`Broker::tick`].

mod access;
mod boot;
mod checkpoints;
mod client;
mod definitions;
mod gate;
mod inbox;
mod loading;
mod mail;
mod mailbox;
mod names;
mod node;
mod settings;
mod shard;
mod unsettled;

pub use access::{Account, User};
pub use boot::{OpenError, Opened, Workers};
pub use client::{
    Admission, Binder, Client, DIRECT_REPLY_TO, PrefetchLimit, Published, QueueRef, ReplyAddress,
    Serial, Transaction,
};
pub use inbox::{Event, Reply, Source};
pub use leveret_queue::{ConsumerId, Delivery, Outcome, Terms, Windows};
pub use leveret_topology::{ExchangeKind, ExchangeSpec, Name, QueueId, Refusal, RefusalKind};
pub use names::random_name;
pub use node::{Alarm, Broker};
pub use settings::Settings;
pub use unsettled::{Held, Unsettled};
