//! Links the programs statically: a jail or an initrd holds no libraries, and they start sooner.
//!
//! `-C target-feature=+crt-static` cannot be set for one package, and `RUSTFLAGS` or
//! `cargo install --git` would drop it from a Cargo configuration. Link arguments always apply.
//! But rustc has asked for the shared C libraries before they take effect, so each of those names
//! is shadowed by a linker script that gives the static archives instead.

use std::path::PathBuf;
use std::{env, fs};

/// Each shared library that `std` links, and the archives that replace it.
const LIBRARIES: [(&str, &[&str]); 7] = [
    ("c", &["c", "gcc", "gcc_eh"]),
    ("dl", &["dl"]),
    ("gcc_s", &["gcc", "gcc_eh"]),
    ("m", &["m"]),
    ("pthread", &["pthread"]),
    ("rt", &["rt"]),
    ("util", &["util"]),
];

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("Cargo sets OUT_DIR"));
    for (shared, archives) in LIBRARIES {
        let archives: String = archives.iter().map(|name| format!("-l:lib{name}.a ")).collect();
        fs::write(out.join(format!("lib{shared}.so")), format!("GROUP ( {archives})\n"))
            .expect("OUT_DIR is writable");
    }
    println!("cargo::rustc-link-arg-bins=-L{}", out.display());
    println!("cargo::rustc-link-arg-bins=-static-pie");

    // Rust's default linkers take this script, and mold does not.
    let flags = env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default();
    if !flags.contains("-fuse-ld") && !flags.contains("--ld-path") {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/bin/firecracker.ld");
        println!("cargo::rerun-if-changed={script}");
        println!("cargo::rustc-link-arg-bin=firecracker=-T{script}");
    }
}
