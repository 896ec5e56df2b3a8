//! The monitors that a caller has attested for one deployment, so that it checks each only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use hushfire_host::sync::lock;
use hushfire_protocol::Digest;
use hushfire_protocol::trust::{Claim, SignedDeployment};

use super::Trust;
use crate::{Caller, Error};

/// More than a fleet has at one time. Each takes about 2 KB.
const MAX_KNOWN: usize = 1 << 14;

pub struct Attested {
    pub claim: Claim,
    pub caller: Caller,
}

pub struct Monitors {
    pub deployment: Arc<SignedDeployment>,
    trust: Arc<Trust>,
    /// By the hash of the report, which binds all else that is used of a claim.
    known: Mutex<HashMap<Digest, Arc<Attested>>>,
}

impl Monitors {
    pub fn new(deployment: SignedDeployment, trust: Arc<Trust>) -> Self {
        Self { deployment: deployment.into(), trust, known: Mutex::default() }
    }

    pub fn attest(&self, claim: Claim) -> Result<Arc<Attested>, Error> {
        let (Self { deployment, trust, .. }, report) = (self, claim.evidence.report_hash());
        let known = || lock(&self.known);
        if let Some(monitor) = known().get(&report) {
            return Ok(monitor.clone());
        }
        let monitor = trust.root.attest(&claim, deployment, &trust.demands)?;
        let new = Arc::new(Attested { claim, caller: Caller::new(deployment.clone(), monitor) });
        let mut known = known();
        if known.len() >= MAX_KNOWN {
            known.clear();
        }
        known.insert(report, new.clone());
        Ok(new)
    }
}
