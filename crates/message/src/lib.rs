//! Messages as the broker holds them: the publisher's bytes, read through borrowed views.

mod deaths;
mod facts;
mod properties;
mod run;
mod table;
#[cfg(test)]
mod tests;
pub mod wire;

pub use deaths::{Death, DeathWriter, Reason, automatic_deaths, last_death};
pub use facts::Facts;
pub use properties::Properties;
pub use run::{Message, Messages, Run, RunBuilder};
pub use table::{ArrayRef, MAX_NESTING, Table, TableRef, Value};
pub use wire::DecodeError;
