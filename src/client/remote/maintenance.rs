//! What a provider writes to allow maintenance, and how its broker learns of a deployment.

use std::collections::BTreeSet;

use hushfire_protocol::maintenance::PROCEDURES;
use hushfire_protocol::trust::grant::DEPLOYMENTS_PATH;
use hushfire_protocol::trust::{BrokerId, Deployment};
use serde::Deserialize;

use super::Broker;
use crate::{Demands, Error, Provider};

/// The `maintenance` of a manifest.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "an object")]
pub struct MaintenanceSpec {
    /// The procedures that may touch the deployment, in place of the default.
    pub allow: Option<BTreeSet<String>>,
    /// The URL of the provider's broker.
    pub broker: Option<String>,
    /// Its public key.
    pub broker_key: Option<String>,
}

impl MaintenanceSpec {
    /// What puts it into a policy, along with the other releases that the provider accepts.
    pub fn amendment(&self, demands: &Demands) -> Result<impl FnOnce(&mut Deployment), Error> {
        if let Some(name) =
            self.allow.iter().flatten().find(|it| !PROCEDURES.contains(&it.as_str()))
        {
            return Err(Error::input(format!("{name:?} is none of the procedures {PROCEDURES:?}")));
        } else if self.broker.is_some() != self.broker_key.is_some() {
            return Err(Error::input("a broker needs both its URL and its public key"));
        }
        let broker = self.broker_key.as_deref().map(str::parse::<BrokerId>).transpose();
        let broker = broker.map_err(Error::input)?;
        Ok(move |policy: &mut Deployment| {
            policy.upkeep.broker = broker;
            self.allow.iter().for_each(|allow| policy.upkeep.procedures.clone_from(allow));
            policy.releases.extend(demands.other_releases.iter().map(|release| release.digest));
        })
    }

    /// Makes `provider`'s deployment the current one at the broker, if there is any.
    pub fn register(&self, provider: &Provider) -> Result<(), Error> {
        if let (Some(url), Some(sealed)) = (&self.broker, provider.seal_for_broker()?) {
            let answer = Broker::new(url)?.post(DEPLOYMENTS_PATH, &sealed)?;
            provider.check_confirmation(&sealed, &answer)?;
        }
        Ok(())
    }
}
