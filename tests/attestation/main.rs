//! Launch digests, report checks and the broker. Nothing here reaches beyond the loopback.

mod broker;
mod chains;
#[path = "../common/mod.rs"]
mod common;
mod fetching;
#[allow(dead_code, unused_imports, unused_macros, reason = "these tests use only some of it")]
#[path = "../firecracker/harness.rs"]
mod harness;
mod hashing;
mod measuring;
mod mock;
mod pki;
mod real_reports;

/// `hushfire` in `directory`, with the words of `line`.
fn within(directory: &harness::Directory, line: &str) -> std::process::Command {
    let mut command = common::hushfire(line.split_whitespace());
    command.current_dir(directory.path(""));
    command
}
