//! A chip's certificate (AMD, "Versioned Chip Endorsement Key Certificate and KDS Interface").

use std::time::SystemTime;

use p384::ecdsa::VerifyingKey;
use sev::certs::snp::{Certificate as AmdCertificate, Verifiable, builtin};
use x509_cert::Certificate;
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{Decode, DecodePem};

use super::tcb::{Product, Tcb};

const BOOT_LOADER: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.1");
const TEE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.2");
const SNP: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.3");
const MICROCODE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.8");
const FMC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.9");
const CHIP_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.4");

/// Each product's root key (ARK) and the signing key (ASK) that issues its VCEKs, as PEM.
const PINNED: [(Product, &[u8], &[u8]); 3] = [
    (Product::Milan, builtin::milan::ARK, builtin::milan::ASK),
    (Product::Genoa, builtin::genoa::ARK, builtin::genoa::ASK),
    (Product::Turin, builtin::turin::ARK, builtin::turin::ASK),
];

/// Why a certificate is not accepted as a VCEK.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum VcekError {
    #[error("the VCEK is not one X.509 certificate, in DER or in PEM as UTF-8 text")]
    Encoding,
    #[error("the certificate is not a VCEK of a Milan, Genoa or Turin chip: its issuer is {0:?}")]
    UnknownIssuer(String),
    #[error("the VCEK is not signed by AMD")]
    Signature,
    #[error("the certificate {subject:?} is valid only from {from} to {until}")]
    Dates { subject: String, from: String, until: String },
    #[error("the VCEK has no valid {0}")]
    Missing(&'static str),
}

/// A chip's public key for one TCB, which AMD has vouched for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Vcek {
    pub(super) key: VerifyingKey,
    pub(super) product: Product,
    pub(super) tcb: Tcb,
    pub(super) chip_id: [u8; 64],
}

impl Vcek {
    /// Reads a certificate, and checks that it chains to one of AMD's roots at the time `now`.
    ///
    /// AMD's revocation list is not consulted. A VCEK is revoked by raising the TCB floor.
    pub fn parse(pem_or_der: &[u8], now: SystemTime) -> Result<Self, VcekError> {
        let text = pem_or_der.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem_or_der);
        let vcek = Certificate::from_der(pem_or_der)
            .or_else(|_| Certificate::from_pem(text.trim_ascii()))
            .map_err(|_| VcekError::Encoding)?;
        let product = check_chain(&vcek, now)?;

        let extension = |id| {
            let mut extensions = vcek.tbs_certificate.extensions.iter().flatten();
            extensions.find(|found| found.extn_id == id).map(|found| found.extn_value.as_bytes())
        };
        let version = |id, name| {
            extension(id).and_then(|der| u8::from_der(der).ok()).ok_or(VcekError::Missing(name))
        };
        let tcb = Tcb {
            fmc: if product == Product::Turin { version(FMC, "FMC version")? } else { 0 },
            boot_loader: version(BOOT_LOADER, "boot loader version")?,
            tee: version(TEE, "TEE version")?,
            snp: version(SNP, "SNP version")?,
            microcode: version(MICROCODE, "microcode version")?,
        };

        // A report pads Turin's shorter ID with zeros.
        let len = if product == Product::Turin { 8 } else { 64 };
        let id = extension(CHIP_ID).filter(|id| id.len() == len);
        let mut chip_id = [0; 64];
        chip_id[..len].copy_from_slice(id.ok_or(VcekError::Missing("chip ID"))?);

        let key = vcek.tbs_certificate.subject_public_key_info.subject_public_key.raw_bytes();
        let key =
            VerifyingKey::from_sec1_bytes(key).map_err(|_| VcekError::Missing("P-384 key"))?;
        Ok(Self { key, product, tcb, chip_id })
    }
}

fn check_chain(vcek: &Certificate, now: SystemTime) -> Result<Product, VcekError> {
    let pinned = |pem| Certificate::from_pem(pem).expect("the pinned certificates are well-formed");
    let issuer = &vcek.tbs_certificate.issuer;
    let (product, ark, ask) = (PINNED.into_iter())
        .map(|(product, ark, ask)| (product, pinned(ark), pinned(ask)))
        .find(|(_, _, ask)| ask.tbs_certificate.subject == *issuer)
        .ok_or_else(|| VcekError::UnknownIssuer(issuer.to_string()))?;

    let chain = [ark, ask, vcek.clone()];
    for [signer, signed] in chain.clone().map(AmdCertificate::from).array_windows() {
        (signer, signed).verify().map_err(|_| VcekError::Signature)?;
    }
    for certificate in chain.map(|certificate| certificate.tbs_certificate) {
        let (from, until) = (certificate.validity.not_before, certificate.validity.not_after);
        if !(from.to_system_time()..=until.to_system_time()).contains(&now) {
            let subject = certificate.subject.to_string();
            return Err(VcekError::Dates {
                subject,
                from: from.to_string(),
                until: until.to_string(),
            });
        }
    }
    Ok(product)
}
