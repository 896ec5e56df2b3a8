//! Our guest against a seeded, hostile host. docs/hostile-host.md says what that shows.
//!
//! An [`episode`] is one VM. Its honest [`callers`] reach it through a [`network`] and a [`mailbox`],
//! and each entry into the guest may come with a [`trick`]. A broken promise is a panic.

#[path = "../../src/vmm/monitor/alarm.rs"]
#[allow(dead_code)]
mod alarm;
mod callers;
mod cpu;
mod deeds;
mod episode;
#[path = "../guest/events.rs"]
mod events;
mod launch;
mod mailbox;
mod network;
mod scene;
mod secrets;
mod tally;
mod trick;
mod workload;

use std::env;
use std::panic::{self, AssertUnwindSafe};
use std::sync::LazyLock;

use episode::Episode;
use hushfire_host::testing::is_lab;
use launch::Images;
use scene::{Rules, Scene};
use tally::{Fault, Outcome, Tally};
use workload::Workload;

/// What the VMM's alarm needs of its crate.
mod vcpu {
    use std::ffi::c_int;

    pub fn kick_signal() -> std::io::Result<c_int> {
        signal_hook::flag::register(libc::SIGUSR1, Default::default()).map(|_| libc::SIGUSR1)
    }
}

const TURNS: usize = 150;

fn rules() -> Rules {
    let slowness = if is_lab() { 30 } else { 1 };
    Rules { is_hostile: true, can_inject: events::can_inject(), may_time: true, slowness }
}

/// Plays one episode for each seed from `first` on, until it has had enough.
fn play(rules: Rules, first: u64, turns: usize, is_enough: impl Fn(&Tally) -> bool) -> Tally {
    static SHARED: LazyLock<(Images, Workload)> =
        LazyLock::new(|| (Images::load(), Workload::build()));
    let mut tally = Tally::default();
    while !is_enough(&tally) {
        let seed = first.wrapping_add(tally.episodes);
        let scene = Scene::new(rules, seed);
        let caveat =
            if scene.is_timed { " It uses timers, so it may take some tries." } else { "" };
        let episode = || Episode::launch(&SHARED.0, &SHARED.1, scene, &mut tally).play(turns);
        if let Err(cause) = panic::catch_unwind(AssertUnwindSafe(episode)) {
            let lab = if is_lab() { " --lab" } else { "" };
            eprintln!("Failed after {} faults.", tally.total());
            eprintln!(
                "Replay it with `cargo xtask hostile --faults 1 --seed {seed}{lab}`.{caveat}"
            );
            panic::resume_unwind(cause);
        }
    }
    tally
}

#[test]
fn an_honest_host_gets_only_right_answers() {
    let rules = Rules { is_hostile: false, can_inject: false, may_time: true, slowness: 30 };
    let tally = play(rules, 0, 30, |it| it.episodes == 1);
    assert!(tally.total() == 0 && !tally.right_calls.contains(&0), "{tally}");
    assert_eq!(Vec::from_iter(tally.requests.keys()), [&Outcome::Right], "{tally:?}");
}

#[test]
fn without_timers_a_seed_gives_the_same_episode_again() {
    let rules = Rules { may_time: false, ..rules() };
    let enough = if is_lab() { 15 } else { 500 };
    let [first, second] = [(); 2].map(|()| play(rules, 1, 30, |it| it.total() >= enough));
    assert_eq!(first, second);
}

#[test]
fn a_hostile_host_gets_no_secret_and_no_wrong_answer() {
    let enough = if is_lab() { 150 } else { 5000 };
    let tally = play(rules(), 0, TURNS, |it| it.total() >= enough);
    println!("{tally}");
    // A host that stopped every VM at once would pass, and show nothing.
    assert!(tally.right_calls != [0; 2]);
    for outcome in [Outcome::Right, Outcome::Aborted, Outcome::Refused, Outcome::Stopped] {
        assert!(tally.count(|_, it| it == outcome) > 0, "{outcome:?}");
    }
    assert!(events::skipped() || tally.count(|it, _| it == Fault::EventInFunction) > 0);
}

#[test]
#[ignore = "`cargo xtask hostile` runs it"]
fn long_run() {
    let [faults, seed] = ["HUSHFIRE_HOSTILE_FAULTS", "HUSHFIRE_HOSTILE_SEED"]
        .map(|name| env::var(name).expect(name).parse().expect(name));
    println!("{}", play(rules(), seed, TURNS, |it| it.total() >= faults));
}
