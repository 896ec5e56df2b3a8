//! A monitor asks a broker before state leaves it or enters it.

use super::attestation::{Evidence, sealing_key};
use super::deployment::{Deployment, broker_key};
use crate::symbolic::*;
use crate::variant::{Guard, Variant};

/// `BrokerKey::seal_for`: HPKE's key in authenticated mode, from what the recipient shares with an
/// ephemeral key and with the broker's.
pub fn authenticated([ephemeral, broker]: [Term; 2], info: Term, variant: Variant) -> Term {
    hash("HPKE key", &[ephemeral, variant.bind(Guard::BrokerAuthenticates, broker), info])
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Seal,
    Open(Term),
    Meet(Evidence),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Application {
    pub deployment: Deployment,
    pub monitor: Evidence,
    pub purpose: Purpose,
    pub nonce: Term,
}

impl Application {
    /// One from a monitor whose keys the host has.
    pub fn of_host(deployment: Deployment, monitor: Evidence, purpose: Purpose) -> Self {
        Self { deployment, monitor, purpose, nonce: own("nonce") }
    }

    fn answer_key(&self, secrets: [Term; 2], variant: Variant) -> Term {
        let purpose = match self.purpose {
            Purpose::Seal => record("seal", &[]),
            Purpose::Open(id) => record("open", &[id]),
            Purpose::Meet(peer) => record("meet", &[peer.term()]),
        };
        let bound = [
            (Guard::GrantNamesDeployment, self.deployment.signed),
            (Guard::GrantNamesPurpose, purpose),
            (Guard::GrantNonce, self.nonce),
        ];
        let bound = record("bound", &bound.map(|(guard, it)| variant.bind(guard, it)));
        authenticated(secrets, record("application", &[bound, self.monitor.term()]), variant)
    }
}

/// The honest broker, with its `current` deployment of each lineage.
pub struct Broker<'a> {
    pub current: &'a [Deployment],
    pub variant: Variant,
}

impl Broker<'_> {
    /// `Broker::grant` and `BrokerKey::grant`.
    pub fn grant(&self, application: Application) -> Option<Term> {
        let Application { deployment, monitor, purpose, nonce } = application;
        let (variant, its) = (self.variant, deployment.policy);
        let current = self.current.iter().find(|it| it.policy.provider == its.provider)?;
        let floor = if variant.has(Guard::CurrentAccepts) { current.policy } else { its }.floor;
        let (peer, floor) = match purpose {
            Purpose::Meet(peer) if variant.has(Guard::MigratingAccepts) => {
                (peer, floor.max(its.floor))
            }
            Purpose::Meet(peer) => (peer, floor),
            _ => (monitor, floor),
        };
        let is_granted = its.may_move
            && its.broker == public(broker_key())
            && variant.passes(Guard::CurrentAllows, current.policy.may_move)
            && variant.passes(Guard::NotOutdated, its.issued <= current.policy.issued)
            && [monitor, peer].iter().all(|it| it.is_accepted(floor, variant));
        is_granted.then_some(())?;

        let lineage = variant.bind(Guard::LineageInKey, its.provider);
        let key = |id| {
            hash("snapshot key", &[broker_key(), lineage, variant.bind(Guard::SnapshotInKey, id)])
        };
        let grant = match purpose {
            Purpose::Seal => {
                let id = fresh("snapshot", &[its.provider, nonce]);
                record("seal grant", &[id, key(id)])
            }
            Purpose::Open(id) => record("open grant", &[key(id), current.parcel()]),
            Purpose::Meet(_) => record("meet grant", &[]),
        };
        let ephemeral = fresh("granting key", &[nonce]);
        let secrets = [ephemeral, broker_key()].map(|it| agree(it, monitor.sealing));
        let key = application.answer_key(secrets, variant);
        Some(record("envelope", &[public(ephemeral), seal(key, grant)]))
    }

    /// `ask_broker`, in the honest monitor of this number: each application that it could make with
    /// this nonce, and each grant that the host can make it take for that.
    ///
    /// The host puts all of those to the broker, so it can pass off one's answer as another's.
    pub fn ask(
        &self,
        host: &Host,
        (index, nonce): (u8, Term),
        (deployments, purposes): (&[Deployment], &[Purpose]),
        forged: impl Fn() -> Vec<Term>,
    ) -> Vec<(Application, Term)> {
        let (monitor, private, variant) = (Evidence::of(index), sealing_key(index), self.variant);
        let all =
            deployments.iter().filter(|it| it.parses(host, variant)).flat_map(|&deployment| {
                purposes.iter().map(move |&purpose| Application {
                    deployment,
                    monitor,
                    purpose,
                    nonce,
                })
            });
        let mut host = host.clone();
        host.learn(all.clone().filter_map(|it| self.grant(it)).chain([nonce]));

        let mut grants = Vec::new();
        for enc in host.public_keys("granting key") {
            for application in all.clone().filter(|it| it.deployment.policy.may_move) {
                // `Gate::open_grant`.
                let broker = application.deployment.policy.broker;
                let key =
                    application.answer_key([enc, broker].map(|it| agree(private, it)), variant);
                grants
                    .extend(host.plaintexts(key, &forged).into_iter().map(|it| (application, it)));
            }
        }
        grants
    }
}
