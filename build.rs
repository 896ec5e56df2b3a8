//! Links all but `hushfire` statically: a jail or an initrd holds no libraries, and they start sooner.
//!
//! `-C target-feature=+crt-static` cannot be set for one binary, and `RUSTFLAGS` or
//! `cargo install --git` would drop it from a Cargo configuration. Link arguments always apply.
//! But rustc has asked for the shared C libraries before they take effect, so each of those names
//! is shadowed by a linker script that gives the static archives instead.

use std::path::PathBuf;
use std::{env, fs};

const STATIC_BINARIES: [&str; 3] = ["firecracker", "hushfire-agent", "jailer"];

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
    for binary in STATIC_BINARIES {
        println!("cargo::rustc-link-arg-bin={binary}=-L{}", out.display());
        println!("cargo::rustc-link-arg-bin={binary}=-static-pie");
    }
}
