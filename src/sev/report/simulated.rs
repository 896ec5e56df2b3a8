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
