//! The options that make a node part of a fleet, and those that name a registry.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use hushfire_client::registry::{Logins, Registry};
use hushfire_client::remote::Broker;
use hushfire_node::Sources;
use hushfire_vmm::input::{self, Input};

use crate::failure::Failure;
use crate::trust::hex_bytes;
use crate::{event, key};

#[derive(Args)]
pub struct LoginArgs {
    /// The passwords for registries, as `docker login` or `skopeo login` writes them
    #[arg(long, value_name = "FILE", env = "REGISTRY_AUTH_FILE")]
    registry_auth: Option<PathBuf>,
}

#[derive(Args)]
#[command(next_help_heading = "In a fleet")]
pub struct FleetArgs {
    /// Run what this provider has deployed at this broker. May be repeated
    #[arg(long, value_name = "PROVIDER=URL", env = "HUSHFIRE_FOLLOW", value_delimiter = ',')]
    #[arg(requires_all = ["registry", "operator_key"], hide_env_values = true)]
    follow: Vec<String>,
    /// The OCI repository to pull from. If it is repeated, each is tried in turn
    #[arg(long, value_name = "URL", env = "HUSHFIRE_REGISTRY", value_delimiter = ',')]
    #[arg(requires = "follow")]
    registry: Vec<String>,
    /// The key, from `hushfire key new`, by which brokers know this fleet's nodes
    #[arg(long, value_name = "FILE", env = "HUSHFIRE_OPERATOR_KEY", requires = "follow")]
    operator_key: Option<PathBuf>,
    /// How often to ask each broker what has changed
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = event::timeout)]
    poll: Duration,
    #[command(flatten)]
    logins: LoginArgs,
}

impl LoginArgs {
    pub fn registry(&self, url: &str) -> Result<Registry, Failure> {
        let Some(path) = &self.registry_auth else {
            return Ok(Registry::new(url, &Logins::default())?);
        };
        let file = Input::new("registries' passwords", path);
        let logins = input::json(&file.read_small()?).map_err(|error| file.invalid(error))?;
        Ok(Registry::new(url, &logins)?)
    }
}

impl FleetArgs {
    pub fn sources(&self) -> Result<Option<Sources>, Failure> {
        let Some(operator) = &self.operator_key else { return Ok(None) };
        let mut brokers = BTreeMap::new();
        for entry in &self.follow {
            let wrong = |why| Failure::Usage(format!("--follow takes PROVIDER=URL, and {why}"));
            let (provider, url) = entry.split_once('=').ok_or(wrong("has no `=`".into()))?;
            let provider =
                hex_bytes(provider).map_err(|why| wrong(format!("of a provider, {why}")))?;
            if brokers.insert(provider, Broker::new(url.trim())?).is_some() {
                return Err(wrong("each provider only once".into()));
            }
        }
        let registries = self.registry.iter().map(|url| self.logins.registry(url.trim()));
        let (registries, operator) = (registries.collect::<Result<_, _>>()?, key::read(operator)?);
        Ok(Some(Sources { brokers, registries, operator, poll: self.poll }))
    }
}
