//! The broker that a guest pins, as a word for a kernel's command line.

use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Realm, Result, TrustError};

const SIMULATED: &str = "simulated-";

/// A broker's public key. It is written in hex, after `simulated-` if it is that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BrokerId {
    /// The guests that the broker serves.
    pub realm: Realm,
    /// Its X25519 key.
    pub key: [u8; 32],
}

impl fmt::Display for BrokerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let prefix = if self.realm == Realm::Simulated { SIMULATED } else { "" };
        write!(f, "{prefix}{}", hex::encode(self.key))
    }
}

impl FromStr for BrokerId {
    type Err = TrustError;

    fn from_str(text: &str) -> Result<Self> {
        let (realm, digits) = match text.trim().strip_prefix(SIMULATED) {
            Some(digits) => (Realm::Simulated, digits),
            None => (Realm::Real, text.trim()),
        };
        let key = hex::FromHex::from_hex(digits);
        Ok(Self { realm, key: key.or(Err(TrustError::Malformed("broker's public key")))? })
    }
}
