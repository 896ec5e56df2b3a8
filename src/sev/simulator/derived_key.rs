//! Keys that the AMD-SP derives for a guest (SEV-SNP firmware ABI, section 7.2).
//!
//! They depend on what hardware's depend on, but for the chip's secret: anyone can compute them.

use sha2::{Digest, Sha256};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::amd_sp::{HIGHEST_VMPL, INVALID_PARAMETER};
use crate::{LaunchDigest, Settings};

/// The type of a [`KeyRequest`].
pub const KEY_REQUEST: u8 = 3;

const ROOT_KEY: &str = "The Hushfire simulator's root key, known to everyone.";

/// Bits of [`KeyRequest::fields`]. The other four select values that are zero in the simulator.
const POLICY: u64 = 1;
const MEASUREMENT: u64 = 1 << 3;
const ALL_FIELDS: u64 = 0x3f;

#[derive(FromBytes)]
#[repr(C)]
pub struct KeyRequest {
    /// The chip's key or the VM's root key.
    root: u32,
    reserved: u32,
    fields: u64,
    vmpl: u32,
    guest_svn: u32,
    tcb: u64,
}

#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
pub struct KeyResponse {
    status: u32,
    reserved: [u8; 28],
    key: [u8; 32],
}

impl KeyRequest {
    /// `vm_secret` is random, and stands for the root key that each launch gets.
    pub fn answer(
        &self,
        digest: &LaunchDigest,
        settings: &Settings,
        vm_secret: &[u8],
    ) -> KeyResponse {
        // A guest may ask for no version above its own, and the simulator's are zero.
        let in_range = self.root <= 1 && self.fields <= ALL_FIELDS && self.vmpl <= HIGHEST_VMPL;
        if !in_range || (self.reserved, self.guest_svn, self.tcb) != (0, 0, 0) {
            return KeyResponse { status: INVALID_PARAMETER, ..KeyResponse::new_zeroed() };
        }
        let selected = |field, value| if self.fields & field != 0 { value } else { &[][..] };
        let inputs = [
            if self.root == 0 { ROOT_KEY.as_bytes() } else { vm_secret },
            self.fields.as_bytes(),
            self.vmpl.as_bytes(),
            &settings.host_data,
            selected(POLICY, settings.policy.as_bytes()),
            selected(MEASUREMENT, digest),
        ];
        KeyResponse { key: Sha256::digest(inputs.concat()).into(), ..KeyResponse::new_zeroed() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(fields: u64, digest: u8, settings: &Settings) -> [u8; 32] {
        let request = KeyRequest { fields, ..KeyRequest::new_zeroed() };
        request.answer(&[digest; 48], settings, &[]).key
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
        let response = request.answer(&[0; 48], &Settings::default(), &[]);
        assert_eq!((response.status, response.key), (INVALID_PARAMETER, [0; 32]));
    }
}
