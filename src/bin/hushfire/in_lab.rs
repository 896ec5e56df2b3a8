//! Where there is no usable `/dev/kvm`, `hushfire run --simulate` runs itself in the lab.

use std::env;
use std::io::{self, IsTerminal};
use std::process::{self, Command};

use hushfire_lab::Lab;

use crate::failure::Failure;
use crate::job::JobArgs;
use crate::terminal;

/// Runs this process's own command line in the lab, and exits as that does.
pub fn run_again(job: &JobArgs, why: &io::Error) -> Result<(), Failure> {
    terminal::note(format_args!(
        "cannot use /dev/kvm ({why}), so this runs in the lab, a slow emulated machine"
    ));
    let no_vm = |error: hushfire_lab::Error| Failure::Trust(error.to_string());
    if !Lab::is_downloaded() {
        terminal::note("setting up the lab, once");
    }
    let lab = Lab::set_up().map_err(no_vm)?;
    // The lab finds the image in the cache. Building it there would take minutes.
    job.image.zygote(&job.function()?)?;

    let mut us = Command::new(env::current_exe().map_err(Failure::usage)?);
    us.args(env::args_os().skip(1));
    if io::stdout().is_terminal() || io::stderr().is_terminal() {
        us.env(terminal::RELAYED_TO_TERMINAL, "1");
    }
    process::exit(lab.run(&us).map_err(no_vm)?.into())
}
