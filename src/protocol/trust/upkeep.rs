//! What a provider lets the host's maintenance do to a deployment.

use alloc::collections::BTreeSet;
use alloc::string::String;

use serde::{Deserialize, Serialize};

use super::{BrokerId, Deployment, Result, TrustError};
use crate::maintenance::{MIGRATION, RECLAIM, SNAPSHOT};

/// The part of a policy that is about [maintenance](crate::maintenance).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upkeep {
    /// The procedures that may touch the deployment.
    pub procedures: BTreeSet<String>,
    /// Who has the keys of its snapshots, and checks the other end of a migration.
    pub broker: Option<BrokerId>,
    /// What its logs are sealed to.
    pub log_key: [u8; 32],
}

impl Upkeep {
    /// Allows only the procedure by which nothing leaves the monitor.
    pub fn new(log_key: [u8; 32]) -> Self {
        Self { procedures: [RECLAIM.into()].into(), broker: None, log_key }
    }
}

impl Deployment {
    /// Whether `procedure` may touch it.
    pub fn allows(&self, procedure: &str) -> bool {
        self.upkeep.procedures.contains(procedure)
    }

    /// The broker that `procedure` has to ask, if it is allowed.
    pub fn broker_for(&self, procedure: &'static str) -> Result<BrokerId> {
        let broker = self.upkeep.broker.filter(|_| self.allows(procedure));
        broker.ok_or(TrustError::NotAllowed(procedure))
    }

    pub(super) fn check_upkeep(&self) -> Result<()> {
        if self.allows(MIGRATION) && self.functions.iter().any(|it| it.reach.service.is_some()) {
            return Err(TrustError::Inconsistent("migration, and a service, whose volume stays"));
        }
        // Both take all of a VM, and what they bring in would be no tenant's.
        if self.shared && (self.allows(SNAPSHOT) || self.allows(MIGRATION)) {
            return Err(TrustError::Inconsistent("snapshots or migration, and is `shared`"));
        }
        match self.upkeep.broker {
            Some(broker) => self.check_realm("broker", broker.realm),
            None if self.allows(SNAPSHOT) || self.allows(MIGRATION) => {
                Err(TrustError::Inconsistent("snapshots or migration, but no broker"))
            }
            None => Ok(()),
        }
    }
}
