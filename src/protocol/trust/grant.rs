//! A monitor asks a deployment's broker before state leaves it or enters it.
//!
//! The monitor has no code to check a report, and no way to learn what its provider accepts today.
//! The broker has both. Its answer is sealed to the monitor that asks, in HPKE's authenticated mode,
//! and is bound to every byte of the application.

use alloc::boxed::Box;
use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::broker::BrokerKey;
use super::keys::{Secret, random};
use super::wire::{self, Format};
use super::{
    BrokerId, Claim, Evidence, Gate, Held, MAX_DEPLOYMENT_SIZE, Parcel, Result, SignedDeployment,
    TrustError,
};
use crate::Digest;
use crate::maintenance::{MIGRATION, SNAPSHOT};

/// Where a provider posts a deployment with its sealed key.
pub const DEPLOYMENTS_PATH: &str = "/v1/deployments";
/// Where a host posts an [`Application`].
pub const GRANTS_PATH: &str = "/v1/grants";

/// What a monitor wants of a broker.
#[derive(Serialize, Deserialize)]
pub enum Purpose {
    /// The identifier and the key of a new snapshot.
    Seal,
    /// The key of the snapshot with this identifier, and the current deployment.
    Open(Digest),
    /// Its word that this monitor may be the other end of a migration.
    Meet(Box<Claim>),
}

impl Purpose {
    /// The procedure that has it.
    pub fn procedure(&self) -> &'static str {
        match self {
            Self::Seal | Self::Open(_) => SNAPSHOT,
            Self::Meet(_) => MIGRATION,
        }
    }
}

/// What a monitor sends. Anyone can write one, but only that monitor can open the answer.
#[derive(Serialize, Deserialize)]
pub struct Application {
    /// The signed deployment whose state is to move.
    pub deployment: Vec<u8>,
    /// Who asks.
    pub monitor: Claim,
    /// For what.
    pub purpose: Purpose,
    nonce: [u8; 32],
}

impl Format for Application {
    const LABEL: &'static str = "application to a broker";
}

/// A broker's answer.
#[derive(Serialize, Deserialize)]
pub enum Grant {
    /// A new snapshot's identifier and key.
    Seal(Digest, Secret),
    /// A snapshot's key, and the current deployment.
    Open(Secret, Parcel),
    /// The other monitor has passed.
    Meet,
}

impl Format for Grant {
    const LABEL: &'static str = "broker's grant";
}

impl Application {
    /// The most bytes that one can have.
    pub const MAX_SIZE: usize = MAX_DEPLOYMENT_SIZE + 2 * Evidence::MAX_SIZE + 256;

    /// One about `deployment`, from the `monitor` that makes it.
    pub fn new(
        deployment: &SignedDeployment,
        monitor: Claim,
        purpose: Purpose,
        rng: &mut impl CryptoRng,
    ) -> Self {
        Self { deployment: deployment.as_bytes().into(), monitor, purpose, nonce: random(rng) }
    }

    /// Reads one, and believes none of it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::within(Self::MAX_SIZE, Self::LABEL, bytes.len())?;
        wire::decode(bytes)
    }

    /// The bytes that [`Application::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

// An application is an HPKE `info`, and the `hpke` crate may panic at a longer one.
const _: () = assert!(Application::MAX_SIZE + 5 < 1 << 16);

impl BrokerKey {
    /// The other end of [`SignedDeployment::seal_for_broker`].
    pub fn open_deployment(&self, message: &mut [u8]) -> Result<Held> {
        let id = self.id();
        if SignedDeployment::within(message)?.policy().upkeep.broker != Some(id) {
            return Err(TrustError::WrongKey("broker"));
        }
        Held::open(message, &self.pair().0, id.realm)
    }

    /// Grants it. The caller has checked each monitor in it against the `current` deployment.
    pub fn grant(
        &self,
        application: &Application,
        current: &Held,
        rng: &mut impl CryptoRng,
    ) -> Result<Vec<u8>> {
        let key = |id: Digest| self.derive("snapshot's key", &(current.signed.lineage(), id));
        let fresh = random(rng);
        let grant = wire::encode_secret(&match application.purpose {
            Purpose::Seal => Grant::Seal(fresh, key(fresh)),
            Purpose::Open(id) => Grant::Open(key(id), current.parcel()),
            Purpose::Meet(_) => Grant::Meet,
        });
        let recipient = &application.monitor.evidence.keys.sealing;
        self.seal_for(recipient, &application.to_bytes(), &grant, rng)
    }
}

impl<State> Gate<State> {
    /// This monitor, in a VM of these sizes.
    pub fn claim(&self, memory_mib: u32, vcpu_count: u8) -> Claim {
        Claim { memory_mib, vcpu_count, evidence: self.evidence.clone() }
    }

    /// The other end of [`BrokerKey::grant`], if `broker` made the answer.
    pub fn open_grant(
        &self,
        application: &Application,
        broker: BrokerId,
        answer: Vec<u8>,
    ) -> Result<Grant> {
        wire::decode(&broker.open(answer, &self.keys.sealing, &application.to_bytes())?)
    }

    /// The deployment in a parcel, not yet held.
    pub fn unpack(&self, parcel: Parcel) -> Result<Held> {
        parcel.unpack(self.realm())
    }
}
