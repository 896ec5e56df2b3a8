//! The simulator's reports: the real format, under a key that anyone can read here.

use ecdsa::hazmat::{DigestPrimitive, SignPrimitive};
use hushfire_protocol::guest_message::ReportRequest;
use p384::ecdsa::{Signature, VerifyingKey};
use p384::{NistP384, Scalar};
use sha2::{Digest, Sha384};
use zerocopy::FromZeros;

use super::Report;
use super::format::{ECDSA_P384_SHA384, Fields, encode_signature};
use crate::{LaunchDigest, Settings};

/// What marks a report as simulated. AMD certifies no chip with this ID.
pub const CHIP_ID: [u8; 64] = *b"Hushfire's SEV-SNP simulator signed this. Nothing was protected.";

const PRIVATE_KEY: &[u8; 48] = b"The Hushfire simulator's key, known to everyone.";
/// Written out, because deriving it would add to every simulated boot as much as signing does.
const PUBLIC_KEY: &str = "\
    04d886f8c50a4b364485d025f1d2be78f1957a8bc9203573380e822d07668ca436\
    4ae59467d686739e3362505dd46a63d328889a9e9c9dd794cdcfff41f138d8ec\
    97680158004fb9e02035060dd6bee104c3053a505100d8f1543ee2736efcc224";

pub fn verifying_key() -> VerifyingKey {
    let point = hex::decode(PUBLIC_KEY).expect("the key is in hex");
    VerifyingKey::from_sec1_bytes(&point).expect("the key is on the curve")
}

/// Deterministic ECDSA, as a `SigningKey` would do it after deriving the public key.
fn sign(message: &[u8]) -> Signature {
    let key = Scalar::from_slice(PRIVATE_KEY).expect("48 bytes of ASCII are a P-384 scalar");
    let hash: [u8; 48] = Sha384::digest(message).into();
    key.try_sign_prehashed_rfc6979::<<NistP384 as DigestPrimitive>::Digest>(&hash.into(), &[])
        .expect("neither half of a signature is ever zero in practice")
        .0
}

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
        fields.signature = encode_signature(&sign(fields.signed()));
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
        let key = verifying_key();
        let vcek = Vcek { key, product: Product::Milan, tcb: Tcb::default(), chip_id: CHIP_ID };
        assert_eq!(verify(DEFAULT_POLICY, Signer::Simulator), Ok(()));
        assert_eq!(verify(DEFAULT_POLICY, Signer::Chip(&vcek)), Err(ReportError::Simulated));
    }

    #[test]
    fn firmware_that_was_updated_after_the_launch_misses_the_floor() {
        let tcb = Tcb::decode([9; 8], Product::Milan);
        let vcek = Vcek { key: verifying_key(), product: Product::Milan, tcb, chip_id: [1; 64] };
        let expected = Expected { digest: [1; 48], report_data: [0; 64], tcb_floor: tcb };
        let verify = |launch_tcb| {
            let request = ReportRequest::new_zeroed();
            let Report(base) = Report::simulate(&expected.digest, &Settings::default(), &request);
            let mut fields = Fields { chip_id: [1; 64], reported_tcb: [9; 8], launch_tcb, ..base };
            fields.signature = encode_signature(&sign(fields.signed()));
            Report(fields).verify(&expected, Signer::Chip(&vcek))
        };
        assert_eq!(verify([9; 8]), Ok(()));
        assert!(matches!(verify([8; 8]), Err(ReportError::BelowFloor { .. })));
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
