//! `hushfire seal`: the first half of `run`, for those who carry the messages themselves.

use std::fs;
use std::path::PathBuf;

use clap::Args;
use hushfire_client::remote::MaintenanceSpec;
use hushfire_client::{Evidence, Reach, SignedDeployment, path_body};
use hushfire_host::durable;
use hushfire_vmm::input::Input;

use crate::failure::Failure;
use crate::job::{JobArgs, NAME};
use crate::maintenance::{MaintenanceArgs, ReleaseArgs};
use crate::{key, terminal};

const DEPLOYMENT_FILE: &str = "deployment.bin";

/// Check a monitor's evidence, and write the requests that call a function in it
#[derive(Args)]
pub struct Seal {
    /// The answer to GET /monitor/attestation
    #[arg(long, value_name = "FILE")]
    evidence: PathBuf,
    /// How many vCPUs the VM has
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    vcpus: u8,
    /// Where to write zygote.json, deployment.bin, function.bin and call.bin, which the host may see
    #[arg(long, value_name = "DIRECTORY")]
    requests: PathBuf,
    /// Where to write the secret that `hushfire open` needs
    #[arg(long, value_name = "FILE")]
    state: PathBuf,
    /// A provider's key. The deployment among the requests then stays, unless something has changed
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// What to call the deployment
    #[arg(long, default_value = NAME, requires = "key")]
    name: String,
    /// Let it be in one VM with other providers' deployments [default: without --key]
    #[arg(long)]
    shared: bool,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    releases: ReleaseArgs,
    #[command(flatten)]
    maintenance: MaintenanceArgs,
}

impl Seal {
    pub fn execute(self) -> Result<(), Failure> {
        let (mut job, event) = self.job.read(self.vcpus)?;
        (job.trust, job.name) = (self.releases.trust(&self.job.trust)?, self.name);
        job.maintenance = self.maintenance.over(job.maintenance);
        // Without a key each use is a new provider, and the second would find the VM taken.
        job.is_shared = self.shared || self.key.is_none();
        if let Some(path) = &self.key {
            job.key = key::read(path)?;
            let earlier = fs::read(self.requests.join(DEPLOYMENT_FILE)).unwrap_or_default();
            job.earlier = SignedDeployment::within(&earlier).ok();
        } else if job.maintenance != MaintenanceSpec::default() {
            return Err(Failure::usage("logs and snapshots outlast this command, so give --key"));
        }
        let evidence = Evidence::parse(&Input::new("evidence", &self.evidence).read_small()?)?;
        let zygote = self.job.image.zygote(&job.function)?;
        let sealed = job.seal(&evidence, zygote.digest, Reach::default())?;
        let (call, pending) = sealed.caller.seal(NAME, event.payload())?;

        let state = pending.store(evidence);
        let zygote = path_body(&zygote.path).map_err(Failure::usage)?;
        fs::create_dir_all(&self.requests).map_err(Failure::writing(&self.requests))?;
        durable::replace(&self.state, &state).map_err(Failure::writing(&self.state))?;
        for (name, body) in [
            ("zygote.json", zygote.as_bytes()),
            (DEPLOYMENT_FILE, &sealed.deployment),
            ("function.bin", &sealed.function),
            ("call.bin", &call),
        ] {
            let path = self.requests.join(name);
            fs::write(&path, body).map_err(Failure::writing(&path))?;
        }
        if self.job.trust.simulate {
            terminal::warn_of_simulation();
        }
        Ok(())
    }
}
