//! A key server. It releases a secret only to a fresh report with an allowed launch digest, sealed
//! to a key that the report binds. [`hushfire_protocol::trust::broker`] has the messages.

mod challenges;
mod http;

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime};

use hushfire_client::{Root, rng};
use hushfire_protocol::trust::broker::{BrokerKey, Challenge, SecretRequest};
use hushfire_protocol::trust::{Realm, TrustError};
use hushfire_sev::{Expected, LaunchDigest, Report, Tcb};
use zeroize::Zeroizing;

pub use self::challenges::ChallengeError;
use self::challenges::Challenges;
pub use self::http::serve;

/// A secret, and who may have it.
pub struct Secret {
    /// What the guest gets.
    pub bytes: Zeroizing<Vec<u8>>,
    /// The launch digests of those guests.
    pub measurements: Vec<LaunchDigest>,
    /// What their host must have bound into them.
    pub host_data: Option<[u8; 32]>,
}

/// All that a broker is told.
pub struct Settings {
    /// The key whose public half its guests pin.
    pub key: BrokerKey,
    /// Whose reports it believes.
    pub root: Root,
    /// The oldest firmware that it accepts.
    pub tcb_floor: Tcb,
    /// How long a guest has to answer a challenge.
    pub challenge_lifetime: Duration,
    /// Its secrets, by name.
    pub secrets: BTreeMap<String, Secret>,
}

/// The key is not of the root's realm. Anyone could get a real key's secrets by a simulated report.
#[derive(Debug, thiserror::Error)]
#[error("the broker's key is {key}, but the reports that it is to accept are {reports}")]
pub struct MixedRealms {
    key: Realm,
    reports: Realm,
}

/// Why a guest gets nothing. It is told, so the text holds nothing private.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Refusal {
    #[error(transparent)]
    Malformed(#[from] TrustError),
    #[error("the guest has pinned another broker's key")]
    OtherBroker,
    #[error(transparent)]
    Challenge(#[from] ChallengeError),
    #[error("there is no secret {0:?}")]
    UnknownSecret(String),
    #[error("the launch digest {} may not have the secret {:?}", hex::encode(.0), .1)]
    Measurement(LaunchDigest, String),
    #[error(transparent)]
    Report(#[from] hushfire_client::Error),
}

/// A secret on its way to a guest.
pub struct Release {
    /// The answer.
    pub sealed: Vec<u8>,
    /// What was released, and to whom.
    pub summary: String,
}

/// A key server's logic.
pub struct Broker {
    settings: Settings,
    challenges: Challenges,
}

impl Broker {
    /// A broker that honours no challenge from before now.
    pub fn new(settings: Settings) -> Result<Self, MixedRealms> {
        let (key, reports) = (settings.key.id().realm, settings.root.realm());
        if key != reports {
            return Err(MixedRealms { key, reports });
        }
        Ok(Self { challenges: Challenges::new(settings.challenge_lifetime), settings })
    }

    /// A new challenge.
    pub fn challenge(&self) -> Challenge {
        self.challenges.issue(Instant::now())
    }

    /// Answers a [`SecretRequest`].
    pub fn release(&self, request: &[u8]) -> Result<Release, Refusal> {
        let Settings { key, root, tcb_floor, secrets, .. } = &self.settings;
        let SecretRequest { claim, report } = SecretRequest::parse(request)?;
        let report = Report::parse(&report).map_err(hushfire_client::Error::from)?;
        if claim.broker != key.id() {
            return Err(Refusal::OtherBroker);
        }
        self.challenges.check(&claim.challenge, Instant::now())?;
        let Some(secret) = secrets.get(&claim.name) else {
            return Err(Refusal::UnknownSecret(claim.name));
        };
        let Some(&digest) = secret.measurements.iter().find(|it| *it == report.digest()) else {
            return Err(Refusal::Measurement(*report.digest(), claim.name));
        };

        let expected = Expected {
            host_data: secret.host_data,
            tcb_floor: *tcb_floor,
            ..Expected::new(digest, claim.report_data())
        };
        let endorsement = root.verify(&report, &expected, SystemTime::now())?;
        self.challenges.spend(&claim.challenge, Instant::now)?;

        let signer = endorsement.map_or("the simulator".into(), |it| it.key().to_string());
        Ok(Release {
            sealed: key.release(&claim, &secret.bytes, &mut rng())?,
            summary: format!("{:?} to {}, signed by {signer}", claim.name, hex::encode(digest)),
        })
    }
}
