//! What a queue should do, written as plainly as possible: a list of messages, searched each time.

use std::cmp::Reverse;
use std::collections::VecDeque;

use leveret_message::Reason;

use super::rig::{Handed, Letter};
use crate::{ConsumerId, Disposal, Lapse, Outcome, Overflow, Rules, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Ready,
    /// By whom, and under which number.
    Held(Option<ConsumerId>, u64),
    WaitingUntil(u64),
}

#[derive(Debug)]
pub struct Entry {
    pub letter: Letter,
    pub state: State,
    persistent: bool,
    deadline: u64,
    delivered: bool,
    returns: u64,
    failures: u64,
}

struct SeenKey {
    key: u8,
    /// The message that brought it.
    id: u64,
    until: u64,
    persistent: bool,
}

#[derive(Default)]
pub struct Model {
    pub rules: Rules,
    pub now: u64,
    /// In order of arrival.
    pub entries: Vec<Entry>,
    pub consumers: Vec<(ConsumerId, Terms)>,
    pub departed: Vec<(u64, Reason)>,
    active: Option<ConsumerId>,
    keys: VecDeque<SeenKey>,
    /// The messages from this id on have just come, and may be delivered even with no time to live.
    newcomers_from: u64,
}

fn end_of(start: u64, wait: u64) -> u64 {
    if wait == 0 { start } else { start + wait + 1 }
}

impl Model {
    pub fn new(rules: Rules, now: u64) -> Self {
        Self { rules, now, ..Self::default() }
    }

    pub fn ready(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.state == State::Ready)
    }

    pub fn waiting(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| matches!(entry.state, State::WaitingUntil(_)))
    }

    pub fn rank(&self, entry: &Entry) -> Reverse<u8> {
        Reverse(entry.letter.priority.min(self.rules.max_priority))
    }

    fn head(&self) -> Option<&Entry> {
        self.ready().min_by_key(|entry| self.rank(entry))
    }

    fn entry(&mut self, id: u64) -> &mut Entry {
        self.entries.iter_mut().find(|entry| entry.letter.id == id).unwrap()
    }

    pub fn remove(&mut self, id: u64, reason: Option<Reason>) {
        self.entries.retain(|entry| entry.letter.id != id);
        let reason = reason.filter(|_| self.rules.disposal != Disposal::Discard);
        self.departed.extend(reason.map(|reason| (id, reason)));
    }

    fn fits(&self, count: usize, bytes: usize) -> bool {
        let bytes = bytes + self.ready().map(|entry| entry.letter.len).sum::<usize>();
        self.rules.max_length.is_none_or(|max| (self.ready().count() + count) as u64 <= max)
            && self.rules.max_bytes.is_none_or(|max| bytes as u64 <= max)
    }

    fn overflows(&self) -> bool {
        self.rules.overflow == Overflow::DropHead && !self.fits(0, 0)
    }

    /// Returns whether it is refused. The queue may make room with the deliveries in `handed`.
    pub fn publish(
        &mut self,
        letter: &Letter,
        persistent: bool,
        handed: &mut VecDeque<Handed>,
    ) -> bool {
        let (rules, now) = (self.rules, self.now);
        let filter = rules.filter.zip(letter.key);
        self.keys.retain(|seen| match rules.filter.map(|filter| filter.lapse) {
            Some(Lapse::WithMessage) => self.entries.iter().any(|entry| entry.letter.id == seen.id),
            _ => now < seen.until,
        });
        if filter.is_some_and(|(_, key)| self.keys.iter().any(|seen| seen.key == key)) {
            return false;
        }
        if rules.overflow != Overflow::DropHead && !self.fits(1, letter.len) {
            while let Some(next) = handed.pop_front_if(|next| next.id < letter.id) {
                self.deliver(next);
            }
            if !self.fits(1, letter.len) {
                if (rules.overflow, rules.disposal)
                    == (Overflow::RefuseAndDeadLetter, Disposal::DeadLetter)
                {
                    self.departed.push((letter.id, Reason::MaxLength));
                }
                return true;
            }
        }
        if let Some((filter, key)) = filter {
            let until = if let Lapse::After(Some(wait)) = filter.lapse {
                end_of(now, wait)
            } else {
                u64::MAX
            };
            self.keys.push_back(SeenKey { key, id: letter.id, until, persistent });
            self.keys.drain(..self.keys.len().saturating_sub(filter.size as usize));
        }
        let wait = letter.wait.into_iter().chain(rules.message_ttl).min();
        self.entries.push(Entry {
            letter: letter.clone(),
            state: State::Ready,
            persistent: persistent || rules.disposal == Disposal::Release,
            deadline: wait.map_or(u64::MAX, |wait| end_of(now, wait)),
            delivered: false,
            returns: 0,
            failures: 0,
        });
        false
    }

    pub fn subscribe(&mut self, id: ConsumerId, terms: Terms) {
        self.consumers.push((id, terms));
        self.active = self.active.or(Some(id));
    }

    pub fn cancel(&mut self, id: ConsumerId) {
        self.consumers.retain(|(other, _)| *other != id);
        if self.active == Some(id) {
            let next = self.consumers.iter().min_by_key(|(_, terms)| Reverse(terms.priority));
            self.active = next.map(|&(id, _)| id);
        }
    }

    pub fn held_by(&self, holder: Option<ConsumerId>) -> impl Iterator<Item = (u64, u64)> {
        self.entries.iter().filter_map(move |entry| match entry.state {
            State::Held(by, seq) if by == holder => Some((entry.letter.id, seq)),
            _ => None,
        })
    }

    /// Those that may get the next message.
    fn candidates(&self) -> Vec<ConsumerId> {
        let mut able = self.consumers.clone();
        able.retain(|&(id, terms)| {
            !self.rules.paused
                && (!self.rules.single_active_consumer || self.active == Some(id))
                && terms.prefetch.is_none_or(|most| (self.held_by(Some(id)).count() as u64) < most)
        });
        let best = able.iter().map(|(_, terms)| terms.priority).max();
        able.iter().filter(|(_, terms)| Some(terms.priority) == best).map(|&(id, _)| id).collect()
    }

    fn deliver(&mut self, handed: Handed) {
        // A queue that must read its head from disk first makes room, without waiting for that.
        while let Some(head) = self.head().map(|head| head.letter.id)
            && head != handed.id
            && self.overflows()
        {
            self.remove(head, Some(Reason::MaxLength));
        }
        assert_eq!(self.head().map(|head| head.letter.id), Some(handed.id), "{handed:?}");
        assert!(handed.to.is_none_or(|to| self.candidates().contains(&to)), "{handed:?}");
        let entry = self.entry(handed.id);
        assert_eq!(
            (handed.redelivered, handed.count),
            (entry.delivered, entry.returns),
            "{handed:?}"
        );
        (entry.state, entry.delivered) = (State::Held(handed.to, handed.seq), true);
    }

    pub fn settle(&mut self, id: u64, outcome: Outcome) {
        let (rules, now) = (self.rules, self.now);
        let entry = self.entry(id);
        entry.state = State::Ready;
        let is_counted = outcome != Outcome::Unseen && rules.counts_returns();
        match outcome {
            Outcome::Accept | Outcome::Gone => self.remove(id, None),
            Outcome::Reject => self.remove(id, Some(Reason::Rejected)),
            _ if entry.deadline <= now => self.remove(id, Some(Reason::Expired)),
            _ if !is_counted => {}
            _ if rules.delivery_limit.is_some_and(|limit| entry.returns >= limit) => {
                self.remove(id, Some(Reason::DeliveryLimit))
            }
            _ => {
                let failed = outcome == Outcome::Fail;
                (entry.returns, entry.failures) =
                    (entry.returns + 1, entry.failures + u64::from(failed));
                if let Some(retry) =
                    rules.retry.filter(|retry| if failed { retry.failed } else { retry.returned })
                {
                    let wait = (retry.min * entry.failures.max(1)).min(retry.max);
                    entry.state = State::WaitingUntil(end_of(now, wait));
                }
            }
        }
    }

    pub fn purge(&mut self) {
        self.entries.retain(|entry| matches!(entry.state, State::Held(..)));
    }

    pub fn restart(&mut self) {
        self.entries.retain(|entry| entry.persistent);
        self.keys.retain(|seen| seen.persistent);
        for entry in self.entries.iter_mut().filter(|entry| matches!(entry.state, State::Held(..)))
        {
            entry.state = State::Ready;
        }
        (self.consumers, self.active) = (Vec::new(), None);
    }

    /// When something will next happen by itself.
    pub fn next_event(&self) -> Option<u64> {
        let times = self.entries.iter().map(|entry| match entry.state {
            State::Ready => entry.deadline,
            State::WaitingUntil(time) => time.min(entry.deadline),
            State::Held(..) => u64::MAX,
        });
        times.min().filter(|&time| time < u64::MAX)
    }

    fn expire(&mut self, below_id: u64) {
        let is_over = |entry: &&Entry| {
            entry.deadline <= self.now
                && entry.letter.id < below_id
                && !matches!(entry.state, State::Held(..))
        };
        for id in Vec::from_iter(self.entries.iter().filter(is_over).map(|entry| entry.letter.id)) {
            self.remove(id, Some(Reason::Expired));
        }
    }

    /// Checks the deliveries that a step brought, and does all else that is due.
    pub fn finish_step(&mut self, handed: VecDeque<Handed>, next_id: u64) {
        for entry in &mut self.entries {
            if matches!(entry.state, State::WaitingUntil(time) if time <= self.now) {
                entry.state = State::Ready;
            }
        }
        self.expire(self.newcomers_from);
        handed.into_iter().for_each(|each| self.deliver(each));
        while !self.candidates().is_empty() && self.overflows() {
            self.remove(self.head().unwrap().letter.id, Some(Reason::MaxLength));
        }
        assert!(self.head().is_none() || self.candidates().is_empty(), "{:?} waits", self.head());
        self.expire(next_id);
        while self.overflows() {
            self.remove(self.head().unwrap().letter.id, Some(Reason::MaxLength));
        }
        self.newcomers_from = next_id;
    }
}
