//! The handshake of a migration. Each monitor signs an ephemeral key, and sends it with its report.
//!
//! The keys that they agree on are forward-secret, as a session's are. Neither believes the other
//! until a deployment's broker has [checked that report](super::grant::Purpose::Meet).

use alloc::vec::Vec;

use rand_core::CryptoRng;
use serde::{Deserialize, Serialize};
use x25519_dalek::{EphemeralSecret, PublicKey};

use super::signed::{self, Signable};
use super::wire::{self, Format};
use super::{Claim, Evidence, FrameKey, Gate, Result, TrustError, envelope};

/// Which end a monitor is.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    /// It serves now.
    Source,
    /// It is to take over.
    Destination,
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    side: Side,
    monitor: Claim,
    ephemeral: [u8; 32],
}

impl Format for Greeting {
    const LABEL: &'static str = "other monitor's greeting";
}

impl Signable for Greeting {
    const MAX_SIZE: usize = Evidence::MAX_SIZE + 256;
}

/// A monitor that waits for the other's greeting.
pub struct Meeting {
    secret: EphemeralSecret,
    ours: Greeting,
}

/// The way to the other monitor.
pub struct Link {
    /// Who it claims to be. Only the holder of the keys in this claim has the two below.
    pub peer: Claim,
    /// For the frames to it.
    pub sending: FrameKey,
    /// For those from it.
    pub receiving: FrameKey,
}

impl Meeting {
    /// Also gives the greeting to send. `monitor` is `gate`'s own claim.
    pub fn start<State>(
        gate: &Gate<State>,
        monitor: Claim,
        side: Side,
        rng: &mut impl CryptoRng,
    ) -> (Vec<u8>, Self) {
        let secret = EphemeralSecret::random_from_rng(rng);
        let ours = Greeting { side, monitor, ephemeral: PublicKey::from(&secret).to_bytes() };
        (signed::sign(&ours, &gate.keys.signing), Self { secret, ours })
    }

    /// Takes the other's greeting.
    pub fn finish(self, greeting: &[u8]) -> Result<Link> {
        let Self { secret, ours } = self;
        let signer = |it: &Greeting| signed::verifying_key(&it.monitor.evidence.keys.signing);
        let theirs = signed::verify(greeting, signer)?;
        let both = match (ours.side, theirs.side) {
            (Side::Source, Side::Destination) => [&ours, &theirs],
            (Side::Destination, Side::Source) => [&theirs, &ours],
            _ => return Err(TrustError::Mismatch("end of the migration")),
        };
        let transcript = wire::hash("migration transcript", &both, &[]);
        let kdf = envelope::agree(secret, theirs.ephemeral, &transcript)?;
        let [sending, receiving] = [ours.side, theirs.side].map(|sender| {
            let secret = envelope::expand(&kdf, &wire::labelled("migration secret", &sender));
            FrameKey::new("migration's stream", secret)
        });
        Ok(Link { peer: theirs.monitor, sending, receiving })
    }
}
