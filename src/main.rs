//! The `leveret` command.

mod buffers;
mod clock;
mod connection;
mod listeners;
mod memory;
mod node;
mod repair;
mod serve;
mod threads;

use std::process::ExitCode;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A fast, durable message broker that replaces RabbitMQ.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Run the broker
    Serve(node::Args),
    /// Keep what is intact of a damaged log, so that the broker can start again
    Repair(node::Args),
    /// Put load on any AMQP 0-9-1 broker and measure it
    Bench(Box<leveret_bench::Args>),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(args) => serve::run(&args),
        Command::Repair(args) => repair::run(&args),
        Command::Bench(args) => leveret_bench::run(*args),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leveret: {error:#}");
            ExitCode::FAILURE
        }
    }
}
