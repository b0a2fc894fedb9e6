//! The event loop of one thread.

use std::io::ErrorKind;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, ptr};

use anyhow::Result;
use mio::{Events, Poll, Token, Waker};
use parking_lot::Mutex;

use super::alarm::Alarm;
use super::{Crew, Link, Turn, Wait};
use crate::progress::{Phase, Tally};

const WAKER: Token = Token(usize::MAX);
const ALARM: Token = Token(usize::MAX - 1);

/// The part of a worker that other threads use.
pub struct Desk {
    tally: Mutex<Tally>,
    failure: Mutex<Option<anyhow::Error>>,
    awaits_deliveries: AtomicBool,
    waker: Waker,
}

impl Desk {
    pub fn wake(&self) -> Result<()> {
        Ok(self.waker.wake()?)
    }

    pub fn collect(&self) -> Result<Tally> {
        if let Some(failure) = self.failure.lock().take() {
            return Err(failure);
        }
        let fresh = Tally::default();
        Ok(mem::replace(&mut self.tally.lock(), fresh))
    }
}

pub struct Worker<'a> {
    poll: Poll,
    alarm: Alarm,
    links: Vec<&'a mut Link>,
    /// By link.
    waits: Vec<Wait>,
    /// The links that can have work without an event on their socket.
    active: Vec<usize>,
}

impl<'a> Worker<'a> {
    pub fn new(mut links: Vec<&'a mut Link>) -> Result<(Self, Desk)> {
        let poll = Poll::new()?;
        for (index, link) in links.iter_mut().enumerate() {
            link.register(poll.registry(), Token(index))?;
        }
        let desk = Desk {
            tally: Mutex::default(),
            failure: Mutex::default(),
            awaits_deliveries: AtomicBool::new(false),
            waker: Waker::new(poll.registry(), WAKER)?,
        };
        let alarm = Alarm::new(poll.registry(), ALARM)?;
        let waits = vec![Wait::Socket; links.len()];
        Ok((Self { poll, alarm, links, waits, active: Vec::new() }, desk))
    }

    pub fn run(mut self, crew: &Crew, desk: &Desk) {
        if let Err(failure) = self.run_until_ended(crew, desk) {
            *desk.failure.lock() = Some(failure);
        }
    }

    fn run_until_ended(&mut self, crew: &Crew, desk: &Desk) -> Result<()> {
        let mut events = Events::with_capacity(1024);
        let mut known_phase = None;
        loop {
            let phase = crew.progress.phase();
            if phase == Phase::Ended {
                return Ok(());
            }
            if known_phase.replace(phase) != Some(phase) {
                (0..self.links.len()).for_each(|index| self.activate(index));
            }
            self.take_turns(crew, desk, phase)?;

            let timeout = self.timeout(crew)?;
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                outcome => outcome?,
            }
            for event in &events {
                let Token(index) = event.token();
                if let Some(link) = self.links.get_mut(index) {
                    link.notice(event);
                    self.activate(index);
                }
            }
        }
    }

    fn activate(&mut self, index: usize) {
        match self.waits[index] {
            Wait::Closed => return,
            Wait::Socket => self.active.push(index),
            Wait::Nothing | Wait::Deliveries | Wait::Until(_) => {}
        }
        self.waits[index] = Wait::Nothing;
    }

    fn take_turns(&mut self, crew: &Crew, desk: &Desk, phase: Phase) -> Result<()> {
        let tally = &mut *desk.tally.lock();
        let delivered_before = tally.delivered;
        let mut turn = Turn { phase, progress: &crew.progress, tally };
        self.serve(&mut turn, |wait| wait != Wait::Deliveries)?;

        if turn.tally.delivered != delivered_before {
            let others = crew.desks.iter().filter(|other| !ptr::eq(*other, desk));
            let mut waiting = others.filter(|other| other.awaits_deliveries.swap(false, SeqCst));
            waiting.try_for_each(Desk::wake)?;
        }
        // The flag goes up before the last look at the counters, so no delivery goes unnoticed.
        if self.active.iter().any(|&index| self.waits[index] == Wait::Deliveries) {
            desk.awaits_deliveries.store(true, SeqCst);
            self.serve(&mut turn, |wait| wait == Wait::Deliveries)?;
        }
        self.active.retain(|&index| !matches!(self.waits[index], Wait::Socket | Wait::Closed));
        Ok(())
    }

    fn serve(&mut self, turn: &mut Turn, is_due: impl Fn(Wait) -> bool) -> Result<()> {
        for &index in &self.active {
            if is_due(self.waits[index]) {
                self.waits[index] = self.links[index].take_turn(turn)?;
                turn.tally.closed_connections += usize::from(self.waits[index] == Wait::Closed);
            }
        }
        Ok(())
    }

    fn timeout(&mut self, crew: &Crew) -> Result<Option<Duration>> {
        let deadlines = self.active.iter().filter_map(|&index| match self.waits[index] {
            Wait::Nothing => Some(0),
            Wait::Until(deadline) => Some(deadline),
            Wait::Socket | Wait::Deliveries | Wait::Closed => None,
        });
        match deadlines.min() {
            None => Ok(None),
            Some(0) => Ok(Some(Duration::ZERO)),
            Some(deadline) => self.alarm.set(deadline, &crew.progress),
        }
    }
}
