//! The attestation report's layout (SEV-SNP firmware ABI, section 7.3).

use std::mem::offset_of;

use hushfire_protocol::guest_message::REPORT_SIZE;
use p384::FieldBytes;
use p384::ecdsa::Signature;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::LaunchDigest;

pub const ECDSA_P384_SHA384: u32 = 1;
const SCALAR_SIZE: usize = 48;

#[derive(Clone, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Fields {
    pub version: u32,
    pub guest_svn: u32,
    pub policy: u64,
    pub family_and_image: [u8; 32],
    pub vmpl: u32,
    pub algorithm: u32,
    pub current_tcb: [u8; 8],
    pub platform_info: u64,
    /// Bits 4:2 name the signing key.
    pub key_info: u32,
    pub reserved: u32,
    pub report_data: [u8; 64],
    pub digest: LaunchDigest,
    pub host_data: [u8; 32],
    pub id_and_author_keys: [u8; 96],
    pub report_id: [u8; 32],
    /// All ones if there is no migration agent.
    pub migration_agent_id: [u8; 32],
    /// The TCB that the signing key was derived from.
    pub reported_tcb: [u8; 8],
    /// From version 3 on, the family, model and stepping come first.
    pub processor: [u8; 24],
    pub chip_id: [u8; 64],
    pub committed_tcb_and_versions: [u8; 16],
    /// The TCB at the time of the launch.
    pub launch_tcb: [u8; 8],
    pub later_fields: [u8; 168],
    /// R and S, each little-endian in 72 bytes, then zeros.
    pub signature: [u8; 512],
}

const _: () = assert!(size_of::<Fields>() == REPORT_SIZE);
const _: () =
    assert!(offset_of!(Fields, chip_id) == 0x1a0 && offset_of!(Fields, signature) == 0x2a0);

impl Fields {
    /// The bytes that the signature covers.
    pub fn signed(&self) -> &[u8] {
        &self.as_bytes()[..offset_of!(Self, signature)]
    }

    /// The signature, if it is well-formed and all of its padding is zero.
    pub fn signature(&self) -> Option<Signature> {
        let scalar = |at: usize| {
            FieldBytes::from_iter(self.signature[at..][..SCALAR_SIZE].iter().rev().copied())
        };
        let signature = Signature::from_scalars(scalar(0), scalar(72)).ok()?;
        (encode_signature(&signature) == self.signature).then_some(signature)
    }
}

pub fn encode_signature(signature: &Signature) -> [u8; 512] {
    let (r, s) = signature.split_bytes();
    let mut encoded = [0; 512];
    for (at, mut scalar) in [(0, r), (72, s)] {
        scalar.reverse();
        encoded[at..][..SCALAR_SIZE].copy_from_slice(&scalar);
    }
    encoded
}
