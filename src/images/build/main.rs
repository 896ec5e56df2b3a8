//! Builds the guest binaries and packs them into the two images.

mod bzimage;
mod guest;

use std::path::PathBuf;
use std::{env, fs};

use guest::Guest;
use hushfire_protocol::{PAGE_SIZE, layout, trustlet};

/// Everything that goes into a guest, relative to the workspace.
const SOURCES: [&str; 5] =
    ["Cargo.lock", "Cargo.toml", "boot-verifier", "src/protocol", "trusted-monitor"];

fn main() {
    for source in SOURCES {
        println!("cargo::rerun-if-changed=../../{source}");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    let target = env::var_os("HUSHFIRE_GUEST_TARGET_DIR").map_or(out.join("guest"), PathBuf::from);
    let save = |name: &str, bytes: &[u8]| {
        fs::write(out.join(name), bytes).expect("OUT_DIR is writable");
    };
    let build = |name, profile, base, grain| {
        let file = Guest { name, profile, base, grain }.build(&target);
        save(name, &file);
        file
    };

    let verifier = guest::flatten(&build("boot-verifier", "verifier", layout::VERIFIER, 1));
    assert!(verifier.len() as u64 <= layout::VERIFIER_MAX_SIZE, "the verifier is over two pages");
    save("verifier.bin", &verifier);

    let nucleus = guest::flatten(&build("nucleus", "guest", layout::MONITOR_LOAD_ADDRESS, 1));
    let libos = build("libos", "guest", trustlet::LIBOS, PAGE_SIZE);
    let libos = guest::program(&libos);
    let monitor = guest::flatten(&build("monitor", "guest", hushfire_nucleus::MONITOR, PAGE_SIZE));
    let payload = [&monitor, &(libos.len() as u64).to_le_bytes()[..], &libos].concat();
    save("monitor.bzImage", &bzimage::pack(&nucleus, &payload));
}
