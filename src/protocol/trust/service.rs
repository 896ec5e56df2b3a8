//! A service's secrets: the pass that lets a caller reach it, and the key of its volume.

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};

use super::envelope::{self, Envelope, OneTimeKey};
use super::keys::{Secret, random};
use super::wire::{self, Format};
use super::{ProviderKey, Result};
use crate::Digest;
use crate::volume::Order;

/// What makes a function a service: one long-lived trustlet, which all its calls share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    /// The TCP port that it listens on.
    pub port: u16,
    /// The hash of its pass. The host knows all else that a caller needs.
    pub lock: Digest,
}

impl Service {
    /// One that admits the holders of `pass`.
    pub fn new(port: u16, pass: &[u8; 32]) -> Self {
        Self { port, lock: wire::hash("service lock", &(), pass) }
    }

    /// The rest of a call's input, if that starts with the pass.
    pub fn admit<'a>(&self, input: &'a [u8]) -> Option<&'a [u8]> {
        let (pass, rest) = input.split_first_chunk()?;
        (Self::new(self.port, pass) == *self).then_some(rest)
    }
}

impl ProviderKey {
    /// The pass of the service with these names. A rotation changes it.
    pub fn pass(&self, deployment: &str, function: &str) -> Secret {
        self.derive("service pass", &(deployment, function))
    }

    /// The key of that service's volume, which outlasts a rotation.
    pub fn volume_key(&self, deployment: &str, function: &str) -> Secret {
        self.derive_lasting("volume key", &(self.realm, deployment, function))
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    nonce: [u8; 32],
}

impl Format for Header {
    const LABEL: &'static str = "volume's block";
}

impl Order {
    /// The order as the host gets it.
    pub fn public(&self) -> Self {
        Self { volume: wire::hash("volume's name", &(), &self.volume), ..*self }
    }

    /// Seals `contents` so that they open only as this block of this volume.
    pub fn seal(&self, contents: &[u8], rng: &mut impl CryptoRng) -> Result<Vec<u8>> {
        let header = Header { nonce: random(rng) };
        envelope::seal(&header, &[contents], &mut self.key(&header))
    }

    /// The other end of [`Order::seal`]. It decrypts in place.
    pub fn open<'a>(&self, sealed: &'a mut [u8]) -> Result<&'a mut [u8]> {
        let (header, envelope) = Envelope::split(sealed)?;
        envelope.open(&mut self.key(&header))
    }

    fn key(&self, Header { nonce }: &Header) -> OneTimeKey {
        let salt = wire::labelled("block's key", &(self.block.tenure, self.block.number, nonce));
        OneTimeKey::derive(&self.volume.into(), &salt)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::errand::MAX_ERRAND_DATA;
    use crate::trust::tests::rng;
    use crate::volume::{Block, MAX_BLOCK_SIZE};

    #[test]
    fn a_block_opens_only_under_its_own_name_and_key() {
        let order = Order { volume: [1; 32], tenure: 2, block: Block { tenure: 2, number: 3 } };
        let sealed = order.seal(b"records", &mut rng()).unwrap();
        assert!(size_of::<Order>() + sealed.len() + MAX_BLOCK_SIZE <= MAX_ERRAND_DATA);
        assert_eq!(Order { tenure: 9, ..order }.open(&mut sealed.clone()).unwrap(), b"records");
        let renamed = |tenure, number| Order { block: Block { tenure, number }, ..order };
        for other in [order.public(), renamed(2, 4), renamed(1, 3)] {
            assert!(other.open(&mut sealed.clone()).is_err());
        }
    }

    #[test]
    fn only_the_whole_pass_admits() {
        let service = Service::new(80, &[7; 32]);
        assert_eq!(service.admit(&[7; 34]), Some(&[7, 7][..]));
        assert_eq!([service.admit(&[7; 31]), service.admit(&[8; 34])], [None; 2]);
    }
}
