//! Fuzz targets for every parser that Hushfire has of its own. `cargo xtask fuzz` runs them.
//!
//! A target panics if an invariant breaks. The ordinary tests run its seeds, without libFuzzer.

mod support;
mod targets;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

// The devices' own test drivers find these names at the root of their crate.
use hushfire_virtio::{Control, Device, EventLoop, Mmio, RestoreError, mmds, net};
use support::drivers as tests;
use targets::{TARGETS, Target};

/// Without a choice, the program lists the targets.
static CHOSEN: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("HUSHFIRE_FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        process::exit(i32::from(!name.is_empty()))
    })
});

/// Writes the chosen target's seeds to the directory `HUSHFIRE_FUZZ_SEEDS`, if that is set.
pub fn prepare() {
    let seeds = CHOSEN.checked_seeds();
    let Some(directory) = env::var_os("HUSHFIRE_FUZZ_SEEDS") else { return };
    for (number, seed) in seeds.iter().enumerate() {
        fs::write(Path::new(&directory).join(format!("seed-{number}")), seed).unwrap();
    }
}

/// Gives the chosen target one input.
pub fn run(input: &[u8]) {
    (CHOSEN.run)(input);
}
