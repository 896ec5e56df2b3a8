//! Sealed messages: a header in the clear, a ciphertext, and a tag that covers both.
//!
//! The key comes from HPKE (RFC 9180; base mode, X25519, HKDF-SHA256, AES-256-GCM) or from HKDF.
//! Either way it seals one message only.

use alloc::vec::Vec;

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use hkdf::Hkdf;
use hpke::aead::{AeadCtxR, AeadCtxS, AeadTag, AesGcm256};
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, Kem, OpModeR, OpModeS, Serializable};
use rand_core::CryptoRng;
use serde::de::DeserializeOwned;
use sha2::Sha256;
use x25519_dalek::EphemeralSecret;
use zeroize::{ZeroizeOnDrop, Zeroizing};

use super::keys::Secret;
use super::wire::{self, Format};
use super::{Result, TrustError};
use crate::Digest;

pub const TAG_SIZE: usize = 16;
type Tag = [u8; TAG_SIZE];

pub type PrivateKey = <X25519HkdfSha256 as Kem>::PrivateKey;
pub type Sender = AeadCtxS<AesGcm256, HkdfSha256, X25519HkdfSha256>;
pub type Receiver = AeadCtxR<AesGcm256, HkdfSha256, X25519HkdfSha256>;

// Each erases itself only if its crate has the `zeroize` feature. HMAC's key is in a hash's state.
const _: () = {
    const fn is_erased<T: ZeroizeOnDrop>() {}
    is_erased::<(Aes256Gcm, Sha256, EphemeralSecret, ed25519_dalek::SigningKey)>();
};

/// The HPKE key pair that `seed` stands for.
pub fn key_pair(seed: &Secret) -> (PrivateKey, [u8; 32]) {
    let (private, public) = X25519HkdfSha256::derive_keypair(&**seed);
    (private, public.to_bytes().into())
}

/// Starts a message with header `H`, about `deployment`. Also returns the encapsulated key.
pub fn sender<H: Format>(
    recipient: &[u8; 32],
    deployment: &Digest,
    rng: &mut impl CryptoRng,
) -> Result<([u8; 32], Sender)> {
    let recipient = Deserializable::from_bytes(recipient).or(Err(TrustError::BadKey))?;
    let info = info::<H>(deployment);
    let (enc, sender): (_, Sender) =
        hpke::setup_sender_with_rng(&OpModeS::Base, &recipient, &info, rng)
            .or(Err(TrustError::BadKey))?;
    Ok((enc.to_bytes().into(), sender))
}

/// The other end of [`sender`].
pub fn receiver<H: Format>(
    key: &PrivateKey,
    deployment: &Digest,
    enc: &[u8; 32],
) -> Result<Receiver> {
    Deserializable::from_bytes(enc)
        .and_then(|enc| hpke::setup_receiver(&OpModeR::Base, key, &enc, &info::<H>(deployment)))
        .or(Err(TrustError::Unsealing(H::LABEL)))
}

fn info<H: Format>(deployment: &Digest) -> Vec<u8> {
    wire::labelled("HPKE info", &(H::LABEL, deployment))
}

/// What two ephemeral keys agree on, in the handshake with this `transcript`.
pub fn agree(ours: EphemeralSecret, theirs: [u8; 32], transcript: &Digest) -> Result<Hkdf<Sha256>> {
    let shared = ours.diffie_hellman(&theirs.into());
    if !shared.was_contributory() {
        return Err(TrustError::BadKey);
    }
    Ok(Hkdf::new(Some(transcript), shared.as_bytes()))
}

/// Fills a fixed number of bytes from a key derivation.
pub fn expand<const N: usize>(kdf: &Hkdf<Sha256>, info: &[u8]) -> Zeroizing<[u8; N]> {
    let mut bytes = Zeroizing::new([0; N]);
    kdf.expand(info, &mut *bytes).expect("a key is within HKDF's limit");
    bytes
}

/// A key and nonce for one message, derived as in RFC 9458, section 4.4.
pub struct OneTimeKey(Aes256Gcm, [u8; 12]);

impl OneTimeKey {
    pub fn derive(secret: &Secret, salt: &[u8]) -> Self {
        let kdf = Hkdf::new(Some(salt), &**secret);
        Self(Aes256Gcm::new((&*expand::<32>(&kdf, b"key")).into()), *expand(&kdf, b"nonce"))
    }
}

/// Encrypts in place.
pub trait Encrypt {
    fn encrypt(&mut self, header: &[u8], body: &mut [u8]) -> Option<Tag>;
}

/// Decrypts in place, and says whether the tag was right.
pub trait Decrypt {
    fn decrypt(&mut self, header: &[u8], body: &mut [u8], tag: &Tag) -> bool;
}

impl Encrypt for Sender {
    fn encrypt(&mut self, header: &[u8], body: &mut [u8]) -> Option<Tag> {
        Some(self.seal_inout_detached(body.into(), header).ok()?.to_bytes().into())
    }
}

impl Decrypt for Receiver {
    fn decrypt(&mut self, header: &[u8], body: &mut [u8], tag: &Tag) -> bool {
        AeadTag::from_bytes(tag)
            .and_then(|tag| self.open_inout_detached(body.into(), header, &tag))
            .is_ok()
    }
}

impl Encrypt for OneTimeKey {
    fn encrypt(&mut self, header: &[u8], body: &mut [u8]) -> Option<Tag> {
        Some(self.0.encrypt_inout_detached(&self.1.into(), header, body.into()).ok()?.into())
    }
}

impl Decrypt for OneTimeKey {
    fn decrypt(&mut self, header: &[u8], body: &mut [u8], tag: &Tag) -> bool {
        self.0.decrypt_inout_detached(&self.1.into(), header, body.into(), tag.into()).is_ok()
    }
}

/// The message whose plaintext is `parts`, one after the other.
pub fn seal(header: &impl Format, parts: &[&[u8]], key: &mut impl Encrypt) -> Result<Vec<u8>> {
    let header = wire::encode(header);
    let body_len: usize = parts.iter().map(|part| part.len()).sum();
    let mut message = wire::reserve(header.len() + body_len + TAG_SIZE)?;
    message.extend_from_slice(&header);
    parts.iter().for_each(|part| message.extend_from_slice(part));
    seal_in_place(&mut message, header.len(), key);
    Ok(message)
}

/// Encrypts all that follows the header, and appends the tag.
pub fn seal_in_place(message: &mut Vec<u8>, header_len: usize, key: &mut impl Encrypt) {
    let (header, body) = message.split_at_mut(header_len);
    let tag = key.encrypt(header, body).expect("our limits are far below AES-GCM's 64 GiB");
    message.extend_from_slice(&tag);
}

/// A message that has come in, and is not to be believed yet.
pub struct Envelope<'a> {
    label: &'static str,
    header: &'a [u8],
    body: &'a mut [u8],
    tag: &'a Tag,
}

impl<'a> Envelope<'a> {
    /// Reads the header, which says which key to use.
    pub fn split<H: Format + DeserializeOwned>(message: &'a mut [u8]) -> Result<(H, Self)> {
        let (parsed, rest) = wire::decode_prefix::<H>(message)?;
        let header_len = message.len() - rest.len();
        let (header, rest) = message.split_at_mut(header_len);
        let (body, tag) = rest.split_last_chunk_mut().ok_or(TrustError::Malformed(H::LABEL))?;
        Ok((parsed, Self { label: H::LABEL, header, body, tag }))
    }

    /// The plaintext. Once it is returned, the header is authentic too.
    pub fn open(self, key: &mut impl Decrypt) -> Result<&'a mut [u8]> {
        let authentic = key.decrypt(self.header, self.body, self.tag);
        authentic.then_some(self.body).ok_or(TrustError::Unsealing(self.label))
    }
}
