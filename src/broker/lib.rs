//! A key server. It releases a secret only to a fresh report with an allowed launch digest, sealed
//! to a key that the report binds. [`hushfire_protocol::trust::broker`] has the messages.
//!
//! It also keeps providers' `deployments`, and by those [grants](hushfire_protocol::trust::grant)
//! monitors their snapshots and migrations. By their `lineups` it gives keys to the nodes of
//! [fleets](hushfire_protocol::trust::fleet).

mod challenges;
mod deployments;
mod http;
mod lineups;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::{Duration, Instant, SystemTime};

use hushfire_client::remote::Trust;
use hushfire_client::rng;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::broker::{BrokerKey, Challenge, SecretRequest};
use hushfire_protocol::trust::fleet::{Amendment, KeyRequest};
use hushfire_protocol::trust::grant::{Application, Purpose};
use hushfire_protocol::trust::{Realm, SignedDeployment, TrustError};
use hushfire_sev::{Expected, LaunchDigest, Report};
use zeroize::Zeroizing;

pub use self::challenges::ChallengeError;
use self::challenges::Challenges;
pub use self::deployments::Deployments;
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
    /// Whose reports it believes, and on what firmware.
    pub trust: Trust,
    /// How long a guest has to answer a challenge.
    pub challenge_lifetime: Duration,
    /// Its secrets, by name.
    pub secrets: BTreeMap<String, Secret>,
    /// The deployments that name it.
    pub deployments: Deployments,
    /// The public keys of those whose nodes may have the deployments in lineups.
    pub operators: BTreeSet<Digest>,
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
    #[error("the sender has pinned another broker's key")]
    OtherBroker,
    #[error(transparent)]
    Challenge(#[from] ChallengeError),
    #[error("there is no secret {0:?}")]
    UnknownSecret(String),
    #[error("the launch digest {} may not have the secret {:?}", hex::encode(.0), .1)]
    Measurement(LaunchDigest, String),
    #[error("the broker does not serve the provider {}", hex::encode(.0))]
    UnknownProvider([u8; 32]),
    #[error("the broker has no deployment {0:?} of this provider")]
    UnknownDeployment(String),
    #[error("the broker has a newer deployment of this name")]
    Superseded,
    #[error("the broker has only an earlier deployment of this name")]
    Outdated,
    #[error("the broker cannot use its directory of deployments: {0}")]
    Storage(#[from] io::Error),
    #[error("the broker does not serve the operator {}", hex::encode(.0))]
    UnknownOperator(Digest),
    #[error("the provider's lineup has changed meanwhile")]
    Overtaken,
    #[error("the lineup has a new deployment, but not its key")]
    Keyless,
    #[error("the deployment is not in its provider's lineup")]
    Unlisted,
    #[error("the {0} deployment does not accept this monitor: {1}")]
    Monitor(&'static str, Box<hushfire_client::Error>),
    #[error(transparent)]
    Report(#[from] hushfire_client::Error),
}

/// What the broker does for a request.
pub struct Release {
    /// The answer.
    pub sealed: Vec<u8>,
    /// What was done, and for whom.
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
        let (key, reports) = (settings.key.id().realm, settings.trust.root.realm());
        if key != reports {
            return Err(MixedRealms { key, reports });
        }
        Ok(Self { challenges: Challenges::new(settings.challenge_lifetime), settings })
    }

    /// A new challenge.
    pub fn challenge(&self) -> Challenge {
        self.challenges.issue(Instant::now())
    }

    /// Takes a deployment from its provider.
    pub fn register(&self, sealed: &[u8]) -> Result<Release, Refusal> {
        let held = self.settings.deployments.register(&self.settings.key, sealed)?;
        let signed = &held.signed;
        let [hash, file] = [*signed.hash(), signed.lineage()].map(hex::encode);
        let summary = format!("took {:?} as {hash}, in the file {file}", signed.policy().name);
        Ok(Release { sealed: held.confirmation(sealed).into(), summary })
    }

    /// A provider's signed lineup, or nothing if it has none yet.
    pub fn lineup(&self, provider: &Digest) -> Result<Vec<u8>, Refusal> {
        Ok(self.settings.deployments.lineup(provider)?.unwrap_or_default())
    }

    /// Takes an [`Amendment`].
    pub fn amend(&self, amendment: &[u8]) -> Result<Release, Refusal> {
        let Settings { key, deployments, .. } = &self.settings;
        let amendment = Amendment::parse(amendment)?;
        let sealed = amendment.confirm(key, &mut rng())?;
        let lineup = deployments.amend(key, &amendment)?;
        let (provider, count) = (hex::encode(lineup.provider), lineup.entries.len());
        let summary = format!("took a lineup of {count} from the provider {provider}");
        Ok(Release { sealed, summary })
    }

    /// Answers a [`KeyRequest`].
    pub fn provision(&self, request: &[u8]) -> Result<Release, Refusal> {
        let Settings { key, trust, deployments, operators, .. } = &self.settings;
        let KeyRequest { operator, provider, deployment, monitor } = KeyRequest::parse(request)?;
        if !operators.contains(&operator) {
            return Err(Refusal::UnknownOperator(operator));
        }
        let held = deployments.listed(key, &provider, &deployment)?;
        let attested = trust.root.attest(&monitor, &held.signed, &trust.demands);
        let attested = attested.map_err(|why| Refusal::Monitor("listed", why.into()))?;
        let [deployment, report, operator] =
            [deployment, monitor.evidence.report_hash(), operator].map(hex::encode);
        Ok(Release {
            sealed: held.seal_for(&attested, &mut rng())?,
            summary: format!("gave {deployment} to monitor {report} of the operator {operator}"),
        })
    }

    /// Answers an [`Application`].
    pub fn grant(&self, application: &[u8]) -> Result<Release, Refusal> {
        let Settings { key, trust: Trust { root, demands }, deployments, .. } = &self.settings;
        let application = Application::parse(application)?;
        let (its, purpose) =
            (SignedDeployment::parse(&application.deployment)?, &application.purpose);
        if its.policy().broker_for(purpose.procedure())? != key.id() {
            return Err(Refusal::OtherBroker);
        }
        let current = deployments.current(key, &its)?;
        current.signed.policy().broker_for(purpose.procedure())?;
        // Or its state would move under the terms of an earlier one, which may be laxer.
        if its.policy().issued_unix_nanos > current.signed.policy().issued_unix_nanos {
            return Err(Refusal::Outdated);
        }

        let (mut monitors, mut policies) =
            (vec![&application.monitor], vec![("current", &current.signed)]);
        if let Purpose::Meet(peer) = purpose {
            monitors.push(peer);
            // Callers in sessions have pinned this one.
            policies.extend((its.hash() != current.signed.hash()).then_some(("migrating", &its)));
        }
        for (which, policy) in policies {
            let attest = |monitor: &&_| root.attest(monitor, policy, demands).map(drop);
            monitors
                .iter()
                .try_for_each(attest)
                .map_err(|why| Refusal::Monitor(which, why.into()))?;
        }
        let (name, report) = (&its.policy().name, application.monitor.evidence.report_hash());
        let what = match purpose {
            Purpose::Seal => "a new snapshot".into(),
            Purpose::Open(id) => format!("snapshot {}", hex::encode(id)),
            Purpose::Meet(peer) => {
                format!("a migration with {}", hex::encode(peer.evidence.report_hash()))
            }
        };
        Ok(Release {
            sealed: key.grant(&application, &current, &mut rng())?,
            summary: format!("granted monitor {} {what}, of {name:?}", hex::encode(report)),
        })
    }

    /// Answers a [`SecretRequest`].
    pub fn release(&self, request: &[u8]) -> Result<Release, Refusal> {
        let Settings { key, trust: Trust { root, demands }, secrets, .. } = &self.settings;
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
            tcb_floor: demands.tcb_floor.into(),
            ..Expected::new(digest, claim.report_data())
        };
        let endorsement = root.verify(&report, &expected, SystemTime::now())?;
        self.challenges.spend(&claim.challenge, Instant::now)?;

        let signer = endorsement.map_or("the simulator".into(), |it| it.key().to_string());
        Ok(Release {
            sealed: key.release(&claim, &secret.bytes, &mut rng())?,
            summary: format!(
                "released {:?} to {}, signed by {signer}",
                claim.name,
                hex::encode(digest)
            ),
        })
    }
}
