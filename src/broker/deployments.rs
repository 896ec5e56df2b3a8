//! Each provider's current deployments: one file for each name, sealed to the broker's key.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use hushfire_host::durable;
use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::broker::BrokerKey;
use hushfire_protocol::trust::{Held, SignedDeployment};

use crate::Refusal;

/// Where a broker keeps deployments, and whose.
#[derive(Default)]
pub struct Deployments {
    directory: PathBuf,
    providers: BTreeSet<[u8; 32]>,
    replacing: Mutex<()>,
}

impl Deployments {
    /// Those of the providers with these public keys, in a directory that exists.
    pub fn new(directory: PathBuf, providers: BTreeSet<[u8; 32]>) -> Self {
        Self { directory, providers, replacing: Mutex::default() }
    }

    /// Makes the deployment in `sealed` the current one of its name, unless that is newer.
    pub(crate) fn register(&self, key: &BrokerKey, sealed: &[u8]) -> Result<Held, Refusal> {
        let new = key.open_deployment(&mut sealed.to_vec())?;
        let _replacing = self.replacing();
        let issued = |held: &Held| held.signed.policy().issued_unix_nanos;
        match self.current(key, &new.signed) {
            Ok(old) if old.signed.hash() == new.signed.hash() => return Ok(new),
            // Anyone who has seen an earlier one could post it again.
            Ok(old) if issued(&old) >= issued(&new) => return Err(Refusal::Superseded),
            Ok(_) | Err(Refusal::UnknownDeployment(_)) => {}
            Err(other) => return Err(other),
        }
        durable::replace(&self.path(&new.signed)?, sealed)?;
        Ok(new)
    }

    /// The current deployment with the provider and the name of this one.
    pub(crate) fn current(&self, key: &BrokerKey, any: &SignedDeployment) -> Result<Held, Refusal> {
        match fs::read(self.path(any)?) {
            Ok(mut sealed) => Ok(key.open_deployment(&mut sealed)?),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Refusal::UnknownDeployment(any.policy().name.clone()))
            }
            Err(error) => Err(Refusal::Storage(error)),
        }
    }

    pub(crate) fn replacing(&self) -> MutexGuard<'_, ()> {
        lock(&self.replacing)
    }

    pub(crate) fn fleet_directory(&self, provider: &Digest) -> Result<PathBuf, Refusal> {
        Ok(self.directory_for(provider)?.join(format!("{}.fleet", hex::encode(provider))))
    }

    fn path(&self, deployment: &SignedDeployment) -> Result<PathBuf, Refusal> {
        let directory = self.directory_for(&deployment.policy().provider_key)?;
        Ok(directory.join(hex::encode(deployment.lineage())))
    }

    fn directory_for(&self, provider: &Digest) -> Result<&PathBuf, Refusal> {
        let is_served = self.providers.contains(provider);
        is_served.then_some(&self.directory).ok_or(Refusal::UnknownProvider(*provider))
    }
}
