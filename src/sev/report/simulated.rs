//! The simulator's reports: the real format, under a key that anyone can read here.

use ecdsa::hazmat::{DigestPrimitive, SignPrimitive};
use hushfire_protocol::guest_message::ReportRequest;
use hushfire_protocol::trust::SIMULATED_CHIP_ID;
use p384::ecdsa::{Signature, VerifyingKey};
use p384::{NistP384, Scalar};
use sha2::{Digest, Sha384};
use zerocopy::FromZeros;

use super::Report;
use super::format::{ECDSA_P384_SHA384, Fields, encode_signature};
use crate::{LaunchDigest, Settings};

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
    /// The report that the simulated AMD-SP gives a VM. Its TCB is zero, and anyone can make one.
    pub fn simulate(digest: &LaunchDigest, settings: &Settings, request: &ReportRequest) -> Self {
        let mut fields = Fields {
            version: 2,
            policy: settings.policy,
            vmpl: request.vmpl,
            algorithm: ECDSA_P384_SHA384,
            report_data: request.report_data,
            digest: *digest,
            host_data: settings.host_data,
            migration_agent_id: [0xff; 32],
            chip_id: SIMULATED_CHIP_ID,
            ..Fields::new_zeroed()
        };
        fields.signature = encode_signature(&sign(fields.signed()));
        Self(fields)
    }
}
