//! Signed values: a tagged COSE_Sign1 (RFC 9052) with Ed25519, in exactly one encoding.

use alloc::vec::Vec;

use coset::{CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana};
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::de::DeserializeOwned;

use super::wire::{self, Format};
use super::{Result, TrustError};

/// Where the payload's CBOR head is: after the tag, the array's head and the two headers.
const PAYLOAD_HEAD: usize = 7;
/// The signature ends the message, after a head of two bytes.
const SIGNATURE_TAIL: usize = 2 + Signature::BYTE_SIZE;

/// A value that is signed.
pub trait Signable: Format + DeserializeOwned {
    /// The most bytes in its signed form.
    const MAX_SIZE: usize;
}

pub fn sign<T: Signable>(value: &T, key: &SigningKey) -> Vec<u8> {
    let signed =
        unsigned(wire::encode(value)).create_signature(&[], |it| key.sign(it).to_bytes().into());
    to_bytes(signed.build())
}

/// Returns the value in `bytes` if the key that `signer` picks for it signed it.
pub fn verify<T: Signable>(
    bytes: &[u8],
    signer: impl FnOnce(&T) -> Result<VerifyingKey>,
) -> Result<T> {
    wire::within(T::MAX_SIZE, T::LABEL, bytes.len())?;
    let signed = parse(bytes).ok_or(TrustError::Malformed(T::LABEL))?;
    let value = wire::decode(signed.payload.as_deref().unwrap_or_default())?;
    let key = signer(&value)?;
    signed
        .verify_signature(&[], |signature, message| {
            key.verify_strict(message, &Signature::from_slice(signature)?)
        })
        .or(Err(TrustError::Signature(T::LABEL)))?;
    Ok(value)
}

pub fn verifying_key(bytes: &[u8; 32]) -> Result<VerifyingKey> {
    VerifyingKey::from_bytes(bytes).or(Err(TrustError::BadKey))
}

/// Takes the payload and signature by position, and demands that the rest is what [`sign`] writes.
/// A CBOR parser would build as large and deep a tree as the sender likes, before any check.
fn parse(bytes: &[u8]) -> Option<CoseSign1> {
    let (front, tail) = bytes.split_last_chunk::<SIGNATURE_TAIL>()?;
    let payload = match front.get(PAYLOAD_HEAD..)? {
        // A byte string's head is followed by 0, 1 or 2 bytes of length (RFC 8949, section 3).
        [0x40..=0x57, payload @ ..] | [0x58, _, payload @ ..] | [0x59, _, _, payload @ ..] => {
            payload
        }
        _ => return None,
    };
    let signed = unsigned(payload.to_vec()).signature(tail[2..].to_vec()).build();
    (to_bytes(signed.clone()) == bytes).then_some(signed)
}

fn unsigned(payload: Vec<u8>) -> CoseSign1Builder {
    let header = HeaderBuilder::new().algorithm(iana::Algorithm::EdDSA).build();
    CoseSign1Builder::new().protected(header).payload(payload)
}

fn to_bytes(signed: CoseSign1) -> Vec<u8> {
    signed.to_tagged_vec().expect("our one header has an encoding")
}
