//! Taking out the messages whose deadlines have passed.

use leveret_message::{Message, Reason};
use leveret_storage::Word;

use crate::departures::Leaving;
use crate::{Disposal, Outlet, Queue, Surroundings};

impl<O: Outlet> Queue<O> {
    /// Returns when it should be called again, unless that takes a read or a farewell.
    pub(super) fn expire_due(&mut self, env: &mut Surroundings) -> Option<u64> {
        let departs = self.rules.disposal != Disposal::Discard;
        let room = if departs { self.room_to_depart(env) } else { u64::MAX };
        // Messages leave in order of deadline, unless more are overdue than the pool can sort.
        let unread =
            self.schedule.timeline.most_urgent().filter(|_| departs && !self.pool_is_full());
        let unread_from = unread.map_or(u64::MAX, |stretch| stretch.earliest);
        let (mut leaving, mut discarded) = (Leaving::default(), Vec::new());
        let next = loop {
            match self.schedule.pool.next_due() {
                None => break None,
                Some(due) if due > env.now => break Some(due),
                Some(due) if due >= unread_from => break None,
                Some(_) if leaving.len() >= room => {
                    break (!env.allows_moves()).then_some(env.moves_from);
                }
                Some(_) => {}
            }
            let timer = self.schedule.pool.pop()?;
            match (self.expire(timer.seq, &timer.message()), departs) {
                (true, true) => {
                    self.doomed.add_departing(Word::of(timer.seq), Reason::Expired);
                    leaving.add(timer.seq, &timer.message(), &self.lanes)
                }
                (true, false) => Word::of(timer.seq).join(&mut discarded),
                (false, _) => {}
            }
        };
        self.bury(&discarded, Reason::Expired, env);
        self.depart(leaving, Reason::Expired, env);
        next
    }

    /// Takes a message whose deadline has passed out of the queue, and returns whether it was there.
    /// One that is held is noted instead, in case it returns.
    fn expire(&mut self, seq: u64, message: &Message<'_>) -> bool {
        let was_there = self.take_out(seq, message.body.len());
        if was_there {
            self.counters.expired += 1;
        } else {
            self.schedule.overdue.insert(self.live_part(Word::of(seq)));
        }
        was_there
    }

    /// The schedule may be behind, so a run is checked again before any of it is delivered. Returns
    /// whether the run that holds `seq` lost messages.
    pub(crate) fn expire_before_delivery(&mut self, seq: u64, env: &mut Surroundings) -> bool {
        let due = self.cache.find(seq).filter(|(_, chunk)| chunk.fresh_until <= env.now);
        let Some((seqs, chunk)) = due else { return false };
        let (run, mut passed) = (chunk.parcel.run.clone(), Vec::new());
        chunk.fresh_until = u64::MAX;
        for (seq, message) in seqs.zip(run.messages()) {
            match self.rules.deadline(&self.lifetimes, &message) {
                Some(due) if due <= env.now => passed.push((seq, message)),
                due => chunk.fresh_until = chunk.fresh_until.min(due.unwrap_or(u64::MAX)),
            }
        }
        let mut expired = Vec::new();
        passed.retain(|(seq, message)| self.expire(*seq, message));
        passed.iter().for_each(|&(seq, _)| Word::of(seq).join(&mut expired));
        self.bury(&expired, Reason::Expired, env);
        !expired.is_empty()
    }
}
