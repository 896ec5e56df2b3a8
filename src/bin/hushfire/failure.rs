//! How a command fails, and the exit status for each way.

use std::io;
use std::path::Path;
use std::process::ExitCode;

use hushfire_client::{Error, TrustError};
use hushfire_sev::{CertificateError, ReportError};
use hushfire_vmm::input::FileError;

use crate::terminal;

pub enum Failure {
    /// The function gave no result.
    Function(String),
    /// The arguments or the files that they name are wrong.
    Usage(String),
    /// There is no attested monitor, or no reply that it signed.
    Trust(String),
}

impl Failure {
    pub fn usage(cause: impl ToString) -> Self {
        Self::Usage(cause.to_string())
    }

    /// Names the file that could not be written.
    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::Usage(format!("cannot write {path:?}: {error}"))
    }

    /// Says what went wrong, and gives the exit status.
    pub fn report(self) -> ExitCode {
        let (status, message) = match self {
            Self::Function(message) => (1, message),
            Self::Usage(message) => (2, message),
            Self::Trust(message) => (3, message),
        };
        terminal::note(message);
        status.into()
    }
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::usage(error)
    }
}

impl From<TrustError> for Failure {
    fn from(error: TrustError) -> Self {
        Self::Trust(error.to_string())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let advice = match error {
            Error::Plan(_) | Error::Input(_) => return Self::usage(error),
            Error::NoCertificate => "\nGive it with --cert. --fetch-cert gets a VCEK from AMD.",
            Error::Certificate(CertificateError::NoIssuer(_)) => {
                "\nGive it with another --cert, or get it from AMD with --fetch-cert."
            }
            Error::Report(ReportError::Digest { .. }) => {
                "\nThe VM runs other code than is expected, or has another size."
            }
            _ => "",
        };
        Self::Trust(format!("{error}{advice}"))
    }
}
