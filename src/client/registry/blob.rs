//! Digests as registries write them, and a reader that holds a blob to its own.

use std::io::{self, ErrorKind, Read, Take};

use hex::FromHex;
use hushfire_protocol::Digest;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serializer};
use sha2::{Digest as _, Sha256};

use super::Descriptor;

pub fn digest_of(bytes: &[u8]) -> Digest {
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

pub fn altered(url: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("{url} has been altered: its digest is another"))
}

/// It checks on reaching the blob's size, since a reader that knows that size never sees the end.
pub struct Checked<R> {
    contents: Take<R>,
    hasher: Sha256,
    expected: Digest,
    url: String,
}

impl<R: Read> Checked<R> {
    pub fn new(contents: R, blob: &Descriptor, url: String) -> Self {
        let (contents, expected) = (contents.take(blob.size), blob.digest);
        Self { contents, hasher: Sha256::new(), expected, url }
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.contents.read(buffer)?;
        self.hasher.update(&buffer[..len]);
        let has_ended = self.contents.limit() == 0 || len == 0 && !buffer.is_empty();
        if has_ended && self.hasher.clone().finalize() != self.expected {
            return Err(altered(&self.url));
        }
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_very_bytes_are_read_to_their_end() {
        let blob = Descriptor::of("text", b"contents");
        let open = |served: &'static [u8]| Checked::new(served, &blob, "url".into());
        assert_eq!(io::read_to_string(open(b"contents")).unwrap(), "contents");
        assert_eq!(io::read_to_string(open(b"contents, and more")).unwrap(), "contents");
        for served in [&b"contentz"[..], b"content", b""] {
            assert!(io::read_to_string(open(served)).unwrap_err().to_string().contains("altered"));
            assert!(open(served).read_exact(&mut [0; 8]).is_err());
        }
    }
}
