//! What `run` and `seal` share: one function, one input, and the monitor that may see them.

use std::borrow::Cow;
use std::path::PathBuf;

use clap::{Args, value_parser};
use hushfire_client::{
    Caller, Error, Evidence, Function, Monitor, Pending, Provider, TcbFloor, Verifier,
    read_function,
};
use hushfire_protocol::Digest;
use hushfire_protocol::trustlet::MAX_DATA_SIZE;
use hushfire_vmm::input::{self, Input};
use serde::de::IgnoredAny;

use crate::failure::Failure;
use crate::trust::TrustArgs;
use crate::zygote::ZygoteArgs;

/// What the deployment calls the job's function. The host can read it, so it says nothing.
const NAME: &str = "function";

#[derive(Args)]
pub struct JobArgs {
    /// A Python file that defines handler(event), lambda_handler or main; or a folder or zip with one
    file: PathBuf,
    /// The function's event
    #[arg(long, value_name = "JSON", default_value = "{}", allow_negative_numbers = true)]
    input: String,
    /// Read the event from a file, or from /dev/stdin
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    input_file: Option<PathBuf>,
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
    input: Vec<u8>,
    verifier: Verifier,
    tcb_floor: TcbFloor,
}

/// The messages of a job, in the order to send them, and what opens the reply.
pub struct Sealed {
    pub deployment: Vec<u8>,
    pub function: Vec<u8>,
    pub call: Vec<u8>,
    pub pending: Pending,
    pub monitor: Monitor,
}

impl JobArgs {
    pub fn read(&self, vcpu_count: u8) -> Result<Job, Failure> {
        Ok(Job {
            function: read_function(NAME, &self.file).map_err(Failure::usage)?,
            input: self.event()?.into_bytes(),
            verifier: Verifier { memory_mib: self.memory, vcpu_count, root: self.trust.root()? },
            tcb_floor: self.trust.required_floor()?,
        })
    }

    fn event(&self) -> Result<String, Failure> {
        let bytes: Cow<[u8]> = match &self.input_file {
            Some(path) => Input::new("input", path).read_stream(MAX_DATA_SIZE as u64)?.into(),
            None => self.input.as_bytes().into(),
        };
        let refuse = |why: &str| Failure::Usage(format!("the input is not JSON: {why}"));
        let text = input::text(&bytes).ok_or_else(|| refuse("it is not UTF-8 text"))?;
        check_json(&text).map_err(|error| refuse(&error.to_string()))?;
        Ok(text.into_owned())
    }
}

impl Job {
    /// Checks `evidence`, and only then seals the job, as both its provider and its caller.
    pub fn seal(self, evidence: &Evidence, zygote: Digest) -> Result<Sealed, Error> {
        let realm = self.verifier.root.realm();
        let provider = Provider::new(NAME, realm, self.tcb_floor, vec![(self.function, zygote)])?;
        let monitor = self.verifier.attest(evidence, provider.deployment())?;
        let caller = Caller::new(provider.deployment().clone(), monitor.clone());
        let (call, pending) = caller.seal(NAME, &self.input)?;
        let function = provider.seal_functions().next().expect("the provider has our function")?;
        let deployment = provider.seal_deployment(&monitor)?;
        Ok(Sealed { deployment, function, call, pending, monitor })
    }
}

pub fn check_json(text: &str) -> serde_json::Result<()> {
    serde_json::from_str(text).map(|IgnoredAny| ())
}
