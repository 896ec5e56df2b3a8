//! Attestation: from a monitor's claims to a [`Monitor`] that secrets may be sealed to.

use std::sync::LazyLock;
use std::time::SystemTime;

use hushfire_images::{MONITOR, VERIFIER};
use hushfire_protocol::Digest;
use hushfire_protocol::trust::{self, Claim, Evidence, Monitor, Realm, SignedDeployment, TcbFloor};
use hushfire_sev::{Expected, LaunchDigest, LaunchPlan, LaunchSpec, Report};

use crate::{Error, Root};

/// The name of the release that this client embeds.
pub(crate) static RELEASE: LazyLock<Digest> =
    LazyLock::new(|| trust::release_digest(VERIFIER, MONITOR));

/// The images of another release.
#[derive(Clone, Debug)]
pub struct Release {
    /// What deployments call it.
    pub digest: Digest,
    verifier: Vec<u8>,
    monitor: Vec<u8>,
}

impl Release {
    /// Without a boot verifier of its own, it has this release's.
    pub fn new(monitor: Vec<u8>, verifier: Option<Vec<u8>>) -> Result<Self, Error> {
        let verifier = verifier.unwrap_or_else(|| VERIFIER.into());
        let spec = LaunchSpec::new(&verifier, &monitor, 1 << 30, hushfire_sev::c_bit(true));
        if !LaunchPlan::new(&spec)?.is_monitor() {
            return Err(Error::input("the kernel is not a monitor's bzImage"));
        }
        Ok(Self { digest: trust::release_digest(&verifier, &monitor), verifier, monitor })
    }
}

/// Checks the evidence of a VM whose sizes are known.
pub struct Verifier {
    /// The VM's memory, in MiB.
    pub memory_mib: u32,
    /// How many vCPUs the VM has.
    pub vcpu_count: u8,
    /// Who has to have signed the report.
    pub root: Root,
}

impl Verifier {
    /// As [`Root::attest`].
    pub fn attest(
        &self,
        evidence: &Evidence,
        deployment: &SignedDeployment,
    ) -> Result<Monitor, Error> {
        let Self { memory_mib, vcpu_count, ref root } = *self;
        let claim = Claim { memory_mib, vcpu_count, evidence: evidence.clone() };
        root.attest(&claim, deployment, &Demands::default())
    }
}

/// What a client asks of a monitor beside what the deployment does.
#[derive(Clone, Debug, Default)]
pub struct Demands {
    /// The oldest firmware that it accepts.
    pub tcb_floor: TcbFloor,
    /// The launch digests of other releases' monitors that it accepts.
    pub other_digests: Vec<LaunchDigest>,
    /// Other releases that it accepts, if the deployment lists them.
    pub other_releases: Vec<Release>,
}

impl Root {
    /// Checks that `claim` comes from the monitor of a release that `deployment` accepts.
    pub fn attest(
        &self,
        claim: &Claim,
        deployment: &SignedDeployment,
        demands: &Demands,
    ) -> Result<Monitor, Error> {
        let (evidence, policy) = (&claim.evidence, deployment.policy());
        let report = Report::parse(&evidence.report)?;
        self.check_realm(&report)?;
        policy.check_realm("root of trust", self.realm())?;
        let digest = match demands.other_digests.iter().find(|it| *it == report.digest()) {
            Some(digest) => *digest,
            None => {
                let others = demands
                    .other_releases
                    .iter()
                    .map(|it| (&it.digest, &*it.verifier, &*it.monitor));
                let known = [(&*RELEASE, VERIFIER, MONITOR)].into_iter().chain(others);
                let listed = known.filter(|(release, ..)| policy.releases.contains(release));
                let digests = listed
                    .map(|(_, verifier, monitor)| self.launch_digest(claim, verifier, monitor));
                let digests = digests.collect::<Result<Vec<_>, _>>()?;
                let nearest = digests.iter().find(|it| *it == report.digest()).or(digests.first());
                *nearest.ok_or(Error::Release)?
            }
        };
        let expected = Expected {
            tcb_floor: policy.tcb_floor.stricter(demands.tcb_floor).into(),
            ..Expected::new(digest, evidence.keys.report_data())
        };
        self.verify(&report, &expected, SystemTime::now())?;
        policy.check_realm("monitor", evidence.keys.realm)?;
        Ok(Monitor::assume_attested(evidence)?)
    }

    fn launch_digest(
        &self,
        claim: &Claim,
        verifier: &[u8],
        monitor: &[u8],
    ) -> Result<LaunchDigest, Error> {
        let c_bit = hushfire_sev::c_bit(self.realm() == Realm::Simulated);
        let spec = LaunchSpec::new(verifier, monitor, u64::from(claim.memory_mib) << 20, c_bit);
        Ok(LaunchPlan::new(&LaunchSpec { vcpu_count: claim.vcpu_count, ..spec })?.digest())
    }
}
