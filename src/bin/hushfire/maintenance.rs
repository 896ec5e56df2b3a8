//! The options that allow maintenance, and those that name other releases.

use std::path::Path;

use clap::Args;
use hushfire_client::Release;
use hushfire_client::remote::{MaintenanceSpec, Trust};
use hushfire_vmm::input::Input;

use crate::failure::Failure;
use crate::trust::{self, TrustArgs};

/// Far more than a monitor or a verifier has.
const MAX_IMAGE_SIZE: u64 = 64 << 20;

#[derive(Args)]
#[command(next_help_heading = "Maintenance")]
pub struct MaintenanceArgs {
    /// What the host may do, of reclaim, log, snapshot and migration [default: reclaim]
    #[arg(long, value_name = "PROCEDURES", value_delimiter = ',', num_args = 1)]
    allow: Option<Vec<String>>,
    /// The broker that fleets, snapshots and migrations need. It is given the deployment
    #[arg(long, value_name = "URL", requires = "broker_key")]
    broker: Option<String>,
    /// Its public key, from `hushfire broker key`
    #[arg(long, value_name = "KEY", requires = "broker")]
    broker_key: Option<String>,
}

#[derive(Args)]
pub struct ReleaseArgs {
    /// Accept another release too, by the files that its `hushfire image` writes. May be repeated
    #[arg(long = "release", value_name = "MONITOR[,VERIFIER]", help_heading = "Trust")]
    releases: Vec<String>,
}

impl MaintenanceArgs {
    /// With these options in place of what `spec` says.
    pub fn over(&self, spec: MaintenanceSpec) -> MaintenanceSpec {
        if self.broker.is_some() {
            trust::use_builtin_resolvers();
        }
        let named =
            |allow: &Vec<String>| allow.iter().filter(|it| !it.is_empty()).cloned().collect();
        MaintenanceSpec {
            allow: self.allow.as_ref().map(named).or(spec.allow),
            broker: self.broker.clone().or(spec.broker),
            broker_key: self.broker_key.clone().or(spec.broker_key),
        }
    }
}

impl ReleaseArgs {
    pub fn trust(&self, options: &TrustArgs) -> Result<Trust, Failure> {
        let mut trust = options.trust()?;
        for files in &self.releases {
            let (monitor, verifier) =
                files.split_once(',').map_or((&**files, None), |it| (it.0, Some(it.1)));
            let monitor = Input::new("monitor", Path::new(monitor));
            let verifier =
                verifier.map(|path| Input::new("verifier", Path::new(path)).read(MAX_IMAGE_SIZE));
            let release = Release::new(monitor.read(MAX_IMAGE_SIZE)?, verifier.transpose()?);
            trust.demands.other_releases.push(release.map_err(|why| monitor.invalid(why))?);
        }
        Ok(trust)
    }
}
