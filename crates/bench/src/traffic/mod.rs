//! What is sent and whether it arrives, apart from any protocol or socket.

mod confirms;
mod layout;
mod ledger;
mod pacer;
mod sink;
mod source;
mod stamp;

pub use layout::Layout;
pub use ledger::Audit;
pub use sink::Sink;
pub use source::Source;
pub use stamp::Stamp;
