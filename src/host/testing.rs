//! For the tests of every crate, which do not all run on every host.

use std::fmt::Display;
use std::io::{self, Write};
use std::{fs, thread};

/// Says that the running test is skipped. Unlike `eprintln!`, this is shown when the test passes.
pub fn skip(why: impl Display) {
    let line = format!("SKIPPED {}: {why}\n", thread::current().name().unwrap_or_default());
    io::stderr().write_all(line.as_bytes()).expect("standard error is open");
}

/// Whether this is the lab, whose machine-wide settings a test may change.
pub fn is_lab() -> bool {
    let arguments = fs::read_to_string("/proc/cmdline").unwrap_or_default();
    arguments.split_whitespace().any(|argument| argument == "hushfire.lab")
}
