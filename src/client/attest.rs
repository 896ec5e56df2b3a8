//! Attestation: from a monitor's claims to a [`Monitor`] that secrets may be sealed to.

use std::sync::LazyLock;

use hushfire_images::{MONITOR, VERIFIER};
use hushfire_protocol::Digest;
use hushfire_protocol::trust::{self, Evidence, Monitor, Realm, SignedDeployment, TcbFloor};
use hushfire_sev::{
    Expected, LaunchDigest, LaunchPlan, LaunchSpec, Report, ReportError, Signer, Tcb, Vcek,
};

use crate::Error;

/// The name of the release that this client embeds: the only one whose digest it can compute.
pub(crate) static RELEASE: LazyLock<Digest> =
    LazyLock::new(|| trust::release_digest(VERIFIER, MONITOR));

/// Whose signature on a report counts.
pub enum Root {
    /// The simulator's. Its key is public, so nothing is protected.
    Simulator,
    /// AMD's, by way of the chip's certificate. Without that, every report is refused.
    Amd(Option<Vcek>),
}

impl Root {
    /// The realm of the monitors that it vouches for.
    pub fn realm(&self) -> Realm {
        match self {
            Self::Simulator => Realm::Simulated,
            Self::Amd(_) => Realm::Real,
        }
    }
}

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
        let signer = match &self.root {
            Root::Simulator => Signer::Simulator,
            Root::Amd(Some(vcek)) => Signer::Chip(vcek),
            Root::Amd(None) if report.is_simulated() => return Err(ReportError::Simulated.into()),
            Root::Amd(None) => return Err(Error::NoCertificate),
        };
        let policy = deployment.policy();
        policy.check_realm("root of trust", self.root.realm())?;
        if !policy.releases.contains(&RELEASE) {
            return Err(Error::Release);
        }

        let TcbFloor { fmc, boot_loader, tee, snp, microcode } = policy.tcb_floor;
        let expected = Expected {
            digest: self.launch_digest()?,
            report_data: evidence.keys.report_data(),
            tcb_floor: Tcb { fmc, boot_loader, tee, snp, microcode },
        };
        report.verify(&expected, signer)?;
        policy.check_realm("monitor", evidence.keys.realm)?;
        Ok(Monitor::assume_attested(evidence)?)
    }

    fn launch_digest(&self) -> Result<LaunchDigest, Error> {
        let c_bit = hushfire_sev::c_bit(self.root.realm() == Realm::Simulated);
        let spec = LaunchSpec::new(VERIFIER, MONITOR, u64::from(self.memory_mib) << 20, c_bit);
        Ok(LaunchPlan::new(&LaunchSpec { vcpu_count: self.vcpu_count, ..spec })?.digest())
    }
}
