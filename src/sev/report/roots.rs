//! The chain from AMD's root key (ARK), through an issuer (ASK or ASVK), to a VCEK or VLEK.

use std::time::SystemTime;

use sev::certs::snp::builtin::{genoa, milan, turin};

use super::{Certificate, CertificateError, ClaimedKey, KeyKind, Product};

/// The certificates that are believed without proof.
#[derive(Clone, Debug)]
pub struct Roots(Vec<Pinned>);

#[derive(Clone, Debug)]
struct Pinned {
    product: Product,
    ark: Certificate,
    ask: Certificate,
}

/// A key that AMD has vouched for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endorsement {
    pub(super) key: ClaimedKey,
    pub(super) issuer: Certificate,
    pub(super) root: Certificate,
}

impl Roots {
    /// AMD's, as the `sev` crate holds them.
    pub fn amd() -> Self {
        let pinned = |product, ark, ask| {
            let only = |pem| Certificate::parse_all(pem).expect("it is well-formed").remove(0);
            Pinned { product, ark: only(ark), ask: only(ask) }
        };
        Self(vec![
            pinned(Product::Milan, milan::ARK, milan::ASK),
            pinned(Product::Genoa, genoa::ARK, genoa::ASK),
            pinned(Product::Turin, turin::ARK, turin::ASK),
        ])
    }

    /// Another root and issuer of VCEKs, for one product. Whoever has their keys can forge reports.
    pub fn other(product: Product, ark: Certificate, ask: Certificate) -> Self {
        Self(vec![Pinned { product, ark, ask }])
    }

    /// Checks the chain of `key` at the time `now`. A VLEK's issuer has to be among `issuers`.
    ///
    /// A VCEK's is always the pinned one, so nobody can bring back an ASK that AMD has replaced.
    pub fn endorse(
        &self,
        key: &ClaimedKey,
        issuers: &[Certificate],
        now: SystemTime,
    ) -> Result<Endorsement, CertificateError> {
        let leaf = &key.certificate;
        let Pinned { ark, ask, .. } = (self.0.iter().find(|it| it.product == key.product))
            .ok_or_else(|| CertificateError::Signature(leaf.describe()))?;
        let issuer = match key.kind() {
            KeyKind::Vcek => ask,
            KeyKind::Vlek => (issuers.iter())
                .find(|issuer| issuer.is_authority() && issuer.subject() == leaf.issuer())
                .ok_or(CertificateError::NoIssuer(key.product))?,
        };
        ark.check_dates(now)?;
        issuer.check(ark, now)?;
        leaf.check(issuer, now)?;
        Ok(Endorsement { key: key.clone(), issuer: issuer.clone(), root: ark.clone() })
    }
}

impl Endorsement {
    /// The key, whose claims are now known to be AMD's.
    pub fn key(&self) -> &ClaimedKey {
        &self.key
    }
}
