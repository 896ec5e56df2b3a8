//! Digests as registries write them.

use hex::FromHex;
use hushfire_protocol::Digest;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serializer};
use sha2::{Digest as _, Sha256};

pub fn of(bytes: &[u8]) -> Digest {
    Sha256::digest(bytes).into()
}

pub fn name(digest: &Digest) -> String {
    format!("sha256:{}", hex::encode(digest))
}

pub fn serialize<S: Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&name(digest))
}

pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Digest, D::Error> {
    let name = String::deserialize(deserializer)?;
    let digest = name.strip_prefix("sha256:").and_then(|it| FromHex::from_hex(it).ok());
    digest.ok_or_else(|| D::Error::custom("a digest is not a SHA-256"))
}
