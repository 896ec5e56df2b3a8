//! Signs and seals any bytes, as a party with a valid key could. The product does so only for values.

use aes_gcm::{AeadInOut, Aes256Gcm, KeyInit};
use coset::{CoseSign1, CoseSign1Builder, HeaderBuilder, TaggedCborSerializable, iana};
use ed25519_dalek::{Signer, SigningKey};
use hkdf::Hkdf;
use hpke::aead::AesGcm256;
use hpke::kdf::HkdfSha256;
use hpke::kem::X25519HkdfSha256;
use hpke::{Deserializable, OpModeS, Serializable};
use hushfire_protocol::trust::{Pending, SignedDeployment};
use rand_core::Rng;
use serde::Serialize;
use sha2::Sha256;

use super::rng;

const TAG_SIZE: usize = 16;

fn labelled(label: &str, value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(&(*b"hushfire", label, 1_u8, value)).unwrap()
}

/// `signer` is the seed of the generator that made the party's keys, its signing key first.
pub fn sign(payload: &[u8], signer: u64) -> Vec<u8> {
    let mut key = [0; 32];
    rng(signer).fill_bytes(&mut key);
    let header = HeaderBuilder::new().algorithm(iana::Algorithm::EdDSA).build();
    let unsigned = CoseSign1Builder::new().protected(header).payload(payload.into());
    let sign = |bytes: &[u8]| SigningKey::from_bytes(&key).sign(bytes).to_bytes().into();
    unsigned.create_signature(&[], sign).build().to_tagged_vec().unwrap()
}

/// The other end of [`sign`].
pub fn payload(signed: &[u8]) -> Vec<u8> {
    CoseSign1::from_tagged_slice(signed).unwrap().payload.unwrap()
}

/// What anyone can seal to a deployment's function key.
#[derive(Clone, Copy)]
pub enum Sealed {
    Call,
    Function,
}

impl Sealed {
    /// There is none if the key is not one that HPKE takes.
    pub fn seal(self, plaintext: &[u8], deployment: &SignedDeployment) -> Option<Vec<u8>> {
        let key = Deserializable::from_bytes(&deployment.policy().function_key).ok()?;
        let info = labelled("HPKE info", &(self.label(), deployment.hash()));
        let setup = hpke::setup_sender_with_rng::<AesGcm256, HkdfSha256, X25519HkdfSha256>;
        let (enc, mut sender) = setup(&OpModeS::Base, &key, &info, &mut rng(0)).ok()?;
        let header = self.header(deployment.hash(), enc.to_bytes().into());
        let mut body = plaintext.to_vec();
        let tag = sender.seal_inout_detached(body.as_mut_slice().into(), &header).unwrap();
        Some([&header[..], &body, &tag.to_bytes()[..]].concat())
    }

    /// What is left of a message that a gate has opened in place.
    pub fn plaintext(self, opened: &[u8]) -> &[u8] {
        &opened[self.header(&[0; 32], [0; 32]).len()..opened.len() - TAG_SIZE]
    }

    fn label(self) -> &'static str {
        match self {
            Self::Call => "sealed call",
            Self::Function => "sealed function",
        }
    }

    fn header(self, deployment: &[u8; 32], enc: [u8; 32]) -> Vec<u8> {
        match self {
            // The first route has no session.
            Self::Call => labelled(self.label(), &(0_u8, deployment, enc)),
            Self::Function => labelled(self.label(), &(deployment, enc)),
        }
    }
}

/// A reply to the call of `pending`, which its provider could seal.
pub fn seal_reply(plaintext: &[u8], pending: &Pending) -> Vec<u8> {
    // It ends with the reply's secret and context.
    let state = postcard::to_allocvec(pending).unwrap();
    let (secret, context) = state[state.len() - 64..].split_at(32);
    let (fresh, mut key, mut nonce) = ([0_u8; 32], [0; 32], [0; 12]);
    let kdf = Hkdf::<Sha256>::new(Some(&[context, &fresh].concat()), secret);
    kdf.expand(b"key", &mut key).and_then(|()| kdf.expand(b"nonce", &mut nonce)).unwrap();
    let (header, mut body) = (labelled("sealed reply", &fresh), plaintext.to_vec());
    let cipher = Aes256Gcm::new(&key.into());
    let tag = cipher.encrypt_inout_detached(&nonce.into(), &header, body.as_mut_slice().into());
    [&header[..], &body, &tag.unwrap()[..]].concat()
}

/// The plaintext of a reply with no log.
pub fn reply(output: &[u8], receipt: &[u8], profile: &[u8]) -> Vec<u8> {
    let trailer = labelled("reply", &(output.len(), receipt, profile));
    [output, &trailer, &(trailer.len() as u16).to_le_bytes()].concat()
}
