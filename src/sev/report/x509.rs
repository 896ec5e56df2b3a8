//! Certificates as files hold them, and the signatures on them.

use std::time::SystemTime;

use rsa::pss::{Signature, VerifyingKey};
use rsa::sha2::Sha384;
use rsa::signature::Verifier;
use x509_cert::der::asn1::{AnyRef, BitString};
use x509_cert::der::referenced::OwnedToRef;
use x509_cert::der::{DecodeOwned, Encode, Reader, SliceReader, Tagged};
use x509_cert::name::Name;
use x509_cert::time::Time;

use super::Product;

/// Over twice what AMD's certificates need.
const MAX_DEPTH: u8 = 16;

/// Why a certificate or a revocation list is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum CertificateError {
    #[error("it is not an X.509 {0}, in DER or in PEM")]
    Encoding(&'static str),
    #[error(
        "the certificate is not a VCEK or VLEK of a Milan, Genoa or Turin chip: its issuer is {0:?}"
    )]
    UnknownIssuer(String),
    #[error("the certificate has no valid {0}")]
    Missing(&'static str),
    #[error("the VLEK cannot be checked without the certificate of its issuer, SEV-VLEK-{0}")]
    NoIssuer(Product),
    #[error("{0} is not signed by AMD")]
    Signature(String),
    #[error("{what} is valid only from {from} to {until}")]
    Dates { what: String, from: String, until: String },
    #[error("the revocation list is {found:?}'s, not {expected:?}'s")]
    OtherList { found: String, expected: String },
    #[error("the revocation list {0}")]
    UnusableList(&'static str),
    #[error("AMD has revoked {0}")]
    Revoked(String),
}

/// An X.509 certificate that nothing has vouched for yet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate(pub(super) x509_cert::Certificate);

impl Certificate {
    /// Reads one certificate in DER, or any number in PEM.
    pub fn parse_all(pem_or_der: &[u8]) -> Result<Vec<Self>, CertificateError> {
        Ok(decode(pem_or_der, "certificate")?.into_iter().map(Self).collect())
    }

    /// Whether it is one that issues others: a root, an ASK or an ASVK.
    pub fn is_authority(&self) -> bool {
        let constraints = self.0.tbs_certificate.get::<x509_cert::ext::pkix::BasicConstraints>();
        constraints.is_ok_and(|found| found.is_some_and(|(_, constraints)| constraints.ca))
    }

    pub(super) fn subject(&self) -> &Name {
        &self.0.tbs_certificate.subject
    }

    pub(super) fn issuer(&self) -> &Name {
        &self.0.tbs_certificate.issuer
    }

    pub(super) fn describe(&self) -> String {
        format!("the certificate {:?}", common_name(self.subject()))
    }

    /// Checks that `issuer` signed it, and that it is in date.
    pub(super) fn check(&self, issuer: &Self, now: SystemTime) -> Result<(), CertificateError> {
        if !issuer.has_signed(&self.0.tbs_certificate, &self.0.signature) {
            return Err(CertificateError::Signature(self.describe()));
        }
        self.check_dates(now)
    }

    pub(super) fn check_dates(&self, now: SystemTime) -> Result<(), CertificateError> {
        let validity = self.0.tbs_certificate.validity;
        check_dates(self.describe(), validity.not_before, validity.not_after, now)
    }

    /// AMD signs with RSA-PSS and SHA-384 alone, so what `content` says of that is not heeded.
    pub(super) fn has_signed(&self, content: &impl Encode, signature: &BitString) -> bool {
        let check = || {
            let key = self.0.tbs_certificate.subject_public_key_info.owned_to_ref();
            let key = VerifyingKey::<Sha384>::new(key.try_into().ok()?);
            let signature = Signature::try_from(signature.as_bytes()?).ok()?;
            key.verify(&content.to_der().ok()?, &signature).ok()
        };
        check().is_some()
    }
}

/// One or more of `what`.
pub fn decode<T: DecodeOwned>(
    pem_or_der: &[u8],
    what: &'static str,
) -> Result<Vec<T>, CertificateError> {
    if let Some(only) = from_der(pem_or_der) {
        return Ok(vec![only]);
    }
    let blocks = pem::parse_many(pem_or_der).ok().filter(|blocks| !blocks.is_empty());
    blocks
        .and_then(|blocks| blocks.iter().map(|it| from_der(it.contents())).collect())
        .ok_or(CertificateError::Encoding(what))
}

/// Decodes one value, in memory that its own size bounds.
pub fn from_der<T: DecodeOwned>(der: &[u8]) -> Option<T> {
    check_lengths(der, MAX_DEPTH).and_then(|()| T::from_der(der).ok())
}

/// `der` allocates a value's stated length, of up to 256 MiB, before it sees that the bytes are missing.
fn check_lengths(der: &[u8], depth: u8) -> Option<()> {
    let mut reader = SliceReader::new(der).ok()?;
    while !reader.is_finished() {
        let value: AnyRef = reader.decode().ok()?;
        if value.tag().is_constructed() {
            check_lengths(value.value(), depth.checked_sub(1)?)?;
        }
    }
    Some(())
}

pub fn check_dates(
    what: String,
    from: Time,
    until: Time,
    now: SystemTime,
) -> Result<(), CertificateError> {
    if (from.to_system_time()..=until.to_system_time()).contains(&now) {
        return Ok(());
    }
    Err(CertificateError::Dates { what, from: from.to_string(), until: until.to_string() })
}

/// The part of a name that tells AMD's certificates apart, or all of a name that lacks it.
pub fn common_name(name: &Name) -> String {
    let mut parts = name.0.iter().map(ToString::to_string);
    parts.find_map(|part| Some(part.strip_prefix("CN=")?.to_owned())).unwrap_or(name.to_string())
}
