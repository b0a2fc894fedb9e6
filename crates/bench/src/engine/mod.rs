//! Runs the connections of any protocol on a few event-driven threads.

mod alarm;
mod inbox;
mod link;
mod transport;
mod worker;

use std::thread;

use anyhow::{Result, anyhow};

pub use inbox::Inbox;
pub use link::Link;
pub use transport::Transport;
use worker::{Desk, Worker};

use crate::progress::{Nanos, Phase, Progress, Tally};
use crate::traffic::{Audit, Layout};

/// One connection's side of a protocol, after its handshake. It never touches the socket.
pub trait Session: Send {
    /// Handles the whole frames in `input`, which arrived at `now`, and returns their length.
    fn receive(&mut self, turn: &mut Turn, now: Nanos, input: &[u8]) -> Result<usize>;

    /// The bytes to send. Until the next `refill` they may only grow.
    fn output(&self) -> &[u8];

    /// Replaces the output, which has all been sent; or empties it and says what to wait for.
    fn refill(&mut self, turn: &mut Turn) -> Result<(), Wait>;

    fn audit(&self, audit: &mut Audit);
}

/// What a session may see and change when its turn comes.
pub struct Turn<'a> {
    pub phase: Phase,
    pub progress: &'a Progress,
    pub tally: &'a mut Tally,
}

/// What must happen before a connection has more to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    Nothing,
    /// An event on its socket, or the next phase.
    Socket,
    /// Deliveries on other connections, which make room under the in-flight limit.
    Deliveries,
    Until(Nanos),
    Closed,
}

/// The running threads, as their supervisor sees them.
pub struct Crew {
    pub progress: Progress,
    pub connections: usize,
    desks: Vec<Desk>,
}

impl Crew {
    pub fn enter(&self, phase: Phase) -> Result<()> {
        self.progress.enter(phase);
        self.desks.iter().try_for_each(Desk::wake)
    }

    /// What happened since the last call, or the error that stopped a thread.
    pub fn collect(&self) -> Result<Tally> {
        let mut sum = Tally::default();
        for desk in &self.desks {
            sum.add(&desk.collect()?);
        }
        Ok(sum)
    }
}

/// Drives `links` for as long as `supervise` runs.
pub fn run<T>(
    links: &mut [Link],
    layout: &Layout,
    threads: usize,
    supervise: impl FnOnce(&Crew) -> Result<T>,
) -> Result<T> {
    let connections = links.len();
    let mut shares: Vec<_> = (0..threads.min(connections)).map(|_| Vec::new()).collect();
    for (index, link) in links.iter_mut().enumerate() {
        shares[index % threads].push(link);
    }
    let (workers, desks): (Vec<_>, Vec<_>) =
        shares.into_iter().map(Worker::new).collect::<Result<_>>()?;
    let crew = &Crew { progress: Progress::new(layout), connections, desks };
    thread::scope(|scope| {
        let started = workers.into_iter().zip(&crew.desks).try_for_each(|(worker, desk)| {
            let builder = thread::Builder::new().name("bench".into());
            builder.spawn_scoped(scope, move || worker.run(crew, desk)).map(drop)
        });
        let outcome = started.map_err(|error| anyhow!(error)).and_then(|()| supervise(crew));
        crew.enter(Phase::Ended)?;
        outcome
    })
}
