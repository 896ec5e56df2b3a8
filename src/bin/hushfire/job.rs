//! What `run` and `seal` share: one function, one input, and the monitor that may see them.

use std::path::PathBuf;

use clap::{Args, value_parser};
use hushfire_client::{
    Caller, Error, Evidence, Function, Provider, Reach, TcbFloor, Verifier, read_function,
};
use hushfire_protocol::Digest;

use crate::event::{Event, EventArgs};
use crate::failure::Failure;
use crate::trust::TrustArgs;
use crate::zygote::ZygoteArgs;

/// What the deployment calls the job's function. The host can read it, so it says nothing.
pub const NAME: &str = "function";

#[derive(Args)]
pub struct JobArgs {
    /// A Python file that defines handler(event), lambda_handler or main; or a folder or zip with one
    file: PathBuf,
    #[command(flatten)]
    pub event: EventArgs,
    /// The VM's memory
    #[arg(long, value_name = "MIB", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(32..=131_072))]
    pub memory: u32,
    #[command(flatten)]
    pub image: ZygoteArgs,
    #[command(flatten)]
    pub trust: TrustArgs,
}

/// A job whose files have been read and checked. Nothing has been sent or started.
pub struct Job {
    function: Function,
    verifier: Verifier,
    tcb_floor: TcbFloor,
}

/// The messages that deploy a job, in the order to send them, and who may then call it.
pub struct Sealed {
    pub deployment: Vec<u8>,
    pub function: Vec<u8>,
    pub caller: Caller,
}

impl JobArgs {
    pub fn read(&self, vcpu_count: u8) -> Result<(Job, Event), Failure> {
        let function = read_function(NAME, &self.file).map_err(Failure::usage)?;
        let event = self.event.read()?;
        let verifier = Verifier { memory_mib: self.memory, vcpu_count, root: self.trust.root()? };
        Ok((Job { function, verifier, tcb_floor: self.trust.required_floor()? }, event))
    }
}

impl Job {
    /// Checks `evidence`, and only then seals the job, as its provider.
    pub fn seal(self, evidence: &Evidence, zygote: Digest, reach: Reach) -> Result<Sealed, Error> {
        let (realm, functions) = (self.verifier.root.realm(), vec![(self.function, zygote)]);
        let provider = Provider::with_policy(NAME, realm, functions, |policy| {
            (policy.tcb_floor, policy.functions[0].reach) = (self.tcb_floor, reach);
        })?;
        let monitor = self.verifier.attest(evidence, provider.deployment())?;
        let function = provider.seal_functions().next().expect("the provider has our function")?;
        let deployment = provider.seal_deployment(&monitor)?;
        Ok(Sealed {
            deployment,
            function,
            caller: Caller::new(provider.deployment().clone(), monitor),
        })
    }
}
