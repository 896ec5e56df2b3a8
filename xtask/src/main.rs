//! `cargo xtask`: sets up, demonstrates, tests and benchmarks Hushfire.

use std::process::ExitCode;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod tasks;

#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn main() -> ExitCode {
    tasks::run().unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
fn main() -> ExitCode {
    use std::env::consts::{ARCH, OS};

    eprintln!(
        "Hushfire runs x86-64 guests on Linux's KVM, and this machine is {OS} on {ARCH}.\n\
         It needs x86-64 Linux, with Rust and Python 3.9 or later. Any small cloud VM will do:\n\
         SNP hardware is optional, and on Debian 12 or 13 so is /dev/kvm."
    );
    ExitCode::FAILURE
}
