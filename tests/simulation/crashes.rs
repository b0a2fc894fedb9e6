//! Faults at every step, and the ledger afterwards.

use fastrand::Rng;
use leveret_storage::disk::{Fault, SimulatedDisk};

use crate::ledger::Ledger;
use crate::node::Node;
use crate::{seeds, workload};

const ROUNDS: usize = 4000;

/// A disk and a ledger that go through several lives of the broker.
struct History {
    disk: SimulatedDisk,
    ledger: Ledger,
    rng: Rng,
}

impl History {
    fn new(seed: u64) -> Self {
        Self {
            disk: SimulatedDisk::default(),
            ledger: Ledger::default(),
            rng: Rng::with_seed(seed),
        }
    }

    /// Starts, works and stops, as far as the planned fault allows.
    fn live(&mut self, rounds: usize, fault: Option<(u64, Fault)>) -> &mut Self {
        self.disk.restart();
        fault.into_iter().for_each(|(step, fault)| self.disk.plan(step, fault));
        self.ledger.next_life();
        match Node::start(&self.disk, self.rng.u64(..)) {
            Ok(mut node) => {
                workload::run(&mut node, &mut self.ledger, rounds);
                // Half of the lives end without a last checkpoint.
                if self.rng.bool() {
                    assert!(node.stop() || fault.is_some());
                }
            }
            Err(error) => {
                assert!(fault.is_some() && error.to_string().len() < 30, "cannot start: {error}")
            }
        }
        self
    }

    fn cut_power(&mut self) -> &mut Self {
        self.disk.cut_power(&mut self.rng);
        self
    }

    /// A further life that ends early, often while it is still recovering.
    fn live_briefly(&mut self) -> &mut Self {
        let step = self.rng.u64(..60);
        self.live(ROUNDS / 4, Some((step, Fault::Halt)))
    }

    fn audit(&mut self) -> Vec<String> {
        self.disk.restart();
        self.ledger.next_life();
        match Node::start(&self.disk, self.rng.u64(..)) {
            Ok(mut node) => workload::audit(&mut node, std::mem::take(&mut self.ledger)),
            Err(error) => vec![error.to_string()],
        }
    }
}

fn steps_without_faults(seed: u64) -> u64 {
    History::new(seed).live(ROUNDS, None).disk.counts().steps
}

/// Strikes at every `stride`th step of the first life; `then` is the rest of the story.
fn sweep(fault: Fault, stride: usize, then: impl Fn(&mut History)) {
    for seed in seeds() {
        for step in (0..steps_without_faults(seed)).step_by(stride) {
            let mut history = History::new(seed);
            then(history.live(ROUNDS, Some((step, fault))));
            assert_eq!(history.audit(), [""; 0], "seed {seed}, {fault:?} at step {step}");
        }
    }
}

#[test]
fn the_workload_rolls_the_log_reuses_files_and_writes_segments() {
    let mut history = History::new(0);
    let files = history.live(ROUNDS, None).disk.contents();
    let last = |kind| {
        files
            .keys()
            .filter_map(|name| name.strip_suffix(kind)?.parse::<usize>().ok())
            .max()
            .unwrap()
    };
    let logs = files.keys().filter(|name| name.ends_with(".log")).count();
    assert!(last(".log") > 15 && logs < last(".log") && last(".seg") > 5, "{:?}", files.keys());
    assert!(history.ledger.confirmed() > 300, "{}", history.ledger.confirmed());
    assert_eq!(history.audit(), [""; 0]);
}

#[test]
fn a_seed_replays_exactly() {
    let (mut first, mut second) = (History::new(7), History::new(7));
    for history in [&mut first, &mut second] {
        history.live(ROUNDS, Some((200, Fault::Halt))).cut_power().live(ROUNDS, None);
    }
    assert_eq!(first.disk.counts(), second.disk.counts());
    assert!(first.ledger == second.ledger);
}

#[test]
fn without_faults_nothing_is_lost_not_even_transient_messages() {
    for seed in 0..seeds().end * 20 {
        let (mut node, mut ledger) =
            (Node::start(&SimulatedDisk::default(), seed).unwrap(), Ledger::default());
        workload::run(&mut node, &mut ledger, ROUNDS * 2);
        node.run_until_idle();
        assert_eq!(workload::audit(&mut node, ledger), [""; 0], "seed {seed}");
    }
}

#[test]
fn a_power_cut_at_any_step_breaks_no_promise() {
    sweep(Fault::Halt, 1, |history| _ = history.cut_power());
}

#[test]
fn nor_do_two_in_a_row() {
    sweep(Fault::Halt, 1, |history| _ = history.cut_power().live_briefly().cut_power());
}

#[test]
fn nor_does_a_kill_followed_by_a_power_cut() {
    sweep(Fault::Halt, 1, |history| _ = history.live_briefly().cut_power());
}

#[test]
fn nor_does_a_power_cut_at_any_step_of_recovery() {
    for seed in seeds() {
        for first_cut in (20..steps_without_faults(seed)).step_by(61) {
            for step in 0.. {
                let mut history = History::new(seed);
                history.live(ROUNDS, Some((first_cut, Fault::Halt))).cut_power();
                history.disk.plan(step, Fault::Halt);
                let recovered =
                    Node::start(&history.disk, seed).is_ok() && !history.disk.is_halted();
                assert_eq!(
                    history.cut_power().audit(),
                    [""; 0],
                    "seed {seed}, steps {first_cut} and {step}"
                );
                if recovered {
                    break;
                }
            }
        }
    }
}

#[test]
fn nor_does_a_failed_sync_whose_pages_stay_in_the_cache() {
    sweep(Fault::FailSync, 1, |history| _ = history.live_briefly().cut_power());
}

#[test]
fn nor_does_a_failed_write() {
    sweep(Fault::FailWrite, 3, |history| _ = history.cut_power());
}

#[test]
fn nor_does_a_disk_that_fills_up_and_stays_full() {
    sweep(Fault::Fill, 2, |history| {
        // A first start needs some room.
        if history.ledger.confirmed() == 0 {
            history.disk.set_capacity(None);
        }
        history.cut_power();
    });
}

#[test]
fn the_ledger_notices_when_the_log_is_not_synced() {
    let mut broken = (0..100).flat_map(|step| {
        let mut history = History::new(0);
        history.disk.ignore_log_syncs();
        history.live(ROUNDS, Some((step, Fault::Halt))).cut_power().audit()
    });
    assert!(broken.any(|violation| violation.ends_with("was confirmed and lost")));
}

#[test]
fn many_lives_with_random_ends_break_no_promise() {
    for seed in 0..seeds().end * 10 {
        let mut history = History::new(seed);
        for _ in 0..8 {
            let fault = (
                history.rng.u64(..500),
                [Fault::Halt, Fault::FailSync, Fault::FailWrite][history.rng.usize(..3)],
            );
            history.live(ROUNDS, Some(fault));
            if history.rng.bool() {
                history.cut_power();
            }
        }
        assert_eq!(history.audit(), [""; 0], "seed {seed}");
    }
}
