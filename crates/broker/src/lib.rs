//! The broker behind every protocol. A protocol logs in, gets a [`Client`], and calls it; what
//! happens later comes back as [`Event`]s.
//!
//! Nothing here owns a thread, a socket or a clock. The [`Workers`] are futures that the caller
//! runs, and time is the caller's [`Clock`] and its calls to [`Broker::tick`].

mod access;
mod boot;
mod checkpoints;
mod client;
mod clock;
mod definitions;
mod direct_reply;
mod forwarding;
mod gate;
mod inbox;
mod loading;
mod mail;
mod mailbox;
mod names;
mod node;
mod outgoing;
mod router;
mod settings;
mod shard;
mod unsettled;

pub use access::{Account, User};
pub use boot::{OpenError, Opened, Workers};
pub use client::{
    Admission, Binder, Client, PrefetchLimit, Publication, Published, QueueRef, Serial, Transaction,
};
pub use clock::{Clock, Sleep};
pub use direct_reply::{DIRECT_REPLY_TO, ReplyAddress};
pub use inbox::{Event, Reply, Source};
pub use leveret_queue::{ConsumerId, Delivery, Outcome, Terms, Windows};
pub use leveret_topology::{ExchangeKind, ExchangeSpec, Name, QueueId, Refusal, RefusalKind};
pub use names::random_name;
pub use node::{Alarm, Broker};
pub use settings::Settings;
pub use unsettled::{Held, Unsettled};
