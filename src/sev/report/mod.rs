//! Attestation reports, and the checks that make one worth believing.

mod format;
mod key;
mod origin;
mod revocation;
mod roots;
mod simulated;
mod tcb;
pub mod x509;

use std::ops::RangeInclusive;

use hushfire_protocol::guest_message::REPORT_SIZE;
use hushfire_protocol::trust::SIMULATED_CHIP_ID;
use p384::ecdsa::VerifyingKey;
use p384::ecdsa::signature::Verifier;
use zerocopy::FromBytes;

use self::format::{ECDSA_P384_SHA384, Fields};
pub use self::key::{ClaimedKey, KeyKind};
pub use self::revocation::RevocationList;
pub use self::roots::{Endorsement, Roots};
pub use self::tcb::{Product, Tcb};
pub use self::x509::{Certificate, CertificateError};
use crate::policy::check_confidential;
use crate::{LaunchDigest, PolicyError};

/// The versions in which the fields that we check lie where we look for them.
const VERSIONS: RangeInclusive<u32> = 2..=6;

/// What a caller demands of a report.
#[derive(Clone, Debug)]
pub struct Expected {
    /// The digest of the launch plan that the caller trusts.
    pub digest: LaunchDigest,
    /// What the guest must have bound into the report.
    pub report_data: Option<[u8; 64]>,
    /// What the host must have bound into the VM.
    pub host_data: Option<[u8; 32]>,
    /// The oldest firmware that the caller accepts.
    pub tcb_floor: Tcb,
}

impl Expected {
    /// A VM with this launch digest that bound `report_data`, on any firmware.
    pub fn new(digest: LaunchDigest, report_data: [u8; 64]) -> Self {
        Self { digest, report_data: Some(report_data), host_data: None, tcb_floor: Tcb::default() }
    }
}

/// Who must have signed a report. Neither is accepted as the other.
#[derive(Clone, Copy, Debug)]
pub enum Signer<'a> {
    /// The simulator, whose key is public. Such a report proves nothing.
    Simulator,
    /// A chip with this key.
    Chip(&'a Endorsement),
}

/// Why a report is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum ReportError {
    #[error("an attestation report has {REPORT_SIZE} bytes, but this has {0}")]
    Size(usize),
    #[error("the report has version {0}, but only versions {VERSIONS:?} are known")]
    Version(u32),
    #[error("the report is simulated and proves nothing, and simulation was not asked for")]
    Simulated,
    #[error("a simulated report was asked for, but this one is not simulated")]
    NotSimulated,
    #[error("the report's signature algorithm is {0}, not ECDSA P-384 with SHA-384")]
    Algorithm(u32),
    #[error("the report is signed with neither a VCEK nor a VLEK: its kind of key is {0}")]
    UnknownKey(u32),
    #[error("the report is signed with a {report}, but the certificate is a {certificate}'s")]
    OtherKind { report: KeyKind, certificate: KeyKind },
    #[error("the report comes from another chip than the VCEK")]
    OtherChip,
    #[error("the report's TCB ({report}) is not the certificate's ({certificate})")]
    OtherTcb { report: Tcb, certificate: Tcb },
    #[error("the report's signature is not valid")]
    Signature,
    #[error("the chip's firmware ({found}) is older than the TCB floor ({floor})")]
    BelowFloor { found: Tcb, floor: Tcb },
    #[error("the report's VM is not confidential: {0}")]
    Policy(#[from] PolicyError),
    #[error("the report was asked for at VMPL {0}, not at VMPL 0")]
    Vmpl(u32),
    #[error(
        "the report's launch digest is {}, not the expected {}",
        hex::encode(.found),
        hex::encode(.expected)
    )]
    Digest { found: LaunchDigest, expected: LaunchDigest },
    #[error("the report does not bind the expected report data")]
    ReportData,
    #[error("the report's host data is {}, not what is expected", hex::encode(.0))]
    HostData([u8; 32]),
}

/// An attestation report. Nothing in it is to be believed before [`Report::verify`] succeeds.
#[derive(Clone, Debug)]
pub struct Report(Fields);

impl Report {
    /// Reads a report of a known version.
    pub fn parse(bytes: &[u8]) -> Result<Self, ReportError> {
        let fields = Fields::read_from_bytes(bytes).map_err(|_| ReportError::Size(bytes.len()))?;
        if !VERSIONS.contains(&fields.version) {
            return Err(ReportError::Version(fields.version));
        }
        Ok(Self(fields))
    }

    /// Checks that `signer` made this report, for a confidential VM that is as `expected`.
    pub fn verify(&self, expected: &Expected, signer: Signer) -> Result<(), ReportError> {
        let fields = &self.0;
        let floor = expected.tcb_floor;
        if let Some(found) = self.check_signer(signer)?.into_iter().find(|tcb| !tcb.meets(floor)) {
            return Err(ReportError::BelowFloor { found, floor });
        }
        check_confidential(fields.policy)?;
        if fields.vmpl != 0 {
            return Err(ReportError::Vmpl(fields.vmpl));
        }
        if fields.digest != expected.digest {
            return Err(ReportError::Digest { found: fields.digest, expected: expected.digest });
        }
        if expected.report_data.is_some_and(|data| data != fields.report_data) {
            return Err(ReportError::ReportData);
        }
        if expected.host_data.is_some_and(|data| data != fields.host_data) {
            return Err(ReportError::HostData(fields.host_data));
        }
        Ok(())
    }

    /// Checks who signed the report, and gives the TCBs that they vouch for.
    ///
    /// The one at launch counts too, since a host can update weak firmware after exploiting it.
    fn check_signer(&self, signer: Signer) -> Result<[Tcb; 2], ReportError> {
        match (signer, self.is_simulated()) {
            (Signer::Chip(_), true) => Err(ReportError::Simulated),
            (Signer::Simulator, false) => Err(ReportError::NotSimulated),
            (Signer::Simulator, true) => {
                self.check_signature(&simulated::verifying_key())?;
                Ok(Default::default())
            }
            (Signer::Chip(Endorsement { key, .. }), false) => {
                self.check_signed_with(key)?;
                Ok([key.tcb, Tcb::decode(self.0.launch_tcb, key.product)])
            }
        }
    }

    /// Checks that the report names `key`, and bears its signature.
    pub fn check_signed_with(&self, key: &ClaimedKey) -> Result<(), ReportError> {
        self.check_names(key)?;
        self.check_signature(&key.key)
    }

    fn check_signature(&self, key: &VerifyingKey) -> Result<(), ReportError> {
        if self.0.algorithm != ECDSA_P384_SHA384 {
            return Err(ReportError::Algorithm(self.0.algorithm));
        }
        let signature = self.0.signature().ok_or(ReportError::Signature)?;
        key.verify(self.0.signed(), &signature).map_err(|_| ReportError::Signature)
    }

    /// Whether the report says that the simulator made it.
    pub fn is_simulated(&self) -> bool {
        self.0.chip_id == SIMULATED_CHIP_ID
    }

    /// The VM's launch digest.
    pub fn digest(&self) -> &LaunchDigest {
        &self.0.digest
    }

    /// What the guest bound into the report.
    pub fn report_data(&self) -> &[u8; 64] {
        &self.0.report_data
    }

    /// What the host bound into the VM at launch.
    pub fn host_data(&self) -> &[u8; 32] {
        &self.0.host_data
    }

    /// The VM's guest policy.
    pub fn policy(&self) -> u64 {
        self.0.policy
    }

    /// The bytes that [`Report::parse`] reads.
    pub fn to_bytes(&self) -> [u8; REPORT_SIZE] {
        zerocopy::transmute!(self.0.clone())
    }
}
