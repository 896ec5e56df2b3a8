//! Starts a VMM in a jail, with the command line of Firecracker's jailer.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use clap::error::ErrorKind;
use hushfire_jailer::Arguments;
use hushfire_vmm::FIRECRACKER_VERSION;

fn main() -> ExitCode {
    // If these messages cannot be printed, the exit code still tells.
    let succeeded = match Arguments::try_parse() {
        // SAFETY: This program has started no thread and opened nothing.
        Ok(arguments) => unsafe { hushfire_jailer::run(&arguments) }
            .inspect_err(|error| drop(writeln!(io::stderr(), "Error: {error}")))
            .is_ok(),
        Err(usage) if usage.kind() == ErrorKind::DisplayVersion => {
            let ours = env!("CARGO_PKG_VERSION");
            writeln!(io::stdout(), "Jailer v{FIRECRACKER_VERSION}\nHushfire v{ours}").is_ok()
        }
        Err(usage) => usage.print().is_ok() && !usage.use_stderr(),
    };
    if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
