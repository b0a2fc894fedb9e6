//! Promises about time, memory and disk that the model does not make.

use fastrand::Rng;
use leveret_storage::Word;

use super::rig::{Letter, Rig};
use super::{START, WINDOWS};
use crate::{Disposal, Figures, Outcome, Overflow, Retry, Rules};

#[test]
fn a_long_retry_is_never_early_and_late_by_a_256th_at_most() {
    for wait in [600, 10_000, 3_600_000] {
        let retry = Some(Retry { failed: true, returned: true, min: wait, max: wait });
        let mut rig = Rig::new(Rules { retry, ..Rules::default() }, WINDOWS, START + 7);
        rig.publish(&[Letter { len: 8, ..Letter::default() }], true);
        rig.queue.get(rig.outlet(None), rig.env.now);
        rig.settle_down();
        rig.queue.settle(None, &[Word::of(0)], Outcome::Fail, &mut rig.env);
        rig.settle_down();
        let waited = rig.wake_at.unwrap() - rig.env.now;
        assert!((wait + 1..=wait + 1 + wait / 256).contains(&waited), "{waited}");
    }
}

#[test]
fn delays_in_random_order_take_bounded_memory_and_a_few_passes_over_the_disk() {
    const COUNT: u64 = 20_000;
    let (rules, mut rng) =
        (Rules { disposal: Disposal::Release, ..Rules::default() }, Rng::with_seed(1));
    let (mut rig, mut deadlines) = (Rig::new(rules, WINDOWS, START), Vec::new());
    for first in (0..COUNT).step_by(100) {
        let letter =
            |id| Letter { id, len: 20, wait: Some(rng.u64(1..3_600_000)), ..Letter::default() };
        let letters = Vec::from_iter((first..first + 100).map(letter));
        deadlines.extend(letters.iter().map(|letter| START + letter.wait.unwrap() + 1));
        rig.publish(&letters, true);
        rig.settle_down();
    }
    let mut released = 0;
    while let Some(now) = rig.wake_at {
        rig.env.now = now;
        rig.settle_down();
        assert!(rig.queue.cached_bytes() < WINDOWS.timers * 3, "{}", rig.queue.cached_bytes());
        for (id, _) in rig.departed.drain(..) {
            assert_eq!(now, std::mem::take(&mut deadlines[id as usize]));
            released += 1;
        }
    }
    assert_eq!(released, COUNT);
    let passes = rig.queue.lanes.entry(0).next_seq / COUNT;
    assert!(passes <= 7, "each was written {passes} times");
}

#[test]
fn the_age_of_the_oldest_message_is_near_and_takes_little_memory() {
    let mut rig = Rig::new(Rules::default(), WINDOWS, START);
    for second in 0..3000 {
        rig.env.now = START + second * 1000;
        rig.publish(&[Letter { len: 50, ..Letter::default() }], true);
    }
    rig.restart();
    assert!(rig.queue.image().notes.concat().len() < 1500);
    for second in 0..3000 {
        let Figures { oldest, mean_body, .. } = rig.queue.figures();
        let [age, told] = [START + second * 1000, oldest.unwrap()].map(|time| rig.env.now - time);
        assert!((age..=age + age / 8).contains(&told) && mean_body == 50.0, "{age}, {told}");
        rig.queue.get(rig.outlet(None), rig.env.now);
        rig.settle_down();
        rig.queue.settle(None, &[Word::of(second)], Outcome::Accept, &mut rig.env);
    }
    assert_eq!(rig.queue.figures().oldest, None);
}

#[test]
fn copies_for_timers_do_not_outlast_their_messages() {
    let rules = Rules { disposal: Disposal::DeadLetter, ..Rules::default() };
    let mut rig = Rig::new(rules, WINDOWS, START);
    let letter = |id| Letter {
        id,
        len: 200,
        wait: Some([100, 1 << 30][id as usize % 2]),
        ..Letter::default()
    };
    for first in (0..2000).step_by(10) {
        rig.publish(&Vec::from_iter((first..first + 10).map(letter)), true);
        rig.settle_down();
        rig.env.now += 50;
    }
    let copies = |rig: &mut Rig| rig.queue.lanes.entry(crate::TIMER_LANE).transient.live().len();
    assert!(copies(&mut rig) > 500);
    rig.queue.get(rig.outlet(None), rig.env.now);
    rig.settle_down();
    rig.queue.purge(&rig.env.log);
    rig.settle_down();
    assert_eq!((rig.queue.live, copies(&mut rig)), (1, 0));
}

#[test]
fn a_limit_on_bytes_holds_while_returned_messages_are_read_again() {
    let rules = Rules { max_bytes: Some(10_000), overflow: Overflow::Refuse, ..Rules::default() };
    let (mut rig, letter) =
        (Rig::new(rules, WINDOWS, START), Letter { len: 100, ..Letter::default() });
    assert_eq!(rig.publish(&vec![letter.clone(); 101], true), [100]);
    rig.restart();
    assert_eq!(rig.publish(&[letter], true), [0]);
}
