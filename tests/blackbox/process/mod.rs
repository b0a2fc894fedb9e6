//! Tests that start, configure, stop or measure the broker, and so always run the built binary.

mod alarms;
mod commands;
mod config;
mod crash;
mod isolation;
mod lifecycle;
mod restart;
mod resuming;
