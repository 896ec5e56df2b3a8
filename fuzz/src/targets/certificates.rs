//! A chip's certificate and a revocation list, as they are or signed by AMD. A report may pass only
//! by the chip's own key, and by a list that does not revoke its issuer.

use std::sync::LazyLock;

use hushfire_client::Root;
use hushfire_sev::{Report, RevocationList, from_der};
use x509_cert::TbsCertificate;
use x509_cert::crl::TbsCertList;
use x509_cert::der::Encode;
use x509_cert::der::pem::{self, LineEnding};

use crate::support::amd::{self, ASK_SERIAL, REPORT};
use crate::support::tagged;

const CERTIFICATE: u8 = 0;
const LIST: u8 = 1;
const CERTIFICATE_TO_SIGN: u8 = 2;
const LIST_TO_SIGN: u8 = 3;

static VCEK: LazyLock<Vec<u8>> = LazyLock::new(|| amd::certify(amd::vcek()));
static CRL: LazyLock<Vec<u8>> = LazyLock::new(|| amd::publish(amd::list()));

pub fn seeds() -> Vec<Vec<u8>> {
    let text = pem::encode_string("CERTIFICATE", LineEnding::CRLF, &VCEK).unwrap();
    vec![
        tagged(&[CERTIFICATE], &VCEK),
        tagged(&[CERTIFICATE], text.as_bytes()),
        tagged(&[LIST], &CRL),
        tagged(&[CERTIFICATE_TO_SIGN], &amd::vcek().to_der().unwrap()),
        tagged(&[LIST_TO_SIGN], &amd::list().to_der().unwrap()),
    ]
}

pub fn run(input: &[u8]) -> bool {
    let Some((&kind, bytes)) = input.split_first() else { return false };
    match kind {
        CERTIFICATE => vouch(bytes, &CRL),
        LIST => vouch(&VCEK, bytes),
        CERTIFICATE_TO_SIGN if let Some(contents) = from_der::<TbsCertificate>(bytes) => {
            let key = contents.subject_public_key_info.subject_public_key.clone();
            let own = amd::vcek().subject_public_key_info.subject_public_key;
            let passes = vouch(&amd::certify(contents), &CRL);
            // Their first bytes say whether Y follows X.
            assert!(!passes || key.raw_bytes()[1..49] == own.raw_bytes()[1..49]);
            passes
        }
        LIST_TO_SIGN if let Some(contents) = from_der::<TbsCertList>(bytes) => {
            let mut revoked = contents.revoked_certificates.iter().flatten();
            let revokes = revoked.any(|it| it.serial_number.as_bytes() == [ASK_SERIAL]);
            let passes = vouch(&VCEK, &amd::publish(contents));
            assert!(!(passes && revokes));
            passes
        }
        _ => false,
    }
}

fn vouch(certificates: &[u8], lists: &[u8]) -> bool {
    let mut believer = amd::believer();
    let Ok(lists) = believer.add_certificates(certificates).and(RevocationList::parse_all(lists))
    else {
        return false;
    };
    believer.lists = lists;
    let report = Report::parse(&*REPORT).unwrap();
    Root::Amd(believer.into()).verify(&report, &amd::expected(), amd::now()).is_ok()
}
