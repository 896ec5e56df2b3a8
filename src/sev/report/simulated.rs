//! The simulator's reports: the real format, under a key that anyone can read here.

use std::sync::LazyLock;

use hushfire_protocol::guest_message::ReportRequest;
use p384::ecdsa::SigningKey;
use p384::ecdsa::signature::Signer as _;
use zerocopy::FromZeros;

use super::Report;
use super::format::{ECDSA_P384_SHA384, Fields, encode_signature};
use crate::{LaunchDigest, Settings};

/// What marks a report as simulated. AMD certifies no chip with this ID.
pub const CHIP_ID: [u8; 64] = *b"Hushfire's SEV-SNP simulator signed this. Nothing was protected.";

pub static KEY: LazyLock<SigningKey> = LazyLock::new(|| {
    SigningKey::from_slice(b"The Hushfire simulator's key, known to everyone.")
        .expect("48 bytes of ASCII are a P-384 scalar")
});

impl Report {
    /// The report that the simulated AMD-SP gives a VM. Its TCB is zero.
    pub(crate) fn simulate(
        digest: &LaunchDigest,
        settings: &Settings,
        request: &ReportRequest,
    ) -> Self {
        let mut fields = Fields {
            version: 2,
            policy: settings.policy,
            vmpl: request.vmpl,
            algorithm: ECDSA_P384_SHA384,
            report_data: request.report_data,
            digest: *digest,
            host_data: settings.host_data,
            migration_agent_id: [0xff; 32],
            chip_id: CHIP_ID,
            ..Fields::new_zeroed()
        };
        fields.signature = encode_signature(&KEY.sign(fields.signed()));
        Self(fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tcb::Product;
    use crate::{DEFAULT_POLICY, Expected, PolicyError, ReportError, Signer, Tcb, Vcek};

    fn verify(policy: u64, signer: Signer) -> Result<(), ReportError> {
        let expected =
            Expected { digest: [1; 48], report_data: [0; 64], tcb_floor: Tcb::default() };
        let settings = Settings { policy, ..Settings::default() };
        let report = Report::simulate(&expected.digest, &settings, &ReportRequest::new_zeroed());
        report.verify(&expected, signer)
    }

    #[test]
    fn no_certificate_makes_a_simulated_report_real() {
        let key = *KEY.verifying_key();
        let vcek = Vcek { key, product: Product::Milan, tcb: Tcb::default(), chip_id: CHIP_ID };
        assert_eq!(verify(DEFAULT_POLICY, Signer::Simulator), Ok(()));
        assert_eq!(verify(DEFAULT_POLICY, Signer::Chip(&vcek)), Err(ReportError::Simulated));
    }

    #[test]
    fn a_well_signed_report_of_an_exposed_vm_is_refused() {
        for (policy, cause) in [
            (0xb0000, PolicyError::Debug(0xb0000)),
            (0x70000, PolicyError::MigrationAgent(0x70000)),
        ] {
            assert_eq!(verify(policy, Signer::Simulator), Err(cause.into()));
        }
    }
}
