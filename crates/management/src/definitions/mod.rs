//! Definitions as JSON: each kind of object is read and written once, for its own endpoints and for
//! whole documents.

mod boot;
mod export;
mod import;
pub(crate) mod read;
pub(crate) mod write;

pub use boot::Files;
pub(crate) use export::export;
pub(crate) use import::import;
