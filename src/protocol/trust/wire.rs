//! How a value becomes bytes: in postcard, after `"hushfire"`, its format's label and a version.
//!
//! Whatever is signed, hashed or used to derive a key is labelled so too. Bytes made for one purpose
//! therefore never pass for another.

use alloc::vec::Vec;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use zeroize::Zeroizing;

use super::{Result, TrustError};
use crate::Digest;

const MAGIC: [u8; 8] = *b"hushfire";
pub const VERSION: u8 = 1;

/// A type that travels or is stored.
pub trait Format: Serialize {
    /// Unique among all labels. Error messages call the format by it.
    const LABEL: &'static str;
}

/// The bytes of `value`, for the purpose that `label` names.
pub fn labelled(label: &str, value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&(MAGIC, label, VERSION, value)).expect("every length is known")
}

pub fn encode<T: Format>(value: &T) -> Vec<u8> {
    labelled(T::LABEL, value)
}

/// As [`encode`], in a buffer that never grows: growing would free a copy that nothing erases.
pub fn encode_secret<T: Format>(value: &T) -> Zeroizing<Vec<u8>> {
    let len = postcard::experimental::serialized_size(&(MAGIC, T::LABEL, VERSION, value));
    append(Vec::with_capacity(len.expect("every length is known")), value).into()
}

/// As [`encode`], at the end of `bytes`.
pub fn append<T: Format>(bytes: Vec<u8>, value: &T) -> Vec<u8> {
    postcard::to_extend(&(MAGIC, T::LABEL, VERSION, value), bytes).expect("every length is known")
}

/// Reads a value from the start of `bytes`, and returns what follows it as well.
pub fn decode_prefix<'a, T: Format + Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    let malformed = TrustError::Malformed(T::LABEL);
    let ((magic, label, version), rest): (([u8; 8], &str, u8), _) =
        postcard::take_from_bytes(bytes).or(Err(malformed))?;
    if (magic, label) != (MAGIC, T::LABEL) {
        return Err(malformed);
    }
    if version != VERSION {
        return Err(TrustError::Version(T::LABEL, version));
    }
    postcard::take_from_bytes(rest).or(Err(malformed))
}

/// Reads a value that fills `bytes`.
pub fn decode<'a, T: Format + Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    match decode_prefix(bytes)? {
        (value, []) => Ok(value),
        _ => Err(TrustError::Malformed(T::LABEL)),
    }
}

/// The SHA-256 of a labelled `value` followed by `bulk`, which is not copied.
pub fn hash(label: &str, value: &impl Serialize, bulk: &[u8]) -> Digest {
    Sha256::new_with_prefix(labelled(label, value)).chain_update(bulk).finalize().into()
}

/// Refuses a `what` of `len` bytes if that is past `limit`.
pub fn within(limit: usize, what: &'static str, len: usize) -> Result<()> {
    if len > limit { Err(TrustError::TooLarge(what, limit)) } else { Ok(()) }
}

/// An empty buffer that can grow to `len` bytes without allocating.
pub fn reserve(len: usize) -> Result<Vec<u8>> {
    let mut buffer = Vec::new();
    buffer.try_reserve_exact(len).or(Err(TrustError::OutOfMemory))?;
    Ok(buffer)
}
