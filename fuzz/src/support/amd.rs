//! A stand-in for AMD: one RSA key that signs whatever it is given, and a Milan chip.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use hushfire_client::Amd;
use hushfire_protocol::guest_message::REPORT_SIZE;
use hushfire_sev::{Certificate, Expected, Product, Roots};
use p384::ecdsa::signature::Signer;
use p384::ecdsa::{Signature, SigningKey};
use rsa::rand_core::OsRng;
use rsa::sha2::{Digest, Sha384};
use rsa::{BigUint, Pss, RsaPrivateKey};
use x509_cert::crl::{CertificateList, RevokedCert, TbsCertList};
use x509_cert::der::Encode;
use x509_cert::der::asn1::{BitString, OctetString};
use x509_cert::ext::Extension;
use x509_cert::spki::{AlgorithmIdentifierOwned, SubjectPublicKeyInfoOwned as PublicKey};
use x509_cert::time::{Time, Validity};
use x509_cert::{TbsCertificate, Version};

use super::parties::{LAUNCH_DIGEST, simulated_report};

pub const CHIP_ID: [u8; 64] = [0xc1; 64];
pub const ASK_SERIAL: u8 = 2;
pub const SIGNATURE_OFFSET: usize = 0x2a0;

/// Its primes are 3^330 + 140 and 5^230 + 544, so it takes no time to make.
static AUTHORITY: LazyLock<RsaPrivateKey> = LazyLock::new(|| {
    let power = |base: u8, exponent| {
        (0..exponent).fold(BigUint::from(1_u8), |it, _| it * BigUint::from(base))
    };
    let (p, q) = (power(3, 330) + BigUint::from(140_u32), power(5, 230) + BigUint::from(544_u32));
    RsaPrivateKey::from_p_q(p, q, 65_537_u32.into()).unwrap()
});
static CHIP: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_slice(&[1; 48]).unwrap());

pub fn now() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 30)
}

pub fn expected() -> Expected {
    Expected::new(LAUNCH_DIGEST, [2; 64])
}

/// Believes the stand-in's root, and fetches nothing.
pub fn believer() -> Amd {
    static ROOTS: LazyLock<Roots> = LazyLock::new(|| {
        let [ark, ask] = [("ARK-Milan", 1), ("SEV-Milan", ASK_SERIAL)].map(|(name, serial)| {
            let key = PublicKey::from_key(AUTHORITY.to_public_key()).unwrap();
            let signed = certify(contents(name, "ARK-Milan", serial, key));
            Certificate::parse_all(&signed).unwrap().remove(0)
        });
        Roots::other(Product::Milan, ark, ask)
    });
    let (keys, issuers, lists, fetch_certificates, fetch_lists) = Default::default();
    Amd { roots: ROOTS.clone(), keys, issuers, lists, fetch_certificates, fetch_lists }
}

pub fn vcek() -> TbsCertificate {
    let extension = |(arc, value): (&str, &[u8])| Extension {
        extn_id: format!("1.3.6.1.4.1.3704.1.{arc}").parse().unwrap(),
        critical: false,
        extn_value: OctetString::new(value).unwrap(),
    };
    let zero = &0_u8.to_der().unwrap()[..];
    let values = [("3.1", zero), ("3.2", zero), ("3.3", zero), ("3.8", zero), ("4", &CHIP_ID[..])];
    let key = PublicKey::from_key(*CHIP.verifying_key()).unwrap();
    let extensions = Some(values.map(extension).into());
    TbsCertificate { extensions, ..contents("SEV-VCEK", "SEV-Milan", 0, key) }
}

/// It revokes another issuer than the chip's.
pub fn list() -> TbsCertList {
    let TbsCertificate { signature, validity, .. } = vcek();
    let (serial_number, revocation_date) = ((ASK_SERIAL + 1).into(), validity.not_before);
    let revoked = RevokedCert { serial_number, revocation_date, crl_entry_extensions: None };
    TbsCertList {
        version: Version::V2,
        signature,
        issuer: "CN=ARK-Milan".parse().unwrap(),
        this_update: validity.not_before,
        next_update: Some(validity.not_after),
        revoked_certificates: Some(vec![revoked]),
        crl_extensions: None,
    }
}

pub fn certify(tbs_certificate: TbsCertificate) -> Vec<u8> {
    let (signature_algorithm, signature) = (pss(), sign(&tbs_certificate));
    x509_cert::Certificate { tbs_certificate, signature_algorithm, signature }.to_der().unwrap()
}

pub fn publish(tbs_cert_list: TbsCertList) -> Vec<u8> {
    let (signature_algorithm, signature) = (pss(), sign(&tbs_cert_list));
    CertificateList { tbs_cert_list, signature_algorithm, signature }.to_der().unwrap()
}

/// The chip's report, which is as [`expected`].
pub static REPORT: LazyLock<[u8; REPORT_SIZE]> = LazyLock::new(|| {
    let mut report = simulated_report([2; 64]);
    report[0x1a0..0x1e0].copy_from_slice(&CHIP_ID);
    sign_report(&report[..SIGNATURE_OFFSET])
});

/// The chip's report that starts with `fields`.
pub fn sign_report(fields: &[u8]) -> [u8; REPORT_SIZE] {
    let mut report = [0; REPORT_SIZE];
    report[..SIGNATURE_OFFSET].iter_mut().zip(fields).for_each(|(to, from)| *to = *from);
    let signature: Signature = CHIP.sign(&report[..SIGNATURE_OFFSET]);
    let (r, s) = signature.split_bytes();
    for (offset, mut scalar) in [(0, r), (72, s)] {
        scalar.reverse();
        report[SIGNATURE_OFFSET + offset..][..48].copy_from_slice(&scalar);
    }
    report
}

fn contents(subject: &str, issuer: &str, serial: u8, key: PublicKey) -> TbsCertificate {
    let not_before = Time::try_from(SystemTime::UNIX_EPOCH).unwrap();
    TbsCertificate {
        version: Version::V3,
        serial_number: serial.into(),
        signature: pss(),
        issuer: format!("CN={issuer}").parse().unwrap(),
        validity: Validity { not_before, not_after: Time::INFINITY },
        subject: format!("CN={subject}").parse().unwrap(),
        subject_public_key_info: key,
        issuer_unique_id: None,
        subject_unique_id: None,
        extensions: None,
    }
}

fn pss() -> AlgorithmIdentifierOwned {
    AlgorithmIdentifierOwned { oid: "1.2.840.113549.1.1.10".parse().unwrap(), parameters: None }
}

fn sign(contents: &impl Encode) -> BitString {
    let hash = Sha384::digest(contents.to_der().unwrap());
    let signature = AUTHORITY.sign_with_rng(&mut OsRng, Pss::new::<Sha384>(), &hash);
    BitString::new(0, signature.unwrap()).unwrap()
}
