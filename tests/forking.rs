//! What a plain fork would duplicate: random numbers and the time. `guest` has the registers.

mod common;

use std::thread::sleep;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use common::{Deployed, text};

#[test]
fn calls_share_the_numbers_of_seeded_generators_only() {
    Deployed::new(include_str!("python/generators.py")).check_generators();
}

#[test]
fn a_session_keeps_the_seed_that_one_of_its_calls_sets() {
    let source = "import random\n\
        def handler(seed): return random.seed(seed) if seed else random.random()";
    let mut function = Deployed::new(source);
    let mut session = function.session();
    session.call(&mut function.node, b"1").unwrap();
    let drawn = session.call(&mut function.node, b"0").unwrap();
    assert_eq!(text(drawn.output()), "0.13436424411240122");
}

#[test]
fn clocks_move_between_calls_and_within_one() {
    let mut function = Deployed::new(
        "import time\n\
         read = lambda: [time.time(), time.monotonic()]\n\
         def handler(event): return [read(), sum(range(100_000)) and read()]",
    );
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let mut call = || {
        let before = now();
        let [start, end]: [[f64; 2]; 2] = serde_json::from_str(&function.result("0")).unwrap();
        assert!((before..now()).contains(&start[0]), "{start:?}");
        assert!(start[0] < end[0] && start[1] < end[1]);
        start
    };
    // The first call loads the function, and the clock that it leaves depends on how long that took.
    call();
    sleep(Duration::from_millis(300));
    let first = call();
    sleep(Duration::from_millis(300));
    let second = call();
    assert!(second[0] - first[0] >= 0.3 && second[1] > first[1], "{first:?} {second:?}");
}
