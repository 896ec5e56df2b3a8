//! `hushfire invoke`: calls a deployed function.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use hushfire_client::remote::{Outcome, Remote};
use hushfire_host::durable;
use hushfire_protocol::Digest;

use crate::event::{self, EventArgs};
use crate::failure::Failure;
use crate::maintenance::ReleaseArgs;
use crate::nodes::NodeArgs;
use crate::terminal;
use crate::trace::TraceArgs;
use crate::trust::{TrustArgs, hex_bytes};

/// Attest a node, call a deployed function or chain there, and check the receipt
#[derive(Args)]
pub struct Invoke {
    /// The deployment's hash, as its provider gave it to you
    #[arg(value_parser = hex_bytes::<32>)]
    deployment: Digest,
    /// The function or chain, unless the deployment offers only one
    name: Option<String>,
    #[command(flatten)]
    event: EventArgs,
    /// Abort the call sooner than its deployment does
    #[arg(long, value_name = "SECONDS", value_parser = event::timeout)]
    timeout: Option<Duration>,
    /// Write the receipt to this new file, and the salts that open it to FILE.salts
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    #[command(flatten)]
    nodes: NodeArgs,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    releases: ReleaseArgs,
}

impl Invoke {
    pub fn execute(self) -> Result<(), Failure> {
        let files = self.receipt.as_deref().map(|path| [path.into(), salts_beside(path)]);
        if let Some(taken) = files.iter().flatten().find(|path: &&PathBuf| path.exists()) {
            return Err(Failure::Usage(format!(
                "{taken:?} exists, and a receipt is never replaced"
            )));
        }
        let mut trace = self.trace.start();
        let (event, trust) = (self.event.read()?, self.releases.trust(&self.trust)?);
        trace.step("read the input");
        let remote = Remote::find(&self.deployment, self.nodes.nodes()?, trust.into())?;
        trace.step("got the deployment, and checked the attestation report");
        let Outcome { reply, log, proof, salts } =
            remote.invoke(self.name.as_deref(), event.payload(), self.timeout)?;
        trace.step("ran the sealed call, and checked its receipt");
        let traced = trace.finish(&reply.profile);
        if self.trust.simulate {
            terminal::warn_of_simulation();
        }
        // The call has run, so neither of its result and its receipt may cost the other.
        let mut contents = files.iter().flatten().zip([proof.to_bytes(), salts.to_bytes()]);
        let write = |(path, bytes): (&PathBuf, Vec<u8>)| {
            durable::create(path, &bytes).map_err(Failure::writing(path))
        };
        let written = contents.try_for_each(write);
        terminal::reply(&reply, &log).and(written).and(traced)
    }
}

pub fn salts_beside(receipt: &Path) -> PathBuf {
    receipt.with_added_extension("salts")
}
