//! `hushfire open`: the second half of `run`, after `seal`.

use std::path::PathBuf;

use clap::Args;
use hushfire_client::{Error, Monitor, Pending, Realm};
use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use hushfire_sev::ReportError;
use hushfire_vmm::input::Input;

use crate::failure::Failure;
use crate::terminal;

/// Open a sealed reply, check its receipt and print the result
#[derive(Args)]
pub struct Open {
    /// The answer to POST /monitor/calls, or /dev/stdin
    reply: PathBuf,
    /// The secret that `hushfire seal` wrote
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    /// Accept a reply from simulated SEV-SNP, which protects nothing
    #[arg(long)]
    simulate: bool,
}

impl Open {
    pub fn execute(self) -> Result<(), Failure> {
        let state = Input::new("state", &self.state);
        let (pending, evidence) =
            Pending::load(&state.read_small()?).map_err(|error| state.invalid(error))?;
        let simulated = evidence.keys.realm == Realm::Simulated;
        if simulated && !self.simulate {
            return Err(Error::Report(ReportError::Simulated).into());
        }
        // `seal` stores no evidence that it has not checked.
        let monitor = Monitor::assume_attested(&evidence)?;

        let sealed = Input::new("reply", &self.reply).read_stream(MAX_MESSAGE_SIZE as u64)?;
        let reply = pending.open(sealed, &monitor)?;
        if simulated {
            terminal::warn_of_simulation();
        }
        terminal::reply(&reply)
    }
}
