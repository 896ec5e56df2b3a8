//! `hushfire deploy`: gives functions to the attested monitors of nodes.

use std::num::NonZeroU16;
use std::path::{Path, PathBuf};

use clap::Args;
use hushfire_client::StoreAccess;
use hushfire_client::remote::{self, Destination, FunctionSpec, Manifest, ServiceSpec};
use hushfire_client::zygote::Choice;
use hushfire_vmm::input::{self, Input};

use crate::failure::Failure;
use crate::fleet::LoginArgs;
use crate::maintenance::{MaintenanceArgs, ReleaseArgs};
use crate::nodes::ManagedNodeArgs;
use crate::trust::{self, TrustArgs};
use crate::zygote::{ZygoteArgs, cached_progress};
use crate::{key, terminal};

/// Attest nodes, send them functions sealed, and print the deployment's hash for callers to pin
#[derive(Args)]
pub struct Deploy {
    /// A manifest (*.json), or one function: a source file, an executable, a folder or a zip
    file: PathBuf,
    /// The provider's key, from `hushfire key new`
    #[arg(long, value_name = "FILE", env = "HUSHFIRE_KEY")]
    key: PathBuf,
    /// What to call the deployment [default: as the manifest does, or after the file]
    #[arg(long)]
    name: Option<String>,
    /// Whether nodes may keep it across the restart of a VM. Needed on hardware
    #[arg(long, value_name = "BOOL")]
    persistent: Option<bool>,
    /// Let it be in one VM with other providers' deployments
    #[arg(long)]
    shared: bool,
    /// Do not withdraw earlier deployments of the same name
    #[arg(long)]
    keep_previous: bool,
    #[command(flatten)]
    nodes: ManagedNodeArgs,
    /// Deploy to a fleet, by this OCI repository and --broker, and to no node
    #[arg(long, value_name = "URL", help_heading = "To a fleet")]
    registry: Option<String>,
    #[command(flatten, next_help_heading = "To a fleet")]
    logins: LoginArgs,
    /// Let the function read stored files, or also write them
    #[arg(long, value_parser = ["read", "write"], help_heading = "Without a manifest")]
    store: Option<String>,
    /// Let the function connect to this. May be repeated
    #[arg(long = "endpoint", value_name = "HOST:PORT", help_heading = "Without a manifest")]
    endpoints: Vec<String>,
    /// Run the executable as a service that listens on this port, for `hushfire tunnel`
    #[arg(long, value_name = "PORT", help_heading = "Without a manifest")]
    service: Option<NonZeroU16>,
    /// The service's arguments
    #[arg(last = true, requires = "service")]
    arguments: Vec<String>,
    #[command(flatten, next_help_heading = "Without a manifest")]
    image: ZygoteArgs,
    #[command(flatten)]
    trust: TrustArgs,
    #[command(flatten)]
    releases: ReleaseArgs,
    #[command(flatten)]
    maintenance: MaintenanceArgs,
}

impl Deploy {
    pub fn execute(self) -> Result<(), Failure> {
        let ((manifest, base), key) = (self.manifest()?, key::read(&self.key)?);
        let mut manifest = manifest.amended(self.name.clone(), self.persistent);
        manifest.maintenance = self.maintenance.over(manifest.maintenance);
        manifest.shared |= self.shared;
        if self.registry.is_some() && !self.trust.simulate && self.trust.min_tcb.is_none() {
            return Err(Failure::usage("give --min-tcb: the broker holds each node to that"));
        }
        self.trust.required_floor()?;
        let trust = self.releases.trust(&self.trust)?;
        let destination = match &self.registry {
            Some(url) => {
                trust::use_builtin_resolvers();
                Destination::Fleet(&self.logins.registry(url)?)
            }
            None => Destination::Nodes(&self.nodes.nodes()?),
        };
        let (what, who) = ((&manifest, base), (&key, &trust));
        let deployed =
            remote::deploy(what, who, destination, self.keep_previous, cached_progress())?;
        for old in deployed.withdrawn {
            terminal::note(format_args!(
                "withdrew {}, the last {:?}",
                hex::encode(old),
                manifest.name
            ));
        }
        if self.trust.simulate {
            terminal::warn_of_simulation();
        }
        terminal::result(hex::encode(deployed.hash).as_bytes())
    }

    /// With the directory that its paths start from.
    fn manifest(&self) -> Result<(Manifest, &Path), Failure> {
        let (zygote, endpoints) = (self.image.choice(), self.endpoints.clone());
        let store = match self.store.as_deref() {
            Some("write") => StoreAccess::Write,
            Some(_) => StoreAccess::Read,
            None => StoreAccess::None,
        };
        let service =
            self.service.map(|port| ServiceSpec { port, arguments: self.arguments.clone() });
        if !self.file.extension().is_some_and(|it| it.eq_ignore_ascii_case("json")) {
            let (path, zygote) = (self.file.clone(), Some(zygote));
            let function =
                FunctionSpec { path, zygote, store, endpoints, service, ..Default::default() };
            return Ok((Manifest::of_function(function), "".as_ref()));
        }
        let reaches = self.store.is_some() || !endpoints.is_empty() || service.is_some();
        if zygote != Choice::default() || reaches {
            let why = "a manifest names its own images, store, endpoints and services";
            return Err(Failure::usage(why));
        }
        let file = Input::new("manifest", &self.file);
        let manifest = input::json(&file.read_small()?).map_err(|error| file.invalid(error))?;
        Ok((manifest, self.file.parent().unwrap_or(&self.file)))
    }
}
