//! Random commands drive a queue and a plain model of it side by side, on virtual time. The windows
//! are tiny, so messages and timers keep going to the disk and back.
//!
//! `LEVERET_SEEDS=20` runs twenty times the default number of cases.

#![allow(clippy::unwrap_used)]

mod bounds;
mod model;
mod rig;

use std::collections::VecDeque;
use std::num::NonZeroU64;

use fastrand::Rng;
use leveret_storage::Word;

use self::model::{Model, State};
use self::rig::{Letter, QUEUE, Rig};
use crate::{
    ConsumerId, Disposal, Filter, Lapse, Outcome, Overflow, Retry, Rules, Standing, Terms, Windows,
};

const START: u64 = 1_800_000_000_000;
/// The pool of timers holds all that are due in one moment: beyond that, deadlines may be missed.
const WINDOWS: Windows =
    Windows { consumed: 6 << 10, idle: 2 << 10, unsettled: 1 << 10, timers: 32 << 10 };

fn random_rules(rng: &mut Rng) -> Rules {
    if rng.u8(..8) == 0 {
        return Rules { disposal: Disposal::Release, ..Rules::default() };
    }
    let mut sometimes = |range| (rng.u8(..4) == 0).then(|| rng.u64(range));
    let (message_ttl, max_length, max_bytes) =
        (sometimes(0..20_000), sometimes(0..60), sometimes(0..6000));
    let (delivery_limit, retry_min, max_priority) =
        (sometimes(0..4), sometimes(1..200), sometimes(1..5));
    let (window, size) = (sometimes(1..5000), sometimes(1..20));
    let lapse = if rng.bool() { Lapse::WithMessage } else { Lapse::After(window) };
    // Keys that lapse out of order may pass their limit a little.
    let size = size.filter(|_| lapse != Lapse::WithMessage).unwrap_or(1000) as u32;
    let (failed, returned) = [(true, true), (true, false), (false, true)][rng.usize(..3)];
    Rules {
        message_ttl,
        max_length,
        max_bytes,
        overflow: [Overflow::DropHead, Overflow::Refuse, Overflow::RefuseAndDeadLetter]
            [rng.usize(..3)],
        disposal: [Disposal::Discard, Disposal::DeadLetter][rng.usize(..2)],
        max_priority: max_priority.unwrap_or(0) as u8,
        single_active_consumer: rng.u8(..5) == 0,
        delivery_limit,
        retry: retry_min.map(|min| Retry { failed, returned, min, max: rng.u64(min..500) }),
        filter: (rng.u8(..4) == 0).then_some(Filter { scope: QUEUE.0, size, lapse, durable: true }),
        ..Rules::default()
    }
}

struct Case {
    rig: Rig,
    model: Model,
    rng: Rng,
    next_id: u64,
    /// Deliveries that the model has yet to check.
    handed: VecDeque<rig::Handed>,
}

impl Case {
    fn new(rules: Rules, rng: Rng) -> Self {
        let (rig, model) = (Rig::new(rules, WINDOWS, START), Model::new(rules, START));
        Self { rig, model, rng, next_id: 1, handed: VecDeque::new() }
    }

    fn fresh_id(&mut self) -> u64 {
        self.next_id += 1;
        self.next_id - 1
    }

    fn publish(&mut self) {
        let must_wait = self.model.rules.disposal == Disposal::Release;
        let longest = [0, 0, 1, 300, 5000, 200_000][self.rng.usize(usize::from(must_wait) * 2..6)];
        let count = if longest > 300 { self.rng.usize(1..40) } else { self.rng.usize(1..8) };
        let letters = Vec::from_iter((0..count).map(|_| {
            Letter {
                id: self.fresh_id(),
                len: self.rng.usize(8..150),
                priority: self.rng.u8(..6),
                wait: (longest > 0 && (must_wait || self.rng.u8(..5) > 0))
                    .then(|| self.rng.u64(..longest)),
                key: self.rng.bool().then(|| self.rng.u8(..40)),
            }
        }));
        let persistent = self.rng.bool();
        let refused = self.rig.publish(&letters, persistent);
        self.handed.extend(self.rig.handed.take());
        let expected = (0..)
            .zip(&letters)
            .filter(|(_, letter)| self.model.publish(letter, persistent, &mut self.handed));
        assert_eq!(refused, Vec::from_iter(expected.map(|(index, _)| index)));
    }

    fn subscribe(&mut self) {
        let id = ConsumerId(NonZeroU64::new(self.fresh_id()).unwrap());
        let prefetch = (self.rng.u8(..8) > 0).then(|| self.rng.u64(1..12));
        let terms = Terms { prefetch, exclusive: false, priority: self.rng.i64(-1..2) };
        self.rig.queue.subscribe(id, self.rig.outlet(Some(id)), terms).unwrap();
        self.model.subscribe(id, terms);
    }

    fn settle(&mut self, holder: Option<ConsumerId>, outcome: Outcome, chance: f64) {
        let mut held =
            Vec::from_iter(self.model.held_by(holder).filter(|_| self.rng.f64() < chance));
        held.sort_unstable_by_key(|&(_, seq)| seq);
        let mut words = Vec::new();
        for (id, seq) in held {
            self.model.settle(id, outcome);
            Word::of(seq).join(&mut words);
        }
        self.rig.queue.settle(holder, &words, outcome, &mut self.rig.env);
    }

    fn disconnect(&mut self, id: ConsumerId) {
        self.rig.queue.cancel(id, self.model.now);
        self.model.cancel(id);
        self.settle(Some(id), Outcome::Fail, 1.0);
        self.rig.queue.retire(id);
    }

    /// As a policy does.
    fn change_rules(&mut self) {
        let Rules { max_priority, single_active_consumer, filter, .. } = self.model.rules;
        let (new, paused) = (random_rules(&mut self.rng), self.rng.u8(..5) == 0);
        if new.disposal != Disposal::Release {
            self.model.rules =
                Rules { max_priority, single_active_consumer, filter, paused, ..new };
            self.rig.queue.set_rules(self.model.rules, &self.rig.env);
            self.rig.settle_down();
            self.compare();
            self.pass(1);
        }
    }

    fn browse_and_delete(&mut self) {
        for standing in [Standing::Unacknowledged, Standing::Waiting, Standing::Ready] {
            let mut expected =
                Vec::from_iter(self.model.entries.iter().filter(|entry| match entry.state {
                    State::Ready => standing == Standing::Ready,
                    State::Held(..) => standing == Standing::Unacknowledged,
                    State::WaitingUntil(_) => standing == Standing::Waiting,
                }));
            expected.sort_by_key(|entry| self.model.rank(entry));
            let mut found = self.rig.browse_all(standing);
            found.sort_by_key(|(_, browsed)| browsed.id);
            assert!(
                found.iter().map(|(id, _)| *id).eq(expected.iter().map(|entry| entry.letter.id))
            );
            found.retain(|_| self.rng.u8(..10) == 0);
            let (ids, chosen): (Vec<_>, _) = found.into_iter().unzip();
            let deleted = self.rig.queue.withdraw(chosen, true, &self.rig.env).len();
            assert_eq!(deleted, if standing == Standing::Unacknowledged { 0 } else { ids.len() });
            ids[..deleted].iter().for_each(|&id| self.model.remove(id, None));
        }
    }

    /// The queue is advanced only when it asked to be, and must be right at every millisecond.
    fn pass(&mut self, millis: u64) {
        let end = self.model.now + millis;
        while self.model.now < end {
            let events = [self.rig.wake_at, self.model.next_event(), Some(end)];
            let now = events.into_iter().flatten().min().unwrap();
            assert!(now > self.model.now, "the queue would spin");
            (self.rig.env.now, self.model.now) = (now, now);
            if self.rig.wake_at == Some(now) {
                self.rig.settle_down();
            }
            self.compare();
        }
    }

    fn compare(&mut self) {
        self.handed.extend(self.rig.handed.take());
        self.model.finish_step(std::mem::take(&mut self.handed), self.next_id);
        let [mut seen, mut expected] =
            [&mut self.rig.departed, &mut self.model.departed].map(std::mem::take);
        if self.model.rules.disposal != Disposal::Release {
            seen.sort_unstable();
            expected.sort_unstable();
        }
        assert_eq!(seen, expected);
        let counts =
            [self.model.ready().count(), self.model.waiting().count()].map(|count| count as u64);
        let figures = self.rig.queue.figures();
        assert_eq!([figures.ready, figures.waiting], counts);
        assert_eq!(figures.unacknowledged + counts[0] + counts[1], self.model.entries.len() as u64);
    }

    fn step(&mut self) {
        let consumer = self.rng.choice(&self.model.consumers).map(|&(id, _)| id);
        let has_readers = self.model.rules.disposal != Disposal::Release;
        match (self.rng.u8(..100), consumer) {
            (0..30, _) => self.publish(),
            (30..45, _) => {
                let longest = [2, 50, 400, 3000][self.rng.usize(..4)];
                let millis = self.rng.u64(1..longest);
                return self.pass(millis);
            }
            (45..48, _) => self.rig.free_memory(),
            (48..50, _) => self.restart(),
            (97.., _) => self.browse_and_delete(),
            _ if !has_readers => {}
            (50..54, _) if self.model.consumers.len() < 4 => self.subscribe(),
            (54..59, Some(id)) => self.disconnect(id),
            (59..64, _) => self.rig.queue.get(self.rig.outlet(None), self.model.now),
            (65 | 66, _) => self.change_rules(),
            (64, _) => {
                self.rig.queue.purge(&self.rig.env.log);
                self.model.purge();
            }
            (choice, _) => {
                use Outcome::*;
                let outcome =
                    [Accept, Accept, Reject, Fail, Fail, Return, Unseen][self.rng.usize(..7)];
                self.settle(consumer.filter(|_| choice % 5 > 0), outcome, 0.7);
            }
        }
        self.rig.settle_down();
        self.compare();
    }

    fn accept_all_and_leave(&mut self) {
        while let Some(&(id, _)) = self.model.consumers.first() {
            self.settle(Some(id), Outcome::Accept, 1.0);
            self.disconnect(id);
        }
        self.settle(None, Outcome::Accept, 1.0);
        self.rig.settle_down();
        self.compare();
    }

    fn restart(&mut self) {
        // Held messages could overflow it before the deadlines are read, and either end is right.
        if self.model.rules.overflow == Overflow::DropHead
            && self.model.rules.max_length.or(self.model.rules.max_bytes).is_some()
        {
            self.accept_all_and_leave();
        }
        self.rig.restart();
        self.model.restart();
    }

    /// Lets everything end, after which the queue must remember nothing but keys.
    fn finish(&mut self) {
        self.accept_all_and_leave();
        self.pass(250_000);
        self.rig.queue.purge(&self.rig.env.log);
        self.rig.settle_down();
        let queue = &mut self.rig.queue;
        assert_eq!((queue.live, queue.cached_bytes(), queue.image().notes.len()), (0, 0, 0));
        let mut lanes = queue.lanes.iter().filter(|lane| lane.number() != crate::KEY_LANE);
        assert!(lanes.all(|lane| lane.persistent.live().len() + lane.transient.live().len() == 0));
    }
}

#[test]
fn a_queue_does_what_the_model_does() {
    let cases = 150 * std::env::var("LEVERET_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..cases {
        let mut rng = Rng::with_seed(seed);
        let rules = random_rules(&mut rng);
        let outcome = std::panic::catch_unwind(move || {
            let mut case = Case::new(rules, rng);
            (0..400).for_each(|_| case.step());
            case.finish();
        });
        assert!(outcome.is_ok(), "seed {seed}, {rules:?}");
    }
}
