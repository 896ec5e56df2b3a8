//! `hushfire open`: the second half of `run`, after `seal`.

use std::path::PathBuf;
use std::time::SystemTime;

use clap::Args;
use hushfire_client::{Error, Evidence, Monitor, Pending, Realm};
use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use hushfire_sev::{Expected, Report};
use hushfire_vmm::input::Input;

use crate::failure::Failure;
use crate::terminal;
use crate::trust::TrustArgs;

/// Open a sealed reply, check its receipt and print the result
#[derive(Args)]
pub struct Open {
    /// The answer to POST /monitor/calls, or /dev/stdin
    reply: PathBuf,
    /// The secret that `hushfire seal` wrote
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    #[command(flatten)]
    trust: TrustArgs,
}

impl Open {
    pub fn execute(self) -> Result<(), Failure> {
        let state = Input::new("state", &self.state);
        let (pending, evidence) =
            Pending::load(&state.read_small()?).map_err(|error| state.invalid(error))?;
        let simulated = evidence.keys.realm == Realm::Simulated;
        self.check_again(&evidence)?;
        let monitor = Monitor::assume_attested(&evidence)?;

        let sealed = Input::new("reply", &self.reply).read_stream(MAX_MESSAGE_SIZE as u64)?;
        let reply = pending.open(sealed, &monitor)?;
        if simulated {
            terminal::warn_of_simulation();
        }
        terminal::reply(&reply, reply.log())
    }

    /// `seal` stores no evidence that it has not checked, but a key may have been revoked since.
    fn check_again(&self, evidence: &Evidence) -> Result<(), Failure> {
        let (trust, report) = (&self.trust, Report::parse(&evidence.report).map_err(Error::from)?);
        let is_asked =
            trust.has_certificates() || trust.checks_revocation() || trust.min_tcb.is_some();
        if is_asked || trust.simulate || report.is_simulated() {
            let expected = Expected {
                tcb_floor: trust.min_tcb.unwrap_or_default().into(),
                ..Expected::new(*report.digest(), evidence.keys.report_data())
            };
            trust.root()?.verify(&report, &expected, SystemTime::now())?;
        }
        Ok(())
    }
}
