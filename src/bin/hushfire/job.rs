//! What `run` and `seal` share: one function, one input, and the monitor that may see them.

use std::path::PathBuf;

use clap::{Args, value_parser};
use hushfire_client::remote::{MaintenanceSpec, Trust};
use hushfire_client::{
    Caller, Claim, Error, Evidence, Function, Provider, ProviderKey, Reach, SignedDeployment,
    read_function, rng,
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
    /// A Python or JavaScript file with a handler(event), a Linux executable, or a folder or zip with one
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
    pub function: Function,
    sizes: (u32, u8),
    pub trust: Trust,
    /// New and never stored, unless the user has given one.
    pub key: ProviderKey,
    pub name: String,
    pub maintenance: MaintenanceSpec,
    pub is_shared: bool,
    /// The deployment to use again, if nothing has changed.
    pub earlier: Option<SignedDeployment>,
}

/// The messages that deploy a job, in the order to send them, and who may then call it.
pub struct Sealed {
    pub deployment: Vec<u8>,
    pub function: Vec<u8>,
    pub caller: Caller,
}

impl JobArgs {
    pub fn function(&self) -> Result<Function, Failure> {
        read_function(NAME, &self.file).map_err(Failure::usage)
    }

    pub fn read(&self, vcpu_count: u8) -> Result<(Job, Event), Failure> {
        let function = self.function()?;
        let (event, trust) = (self.event.read()?, self.trust.trust()?);
        self.trust.required_floor()?;
        let key = ProviderKey::generate(trust.root.realm(), &mut rng());
        let (sizes, (maintenance, is_shared, earlier)) =
            ((self.memory, vcpu_count), Default::default());
        Ok((
            Job { function, sizes, trust, key, name: NAME.into(), maintenance, is_shared, earlier },
            event,
        ))
    }
}

impl Job {
    /// Checks `evidence`, and only then seals the job, as its provider.
    pub fn seal(self, evidence: &Evidence, zygote: Digest, reach: Reach) -> Result<Sealed, Error> {
        let Self { function, sizes: (memory_mib, vcpu_count), trust, key, .. } = self;
        let allow_maintenance = self.maintenance.amendment(&trust.demands)?;
        let provider = Provider::with_key(&key, &self.name, vec![(function, zygote)], |policy| {
            (policy.tcb_floor, policy.functions[0].reach) = (trust.demands.tcb_floor, reach);
            policy.shared = self.is_shared;
            allow_maintenance(policy);
        });
        let provider = provider.map_err(|why| Error::Input(why.to_string()))?;
        let earlier = self.earlier.as_ref().map(SignedDeployment::revision);
        let provider = provider.following(&key, earlier.as_slice())?;
        let claim = Claim { memory_mib, vcpu_count, evidence: evidence.clone() };
        let monitor = trust.root.attest(&claim, provider.deployment(), &trust.demands)?;
        self.maintenance.register(&provider)?;
        let function = provider.seal_functions().next().expect("the provider has our function")?;
        let deployment = provider.seal_deployment(&monitor)?;
        Ok(Sealed {
            deployment,
            function,
            caller: Caller::new(provider.deployment().clone(), monitor),
        })
    }
}
