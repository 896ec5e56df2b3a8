//! Keys that the AMD-SP derives for a guest (SEV-SNP firmware ABI, section 7.2).
//!
//! They depend on what hardware's depend on, but for the chip's secret: anyone can compute them.

use hushfire_protocol::guest_message::{KeyRequest, KeyResponse};
use sha2::{Digest, Sha256};
use zerocopy::{FromZeros, IntoBytes};

use super::amd_sp::{HIGHEST_VMPL, INVALID_PARAMETER};
use crate::{LaunchDigest, Settings};

const ROOT_KEY: &str = "The Hushfire simulator's root key, known to everyone.";
/// Those but the policy and the digest select values that are zero in the simulator.
const ALL_FIELDS: u64 = 0x3f;

/// `vm_secret` is random, and stands for the root key that each launch gets.
pub fn derive(
    request: &KeyRequest,
    digest: &LaunchDigest,
    settings: &Settings,
    vm_secret: &[u8],
) -> KeyResponse {
    // A guest may ask for no version above its own, and the simulator's are zero.
    let in_range = request.root <= KeyRequest::VCEK | 1
        && request.fields <= ALL_FIELDS
        && request.vmpl <= HIGHEST_VMPL;
    if !in_range || (request.reserved, request.guest_svn, request.tcb) != (0, 0, 0) {
        return KeyResponse { status: INVALID_PARAMETER, ..KeyResponse::new_zeroed() };
    }
    let selected = |field, value| if request.fields & field != 0 { value } else { &[][..] };
    let inputs = [
        if request.root & 1 == 0 { ROOT_KEY.as_bytes() } else { vm_secret },
        request.fields.as_bytes(),
        request.vmpl.as_bytes(),
        &settings.host_data,
        selected(KeyRequest::POLICY, settings.policy.as_bytes()),
        selected(KeyRequest::MEASUREMENT, digest),
    ];
    KeyResponse { key: Sha256::digest(inputs.concat()).into(), ..KeyResponse::new_zeroed() }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLICY: u64 = KeyRequest::POLICY;
    const MEASUREMENT: u64 = KeyRequest::MEASUREMENT;

    fn key(fields: u64, digest: u8, settings: &Settings) -> [u8; 32] {
        let request = KeyRequest { fields, ..KeyRequest::new_zeroed() };
        derive(&request, &[digest; 48], settings, &[]).key
    }

    #[test]
    fn a_key_depends_on_the_host_data_and_on_what_is_selected() {
        let base = Settings::default();
        let other_policy = Settings { policy: 0x30001, ..base };
        assert_eq!(key(0, 1, &base), key(0, 2, &other_policy));
        assert_ne!(key(0, 1, &base), key(0, 1, &Settings { host_data: [1; 32], ..base }));
        assert_ne!(key(POLICY, 1, &base), key(POLICY, 1, &other_policy));
        assert_ne!(key(MEASUREMENT, 1, &base), key(MEASUREMENT, 2, &base));
    }

    #[test]
    fn a_later_version_gets_no_key() {
        let request = KeyRequest { tcb: 1, ..KeyRequest::new_zeroed() };
        let response = derive(&request, &[0; 48], &Settings::default(), &[]);
        assert_eq!((response.status, response.key), (INVALID_PARAMETER, [0; 32]));
    }
}
