//! Sealed files, which the host stores and can neither read nor change.
//!
//! A file's [`Reference`] is a salted hash of its contents. Its key and its public identifier are
//! both derived from that. So whoever has the reference can read the file, and nobody can make
//! another file that fits it: a receipt that covers a reference covers the contents too.

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use zerocopy::big_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::envelope::{self, Envelope, OneTimeKey};
use super::keys::random;
use super::wire::{self, Format};
use super::{Result, TrustError};
use crate::Digest;
use crate::trustlet::{MAX_DATA_SIZE, REFERENCE_SIZE};

/// More than sealing adds to a file.
const OVERHEAD: usize = 128;

#[derive(Serialize, Deserialize)]
struct Header;

impl Format for Header {
    const LABEL: &'static str = "stored file";
}

/// What finds, opens and checks one stored file. It is as secret as the file.
#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Reference {
    hash: Digest,
    len: U32,
}

const _: () = assert!(size_of::<Reference>() == REFERENCE_SIZE);

impl Reference {
    /// The most bytes in any sealed file.
    pub const MAX_SEALED_SIZE: usize = MAX_DATA_SIZE + OVERHEAD;

    /// Seals `contents`. The salt keeps the host from testing guesses at them.
    pub fn seal(contents: &[u8], rng: &mut impl CryptoRng) -> Result<(Self, Vec<u8>)> {
        wire::within(MAX_DATA_SIZE, Header::LABEL, contents.len())?;
        let salt = random(rng);
        let reference = Self::of(&salt, contents);
        Ok((reference, envelope::seal(&Header, &[&salt, contents], &mut reference.key())?))
    }

    /// The other end of [`Reference::seal`]. It decrypts in place.
    pub fn open<'a>(&self, sealed: &'a mut [u8]) -> Result<&'a [u8]> {
        let (Header, envelope) = Envelope::split(sealed)?;
        // The tag is not enough, since whoever has the reference has the key.
        match envelope.open(&mut self.key())?.split_first_chunk() {
            Some((salt, contents)) if Self::of(salt, contents) == *self => Ok(contents),
            _ => Err(TrustError::Unsealing(Header::LABEL)),
        }
    }

    /// What the host knows the file by.
    pub fn id(&self) -> Digest {
        wire::hash("stored file's identifier", &(), self.as_bytes())
    }

    /// The bytes in the file.
    pub fn size(&self) -> usize {
        self.len.get() as usize
    }

    /// More bytes than the file has when sealed.
    pub fn sealed_bound(&self) -> usize {
        self.size() + OVERHEAD
    }

    fn of(salt: &[u8; 32], contents: &[u8]) -> Self {
        let hash = wire::hash("stored file's hash", salt, contents);
        Self { hash, len: U32::new(contents.len() as u32) }
    }

    fn key(&self) -> OneTimeKey {
        OneTimeKey::derive(&self.hash.into(), &wire::labelled("stored file's key", &()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::trust::tests::rng;

    #[test]
    fn only_the_sealed_contents_fit_a_reference() {
        let (reference, sealed) = Reference::seal(b"records", &mut rng()).unwrap();
        assert!(sealed.len() < reference.sealed_bound());
        assert_eq!(reference.open(&mut sealed.clone()), Ok(&b"records"[..]));
        assert_ne!(Reference::seal(b"records", &mut rng()).unwrap().0.id(), reference.id());
        for at in 0..sealed.len() {
            let mut changed = sealed.clone();
            changed[at] ^= 1;
            assert!(reference.open(&mut changed).is_err());
            assert!(reference.open(&mut sealed[..at].to_vec()).is_err());
        }
        let parts = [&[0; 32][..], b"forgery"];
        let mut forged = envelope::seal(&Header, &parts, &mut reference.key()).unwrap();
        assert!(reference.open(&mut forged).is_err());
    }
}
