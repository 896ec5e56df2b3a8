//! AMD's revocation lists (RFC 5280, section 5), one for each root.
//!
//! They name issuers only. Every VCEK has the serial number 0, and is shut out by a TCB floor.

use std::time::SystemTime;

use x509_cert::crl::CertificateList;

use super::x509::{self, common_name};
use super::{CertificateError, Endorsement};

const WHAT: &str = "the revocation list";

/// A revocation list that nothing has vouched for yet.
#[derive(Clone, Debug)]
pub struct RevocationList(CertificateList);

impl RevocationList {
    /// Reads one list in DER, or any number in PEM.
    pub fn parse_all(pem_or_der: &[u8]) -> Result<Vec<Self>, CertificateError> {
        Ok(x509::decode(pem_or_der, "revocation list")?.into_iter().map(Self).collect())
    }

    /// Whether it claims to come from the root of `endorsement`.
    pub fn concerns(&self, endorsement: &Endorsement) -> bool {
        self.0.tbs_cert_list.issuer == *endorsement.root.subject()
    }

    /// Checks that the root of `endorsement` signed it, and that it is in force at `now`.
    pub fn check_genuine(
        &self,
        endorsement: &Endorsement,
        now: SystemTime,
    ) -> Result<(), CertificateError> {
        let (list, root) = (&self.0.tbs_cert_list, &endorsement.root);
        if !self.concerns(endorsement) {
            let (found, expected) = (common_name(&list.issuer), common_name(root.subject()));
            return Err(CertificateError::OtherList { found, expected });
        }
        if !root.has_signed(list, &self.0.signature) {
            return Err(CertificateError::Signature(WHAT.into()));
        }
        // Such an extension would make it a partial list, or a list of changes.
        if list.crl_extensions.iter().flatten().any(|extension| extension.critical) {
            return Err(CertificateError::UnusableList("has a critical extension"));
        }
        let until = list.next_update.ok_or(CertificateError::UnusableList("never expires"))?;
        x509::check_dates(WHAT.into(), list.this_update, until, now)
    }

    /// Checks that it is genuine, and does not revoke the issuer of `endorsement`.
    pub fn check(
        &self,
        endorsement: &Endorsement,
        now: SystemTime,
    ) -> Result<(), CertificateError> {
        self.check_genuine(endorsement, now)?;
        let issuer = &endorsement.issuer;
        let mut revoked = self.0.tbs_cert_list.revoked_certificates.iter().flatten();
        if revoked.any(|entry| entry.serial_number == issuer.0.tbs_certificate.serial_number) {
            return Err(CertificateError::Revoked(issuer.describe()));
        }
        Ok(())
    }
}
