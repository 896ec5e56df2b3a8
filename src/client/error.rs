//! Why a client has no checked result.

use std::io;
use std::path::PathBuf;

use hushfire_protocol::trust::TrustError;
use hushfire_sev::{CertificateError, PlanError, ReportError};

use crate::{FetchError, TransportError};

/// Why a client has no checked result. A function that fails is no error: see its reply's status.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The VMM could not be run.
    #[error("cannot run {0:?}: {1}")]
    Spawn(PathBuf, io::Error),
    /// The VMM's socket or image has no place.
    #[error("cannot make a temporary file for the VM: {0}")]
    Scratch(io::Error),
    /// The host gave no answer.
    #[error(transparent)]
    Transport(#[from] TransportError),
    /// No VM has the stated sizes.
    #[error(transparent)]
    Plan(#[from] PlanError),
    /// The report fails a check.
    #[error(transparent)]
    Report(#[from] ReportError),
    /// There is nothing to check a real report against.
    #[error(
        "the report cannot be checked without the certificate of the VCEK or VLEK that signed it"
    )]
    NoCertificate,
    /// A certificate or a revocation list fails a check.
    #[error(transparent)]
    Certificate(#[from] CertificateError),
    /// One of them could not be fetched.
    #[error(transparent)]
    Fetch(#[from] FetchError),
    /// A registry did not take an artifact.
    #[error(transparent)]
    Registry(io::Error),
    /// The provider does not accept the release that this client checks for.
    #[error("the deployment does not accept this release of the monitor")]
    Release,
    /// What the user gave is wrong.
    #[error("{0}")]
    Input(String),
    /// A receipt is sound, but not for what it is shown with.
    #[error("the receipt is not for this {0}")]
    OtherCall(&'static str),
    /// A message fails a check.
    #[error(transparent)]
    Trust(#[from] TrustError),
}

impl Error {
    pub(crate) fn input(cause: impl ToString) -> Self {
        Self::Input(cause.to_string())
    }
}
