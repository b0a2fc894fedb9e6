//! Faults at every step, and the ledger afterwards.

use leveret_storage::disk::{Fault, SimulatedDisk};

use crate::history::{self, ROUNDS, Workload, many_lives, steps_without_faults, sweep};
use crate::ledger::Ledger;
use crate::node::Node;
use crate::seeds;

type History = history::History<Ledger>;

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
    assert!(last(".log") > 10 && logs < last(".log") && last(".seg") > 5, "{:?}", files.keys());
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
        ledger.run(&mut node, ROUNDS * 2);
        node.run_until_idle();
        assert_eq!(ledger.audit(&mut node), [""; 0], "seed {seed}");
    }
}

#[test]
fn a_power_cut_at_any_step_breaks_no_promise() {
    sweep::<Ledger>(Fault::Halt, 1, |history| _ = history.cut_power());
}

#[test]
fn nor_do_two_in_a_row() {
    sweep::<Ledger>(Fault::Halt, 1, |history| _ = history.cut_power().live_briefly().cut_power());
}

#[test]
fn nor_does_a_kill_followed_by_a_power_cut() {
    sweep::<Ledger>(Fault::Halt, 1, |history| _ = history.live_briefly().cut_power());
}

#[test]
fn nor_does_a_power_cut_at_any_step_of_recovery() {
    for seed in seeds() {
        for first_cut in (20..steps_without_faults::<Ledger>(seed)).step_by(61) {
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
    sweep::<Ledger>(Fault::FailSync, 1, |history| _ = history.live_briefly().cut_power());
}

#[test]
fn nor_does_a_failed_write() {
    sweep::<Ledger>(Fault::FailWrite, 3, |history| _ = history.cut_power());
}

#[test]
fn nor_does_a_disk_that_fills_up_and_stays_full() {
    sweep::<Ledger>(Fault::Fill, 2, |history| {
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
    many_lives::<Ledger>();
}
