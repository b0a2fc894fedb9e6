//! Deadlines: of messages that expire, and of those that a delayed exchange holds.
//!
//! Memory knows only the first and last deadline of each *stretch* of messages. Some time before
//! the first, the stretch is read and its messages are copied into a pool that is in order of
//! deadline. A full pool is written out in that order, as new stretches that are much narrower, and
//! those are read in their turn. So any number of deadlines in any order takes bounded memory and a
//! few sequential passes, and messages that are consumed in time are never looked at again.
//!
//! In a delayed exchange the copies take the place of the messages. Elsewhere messages must keep
//! their order, so the copies are transient, in a lane of their own, and are made again after a
//! restart.

mod expiry;
mod pool;
mod timeline;

use std::ops::Range;

use leveret_message::{Facts, Message, Run, RunBuilder};
use leveret_storage::{Lanes, Log, Parcel, SeqSet, Word, lane_of};

use self::pool::{Pool, Timer};
pub(crate) use self::timeline::Stretch;
use self::timeline::{LEAD, Timeline};
use crate::departures::facts_of_copy;
use crate::{Disposal, Outlet, Queue, Surroundings, TIMER_LANE, first_live};

/// A deadline this near is not worth a trip to the disk.
const NEAR: u64 = 2 * LEAD;
/// Wide stretches that begin within this are sorted on arrival, which slows their publishers to the
/// pace of the sorting.
const SOON: u64 = 60_000;

#[derive(Debug, Default)]
pub(crate) struct Schedule {
    /// Runs that have arrived since the last advance.
    pub fresh: Vec<(u64, Run)>,
    pub timeline: Timeline,
    /// The live messages that have been read.
    opened: SeqSet,
    pool: Pool,
    /// The pool is full of near deadlines, and should not be looked through again before this.
    crowded_until: u64,
    /// Messages whose deadline passed while they were held.
    pub overdue: SeqSet,
}

impl Schedule {
    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty()
            && self.timeline.is_empty()
            && self.opened.is_empty()
            && self.pool.bytes() == 0
    }

    pub fn bytes(&self) -> u64 {
        self.pool.bytes()
    }

    pub fn forget(&mut self, word: Word) {
        self.opened.remove(word);
        self.overdue.remove(word);
    }

    /// What a restart needs to find every deadline again.
    pub fn stretches(&self, lanes: &Lanes) -> Vec<Stretch> {
        let fresh = self.fresh.iter().map(|(first, run)| seqs_of(*first, run));
        let mut stretches = unread(self.opened.words().map(Word::bounds).chain(fresh));
        stretches.extend(self.timeline.iter().cloned());
        stretches.retain(|Stretch { seqs, .. }| {
            let lane = lanes.get(lane_of(seqs.start));
            lane.is_some_and(|lane| lane.persistent.live().any_in(seqs.clone()))
        });
        stretches
    }
}

fn unread(ranges: impl Iterator<Item = Range<u64>>) -> Vec<Stretch> {
    let mut stretches = Vec::<Stretch>::new();
    for next in ranges.map(Stretch::unread) {
        if !stretches.last_mut().is_some_and(|last| last.absorb(&next)) {
            stretches.push(next);
        }
    }
    stretches
}

fn seqs_of(first: u64, run: &Run) -> Range<u64> {
    first..first + u64::from(run.count())
}

impl<O: Outlet> Queue<O> {
    /// Returns when there will be more to do.
    pub(crate) fn keep_schedule(&mut self, env: &mut Surroundings) -> Option<u64> {
        if self.schedule.is_empty() {
            return None;
        }
        // Copies of messages that have gone would keep their files until their deadlines.
        let copies = self.lanes.get(TIMER_LANE).map_or(0, |lane| lane.transient.live().len());
        if copies > self.schedule.opened.len() * 2 {
            self.forget_timers(env);
        }
        if self.live == 0 {
            self.schedule = Schedule::default();
            return None;
        }
        for (first, run) in std::mem::take(&mut self.schedule.fresh) {
            self.file(first, &run, env);
        }
        self.schedule.timeline.sweep(&self.lanes);
        self.schedule.timeline.advance(env.now);
        self.make_room(env);
        let is_reading = self.open_stretches(env);
        let next_due = self.expire_due(env);
        let next_read = self.schedule.timeline.advance(env.now);
        let is_behind = !is_reading && self.schedule.timeline.most_urgent().is_some();
        let room_at = env.moves_from.max(self.schedule.crowded_until).max(env.now);
        let resume = is_behind.then(|| if self.pool_is_full() { room_at } else { env.now });
        [next_due, next_read, resume].into_iter().flatten().min()
    }

    /// Drops every copy. Their messages will be read again.
    pub(crate) fn forget_timers(&mut self, env: &Surroundings) {
        let opened = std::mem::take(&mut self.schedule.opened);
        for stretch in unread(opened.words().map(Word::bounds)) {
            self.schedule.timeline.restore(stretch, env.now);
        }
        self.schedule.pool = Pool::default();
        let copies = self.lanes.get(TIMER_LANE).map(|lane| lane.transient.live().words());
        self.discard(&Vec::from_iter(copies.into_iter().flatten()), &env.log);
    }

    fn pool_is_full(&self) -> bool {
        self.schedule.pool.bytes() >= self.windows.timers
    }

    fn stretch_bytes(log: &Log) -> u64 {
        u64::from(log.sizes().span / 2)
    }

    fn file(&mut self, first: u64, run: &Run, env: &Surroundings) {
        let seqs = seqs_of(first, run);
        if first_live(&self.lanes, seqs.clone()).is_none() {
            return;
        }
        let deadlines =
            run.messages().filter_map(|message| self.rules.deadline(&self.lifetimes, &message));
        let bounds = deadlines.map(|due| (due, due)).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let Some((earliest, latest)) = bounds else { return };
        let stretch = Stretch { seqs, earliest, latest };
        let urgent = earliest < env.now + stretch.width().clamp(NEAR, SOON);
        let may_be_consumed = self.consumers.len() > 0 && earliest > env.now;
        if urgent && !may_be_consumed && self.make_room(env) {
            self.open(first, run, &env.log);
        } else {
            let limit = Self::stretch_bytes(&env.log);
            self.schedule.timeline.extend(stretch, run.bytes().len() as u64, limit, env.now);
        }
    }

    /// Returns whether it waits for the disk.
    fn open_stretches(&mut self, env: &mut Surroundings) -> bool {
        while !self.pool_is_full()
            && let Some(seqs) = self.schedule.timeline.most_urgent().map(|next| next.seqs.clone())
        {
            let mut read_to = seqs.end;
            if let Some(first) = first_live(&self.lanes, seqs.clone()) {
                let Some(run) = self.fetch(first..seqs.end, env) else { return true };
                self.open(first, &run, &env.log);
                read_to = seqs_of(first, &run).end;
            }
            self.schedule.timeline.read_to(read_to);
        }
        false
    }

    /// Copies into the pool the live messages that have not been there.
    fn open(&mut self, first: u64, run: &Run, log: &Log) {
        let are_copies = lane_of(first) == TIMER_LANE;
        let needs_content = self.rules.timers_need_content();
        let (mut messages, mut buffer) = ((first..).zip(run.messages()), Vec::new());
        for word in Word::covering(seqs_of(first, run)) {
            let new = self.live_part(word).without(self.schedule.opened.intersect(word));
            self.schedule.opened.insert(new);
            for (number, message) in messages.by_ref().take(word.count() as usize) {
                let is_new = new.bits & Word::of(number).bits != 0;
                let Some(due) = self.rules.deadline(&self.lifetimes, &message).filter(|_| is_new)
                else {
                    continue;
                };
                let facts = facts_of_copy(number, &message, &self.lanes);
                let origin = facts.origin.unwrap_or(number);
                let facts = Facts { origin: Some(origin), ..facts }.encode(&mut buffer);
                let content = if needs_content { message } else { Message::default() };
                let seq = if are_copies { origin } else { number };
                let copy = Message { facts, ..content }.to_boxed();
                self.schedule.pool.push(Timer { due, origin, seq, copy });
            }
        }
        if are_copies {
            self.discard(&Vec::from_iter(Word::covering(seqs_of(first, run))), log);
        }
    }

    /// Returns whether the pool has room now.
    fn make_room(&mut self, env: &Surroundings) -> bool {
        if self.pool_is_full() && env.now >= self.schedule.crowded_until {
            self.spill_timers(env);
            self.schedule.crowded_until = if self.pool_is_full() { env.now + LEAD / 8 } else { 0 };
        }
        !self.pool_is_full()
    }

    /// Writes the pool out, unless nearly all of it would have to come straight back, and returns
    /// whether it did.
    pub fn spill_timers(&mut self, env: &Surroundings) -> bool {
        let pool = &self.schedule.pool;
        if !env.allows_moves() || pool.bytes_due_after(env.now + NEAR) <= pool.bytes() / 4 {
            return false;
        }
        let mut timers = std::mem::take(&mut self.schedule.pool).into_sorted();
        timers.retain(|timer| self.is_live(timer.seq));
        let replaces = self.rules.disposal == Disposal::Release;
        // Or a crash could leave both the messages and their copies.
        let _hold = replaces.then(|| env.log.hold());
        if replaces {
            let mut replaced = SeqSet::default();
            timers.iter().for_each(|timer| replaced.insert(self.ready.remove(Word::of(timer.seq))));
            self.discard(&Vec::from_iter(replaced.words()), &env.log);
        }
        let (lane, limit) = (if replaces { 0 } else { TIMER_LANE }, Self::stretch_bytes(&env.log));
        let mut timers = timers.iter().peekable();
        while let Some(earliest) = timers.peek().map(|timer| timer.due) {
            // A stretch must be narrow for its distance, or it would be read again at once.
            let end = (earliest + earliest.saturating_sub(env.now) / 2).max(env.now + NEAR);
            let (mut builder, mut latest) = (RunBuilder::with_capacity(limit as usize), earliest);
            while let Some(timer) = timers.next_if(|timer| {
                let fits = (builder.byte_len() + timer.copy.len()) as u64 <= limit;
                builder.count() == 0 || fits && timer.due <= end
            }) {
                builder.push(&timer.message());
                latest = timer.due;
            }
            let parcel = Parcel { run: builder.finish(), shared: None, timed: true };
            let first = self.number(lane, parcel.run.count(), replaces);
            self.write(first, &parcel, replaces, &env.log);
            if earliest < env.now + NEAR {
                self.open(first, &parcel.run, &env.log);
            } else {
                let stretch = Stretch { seqs: seqs_of(first, &parcel.run), earliest, latest };
                self.schedule.timeline.restore(stretch, env.now);
            }
        }
        true
    }
}
