//! The keys that sign reports (AMD, "Versioned Chip Endorsement Key Certificate and KDS Interface").

use std::fmt;

use p384::ecdsa::VerifyingKey;
use x509_cert::der::Decode;
use x509_cert::der::asn1::{Ia5StringRef, ObjectIdentifier};

use super::x509::common_name;
use super::{Certificate, CertificateError, Product, Tcb};

const BOOT_LOADER: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.1");
const TEE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.2");
const SNP: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.3");
const MICROCODE: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.8");
const FMC: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.3.9");
const CHIP_ID: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.4");
const PROVIDER: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.3704.1.5");

/// The two kinds of key that sign reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    /// One chip's own.
    Vcek,
    /// One that AMD gave a cloud provider, to load into any of its chips.
    Vlek,
}

impl KeyKind {
    fn issuer(self, product: Product) -> String {
        match self {
            Self::Vcek => format!("SEV-{product}"),
            Self::Vlek => format!("SEV-VLEK-{product}"),
        }
    }
}

impl fmt::Display for KeyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vcek => "VCEK",
            Self::Vlek => "VLEK",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Its ID, padded with zeros as in a report.
    Chip([u8; 64]),
    Provider(String),
}

/// What the certificate of a VCEK or VLEK claims. [`Roots`](super::Roots) say whether it is true.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClaimedKey {
    pub(super) key: VerifyingKey,
    pub(super) product: Product,
    pub(super) tcb: Tcb,
    pub(super) holder: Holder,
    pub(super) certificate: Certificate,
}

impl ClaimedKey {
    /// Reads AMD's extensions.
    pub fn new(certificate: Certificate) -> Result<Self, CertificateError> {
        let issuer = common_name(certificate.issuer());
        let (kind, product) = ([KeyKind::Vcek, KeyKind::Vlek].into_iter())
            .flat_map(|kind| Product::ALL.map(|product| (kind, product)))
            .find(|(kind, product)| kind.issuer(*product) == issuer)
            .ok_or(CertificateError::UnknownIssuer(issuer))?;

        let contents = &certificate.0.tbs_certificate;
        let extension = |id| {
            let mut extensions = contents.extensions.iter().flatten();
            extensions.find(|found| found.extn_id == id).map(|found| found.extn_value.as_bytes())
        };
        let missing = CertificateError::Missing;
        let version =
            |id, name| extension(id).and_then(|der| u8::from_der(der).ok()).ok_or(missing(name));
        let tcb = Tcb {
            fmc: if product == Product::Turin { version(FMC, "FMC version")? } else { 0 },
            boot_loader: version(BOOT_LOADER, "boot loader version")?,
            tee: version(TEE, "TEE version")?,
            snp: version(SNP, "SNP version")?,
            microcode: version(MICROCODE, "microcode version")?,
        };

        let holder = match kind {
            KeyKind::Vcek => {
                let id = extension(CHIP_ID).filter(|id| id.len() == product.chip_id_size());
                let id = id.ok_or(missing("chip ID"))?;
                let mut padded = [0; 64];
                padded[..id.len()].copy_from_slice(id);
                Holder::Chip(padded)
            }
            KeyKind::Vlek => {
                let name = extension(PROVIDER).and_then(|der| Ia5StringRef::from_der(der).ok());
                Holder::Provider(name.ok_or(missing("provider's name"))?.to_string())
            }
        };

        let key = contents.subject_public_key_info.subject_public_key.raw_bytes();
        let key = VerifyingKey::from_sec1_bytes(key).or(Err(missing("P-384 key")))?;
        Ok(Self { key, product, tcb, holder, certificate })
    }

    /// Whether it is a chip's or a provider's.
    pub fn kind(&self) -> KeyKind {
        match self.holder {
            Holder::Chip(_) => KeyKind::Vcek,
            Holder::Provider(_) => KeyKind::Vlek,
        }
    }

    /// The generation of the chips that hold it.
    pub fn product(&self) -> Product {
        self.product
    }

    /// The firmware that it is for.
    pub fn tcb(&self) -> Tcb {
        self.tcb
    }
}

impl fmt::Display for ClaimedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let product = self.product;
        match &self.holder {
            Holder::Chip(id) => {
                let id = hex::encode(&id[..product.chip_id_size()]);
                write!(f, "the VCEK of the {product} chip {id}")
            }
            Holder::Provider(name) => write!(f, "a {product} VLEK of {name:?}"),
        }
    }
}
