//! Moves bytes between a socket and its session. A turn is at most one read and, usually, one write.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use leveret_amqp091::{Session, Stall};
use leveret_net::Stream;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::time::{Instant, Sleep, sleep, timeout};

use crate::buffers;

/// How long a closed connection's further input is discarded. Closing a socket with unread input
/// resets it, and the peer might lose the frame that says why.
const LINGER: Duration = Duration::from_secs(1);
const MOST_SLICES: usize = 64;
/// A connection starts on the event loop that accepted it, which saves waking another. Only one
/// that has shown itself to be busy is worth moving.
const TURNS_BEFORE_SPREADING: u8 = 64;

pub struct Connection {
    session: Session,
    input: Vec<u8>,
    /// How much of `input` the session has taken.
    taken: usize,
    timer: Option<(Duration, Pin<Box<Sleep>>)>,
    event_loops: Arc<[Handle]>,
    /// The turns to go, and the shard that it then moves to unless its traffic has chosen one.
    spread_to: Option<(u8, usize)>,
}

enum Next {
    AnotherTurn,
    Move(usize),
    Close,
}

impl Connection {
    pub fn new(session: Session, event_loops: Arc<[Handle]>, spread_to: usize) -> Box<Self> {
        let spread_to = Some((TURNS_BEFORE_SPREADING, spread_to));
        Box::new(Self { session, input: Vec::new(), taken: 0, timer: None, event_loops, spread_to })
    }

    /// `from_elsewhere` says that the stream was not on the shard's event loop so far.
    pub fn start(self: Box<Self>, stream: Stream, shard: usize, from_elsewhere: bool) {
        self.event_loops[shard].clone().spawn(async move {
            if let Err(error) = self.run(stream, shard, from_elsewhere).await {
                tracing::debug!("a connection ended: {error}");
            }
        });
    }

    async fn run(
        mut self: Box<Self>,
        mut stream: Stream,
        shard: usize,
        from_elsewhere: bool,
    ) -> io::Result<()> {
        if from_elsewhere {
            stream.adopt()?;
        }
        loop {
            match poll_fn(|cx| self.poll_turn(&mut stream, shard, cx)).await? {
                Next::AnotherTurn => tokio::task::yield_now().await,
                Next::Move(other) => {
                    self.timer = None;
                    self.start(stream, other, true);
                    return Ok(());
                }
                Next::Close => {
                    let discard = async {
                        stream.shutdown().await?;
                        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
                    };
                    return Box::pin(timeout(LINGER, discard)).await?.map(drop);
                }
            }
        }
    }

    fn poll_turn(
        &mut self,
        stream: &mut Stream,
        shard: usize,
        cx: &mut Context<'_>,
    ) -> Poll<io::Result<Next>> {
        self.session.output().idle_buffer().map(buffers::borrow);
        let worked = self.work(stream, cx);
        self.session.output().idle_buffer().map(buffers::release);
        // A session that stalls at every frame must not move the rest of its input every time.
        if self.session.stall().is_none()
            || self.input.len() - self.taken <= buffers::LONGEST_PARKED
        {
            self.input.drain(..std::mem::take(&mut self.taken));
            buffers::release(&mut self.input);
        }
        worked?;
        if self.session.is_finished() {
            return Poll::Ready(Ok(Next::Close));
        }
        if let Some(other) = self.wanted_shard().filter(|&wanted| wanted != shard) {
            return Poll::Ready(Ok(Next::Move(other)));
        }
        match self.session.stall() {
            None => ready!(stream.poll_read_ready(cx))?,
            Some(Stall::Yield) => {}
            Some(Stall::Output) if self.session.output().is_empty() => {}
            Some(Stall::Output | Stall::Broker) => return Poll::Pending,
        }
        Poll::Ready(Ok(Next::AnotherTurn))
    }

    fn wanted_shard(&mut self) -> Option<usize> {
        let preferred = self.session.preferred_shard();
        let due = self.spread_to.take_if(|(turns, _)| {
            *turns -= 1;
            *turns == 0 || preferred.is_some()
        });
        preferred.or(due.map(|(_, shard)| shard))
    }

    fn work(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> io::Result<()> {
        self.session.handle_events(cx);
        if self.session.stall().is_some() || self.read(stream, cx)? {
            self.taken += self.session.feed(&self.input[self.taken..]);
        }
        // The peer's answer goes first: setting a timer may cost a system call.
        self.write(stream, cx)?;
        if self.keep_time(cx) { self.write(stream, cx) } else { Ok(()) }
    }

    /// Returns whether anything arrived.
    fn read(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> io::Result<bool> {
        if stream.poll_read_ready(cx)?.is_pending() {
            return Ok(false);
        }
        buffers::borrow(&mut self.input);
        self.input.reserve(buffers::READ_LEN / 4);
        // A spare may have grown as an output buffer, and a turn must stay short.
        let mut limited = stream.take(buffers::READ_LEN as u64);
        match pin!(limited.read_buf(&mut self.input)).poll(cx)? {
            Poll::Pending => Ok(false),
            Poll::Ready(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Poll::Ready(_) => {
                self.session.heard();
                Ok(true)
            }
        }
    }

    fn write(&mut self, stream: &mut Stream, cx: &mut Context<'_>) -> io::Result<()> {
        while !self.session.output().is_empty() {
            let mut slices = [IoSlice::new(&[]); MOST_SLICES];
            let written = match self.session.output().pending(&mut slices) {
                1 => Pin::new(&mut *stream).poll_write(cx, &slices[0]),
                count => Pin::new(&mut *stream).poll_write_vectored(cx, &slices[..count]),
            };
            let Poll::Ready(len) = written? else { break };
            self.session.sent(len);
        }
        // TLS may hold bytes back. If the socket is full, room in it brings another turn.
        _ = Pin::new(stream).poll_flush(cx)?;
        Ok(())
    }

    /// Returns whether the session had a tick.
    fn keep_time(&mut self, cx: &mut Context<'_>) -> bool {
        let mut ticked = false;
        loop {
            let wanted = self.session.tick_interval();
            if self.timer.as_ref().map(|(interval, _)| *interval) != wanted {
                self.timer = wanted.map(|interval| (interval, Box::pin(sleep(interval))));
            }
            let Some((interval, timer)) = &mut self.timer else { return ticked };
            if timer.as_mut().poll(cx).is_pending() {
                return ticked;
            }
            timer.as_mut().reset(Instant::now() + *interval);
            self.session.tick();
            ticked = true;
        }
    }
}
