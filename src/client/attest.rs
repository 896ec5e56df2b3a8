//! Attestation: from a monitor's claims to a [`Monitor`] that secrets may be sealed to.

use std::sync::LazyLock;
use std::time::SystemTime;

use hushfire_images::{MONITOR, VERIFIER};
use hushfire_protocol::Digest;
use hushfire_protocol::trust::{self, Evidence, Monitor, Realm, SignedDeployment};
use hushfire_sev::{Expected, LaunchDigest, LaunchPlan, LaunchSpec, Report};

use crate::{Error, Root};

/// The name of the release that this client embeds: the only one whose digest it can compute.
pub(crate) static RELEASE: LazyLock<Digest> =
    LazyLock::new(|| trust::release_digest(VERIFIER, MONITOR));

/// Checks evidence. The host may supply the two sizes: a wrong one only makes the check fail.
pub struct Verifier {
    /// The VM's memory, in MiB.
    pub memory_mib: u32,
    /// How many vCPUs the VM has.
    pub vcpu_count: u8,
    /// Who has to have signed the report.
    pub root: Root,
}

impl Verifier {
    /// Checks that `evidence` comes from this release's monitor, and that `deployment` accepts it.
    pub fn attest(
        &self,
        evidence: &Evidence,
        deployment: &SignedDeployment,
    ) -> Result<Monitor, Error> {
        let report = Report::parse(&evidence.report)?;
        self.root.check_realm(&report)?;
        let policy = deployment.policy();
        policy.check_realm("root of trust", self.root.realm())?;
        if !policy.releases.contains(&RELEASE) {
            return Err(Error::Release);
        }

        let expected = Expected {
            tcb_floor: policy.tcb_floor.into(),
            ..Expected::new(self.launch_digest()?, evidence.keys.report_data())
        };
        self.root.verify(&report, &expected, SystemTime::now())?;
        policy.check_realm("monitor", evidence.keys.realm)?;
        Ok(Monitor::assume_attested(evidence)?)
    }

    fn launch_digest(&self) -> Result<LaunchDigest, Error> {
        let c_bit = hushfire_sev::c_bit(self.root.realm() == Realm::Simulated);
        let spec = LaunchSpec::new(VERIFIER, MONITOR, u64::from(self.memory_mib) << 20, c_bit);
        Ok(LaunchPlan::new(&LaunchSpec { vcpu_count: self.vcpu_count, ..spec })?.digest())
    }
}
