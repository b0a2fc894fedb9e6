//! What has been declared, as one state machine: a [`Command`] is checked, then applied. A snapshot
//! is the commands that rebuild the state.

mod arguments;
mod check;
mod command;
mod refusal;
mod routing;
mod state;

pub use arguments::check_ttl;
pub use command::{
    Binding, Command, Destination, ExchangeKind, ExchangeSpec, Name, Owner, QueueSpec,
};
pub use leveret_storage::QueueId;
pub use refusal::{Refusal, RefusalKind, Resource};
pub use routing::{Envelope, Route, Sender};
pub use state::{ExchangeRef, QueueEntry, Topology, Vhost};
