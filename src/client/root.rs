//! Whose signature on a report counts, and where the proof of that comes from.

use std::time::SystemTime;

use hushfire_protocol::trust::Realm;
use hushfire_sev::{
    Certificate, CertificateError, ClaimedKey, Endorsement, Expected, KeyKind, Report, ReportError,
    RevocationList, Roots, Signer,
};

use crate::{Error, KeyService};

/// Whose signature on a report counts.
pub enum Root {
    /// The simulator's. Its key is public, so nothing is protected.
    Simulator,
    /// That of a key that AMD has certified.
    Amd(Box<Amd>),
}

/// What ties a report to AMD's root. The default holds nothing, and refuses every report.
pub struct Amd {
    /// What is believed without proof.
    pub roots: Roots,
    /// The VCEKs and VLEKs that are at hand.
    pub keys: Vec<ClaimedKey>,
    /// The issuers of those VLEKs.
    pub issuers: Vec<Certificate>,
    /// Revocation lists. If there is any, there has to be one for the report's root.
    pub lists: Vec<RevocationList>,
    /// Where to get a VCEK, or a VLEK's issuer, that is not at hand.
    pub fetch_certificates: Option<KeyService>,
    /// Where to get a revocation list that is not at hand.
    pub fetch_lists: Option<KeyService>,
}

impl Root {
    /// The realm of the monitors that it vouches for.
    pub fn realm(&self) -> Realm {
        match self {
            Self::Simulator => Realm::Simulated,
            Self::Amd(_) => Realm::Real,
        }
    }

    /// Makes every check of `report` at the time `now`. Gives its key, unless it is simulated.
    pub fn verify(
        &self,
        report: &Report,
        expected: &Expected,
        now: SystemTime,
    ) -> Result<Option<Endorsement>, Error> {
        self.check_realm(report)?;
        let Self::Amd(amd) = self else {
            report.verify(expected, Signer::Simulator)?;
            return Ok(None);
        };
        let endorsement = amd.endorse(report, now)?;
        report.verify(expected, Signer::Chip(&endorsement))?;
        amd.check_revocation(&endorsement, now)?;
        Ok(Some(endorsement))
    }

    /// Refuses a simulated report before anything is fetched for it.
    pub(crate) fn check_realm(&self, report: &Report) -> Result<(), ReportError> {
        match self {
            Self::Amd(_) if report.is_simulated() => Err(ReportError::Simulated),
            _ => Ok(()),
        }
    }
}

impl Default for Amd {
    fn default() -> Self {
        Self {
            roots: Roots::amd(),
            keys: Vec::new(),
            issuers: Vec::new(),
            lists: Vec::new(),
            fetch_certificates: None,
            fetch_lists: None,
        }
    }
}

impl Amd {
    /// Takes the certificates in a file: VCEKs, VLEKs and their issuers, in any order.
    pub fn add_certificates(&mut self, pem_or_der: &[u8]) -> Result<(), CertificateError> {
        for certificate in Certificate::parse_all(pem_or_der)? {
            if certificate.is_authority() {
                self.issuers.push(certificate);
            } else {
                self.keys.push(ClaimedKey::new(certificate)?);
            }
        }
        Ok(())
    }

    /// Finds the key that signed `report`, and checks its chain.
    fn endorse(&self, report: &Report, now: SystemTime) -> Result<Endorsement, Error> {
        let mut refusal = match &self.keys[..] {
            [only] => report.check_names(only).err().map_or(Error::NoCertificate, Error::from),
            _ => Error::NoCertificate,
        };
        // A certificate may be there twice, old and renewed, and VLEKs may share a TCB.
        for key in self.keys.iter().filter(|key| report.check_names(key).is_ok()) {
            let signed = report.check_signed_with(key).map_err(Error::from);
            match signed.and_then(|()| self.endorse_key(key, now)) {
                Ok(endorsement) => return Ok(endorsement),
                Err(error) => refusal = error,
            }
        }
        match (&self.fetch_certificates, report.key_kind()?) {
            (Some(service), KeyKind::Vcek) => service.vcek(report, &self.roots, now),
            _ => Err(refusal),
        }
    }

    fn endorse_key(&self, key: &ClaimedKey, now: SystemTime) -> Result<Endorsement, Error> {
        match (self.roots.endorse(key, &self.issuers, now), &self.fetch_certificates) {
            (Err(CertificateError::NoIssuer(_)), Some(service)) => {
                service.endorse_vlek(key, &self.roots, now)
            }
            (endorsed, _) => Ok(endorsed?),
        }
    }

    fn check_revocation(&self, endorsement: &Endorsement, now: SystemTime) -> Result<(), Error> {
        let mut lists: Vec<_> =
            self.lists.iter().filter(|list| list.concerns(endorsement)).cloned().collect();
        if lists.is_empty() {
            lists = match &self.fetch_lists {
                Some(service) => vec![service.revocation_list(endorsement, now)?],
                // Another root's list fails the check below.
                None => self.lists.clone(),
            };
        }
        Ok(lists.iter().try_for_each(|list| list.check(endorsement, now))?)
    }
}
