//! Why a node does not start, or does not do what it is asked.

use std::io;

use hushfire_client::{TransportError, TrustError};
use oxhttp::model::StatusCode;

/// Its text goes to the client.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, or the monitor refused it.
    #[error("{0}")]
    Invalid(String),
    /// The credential is missing or wrong.
    #[error("this needs the node's token, which is in its state directory")]
    Unauthorized,
    /// The node has nothing of that name.
    #[error("this node has no such {0}")]
    Unknown(&'static str),
    /// The request is for a monitor that is gone.
    #[error("the monitor has been replaced: attest the new one")]
    Replaced,
    /// The request is for a monitor that another node of the fleet may have.
    #[error("this node does not have that monitor, and has not run the request")]
    Misdirected,
    /// The body is past its limit.
    #[error("the body is larger than the limit of {0} bytes")]
    TooLarge(u64),
    /// There is no room for the request now.
    #[error("the node is too busy to take the request, and has not run it")]
    Busy,
    /// There is no VM for it now.
    #[error("{0}")]
    Unavailable(String),
    /// The disk or the store's quota is used up.
    #[error("there is no room to store it: {0}")]
    Full(String),
    /// The host failed.
    #[error("{0}")]
    Host(String),
}

impl Error {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Unknown(_) => StatusCode::NOT_FOUND,
            Self::Replaced => StatusCode::CONFLICT,
            Self::Misdirected => StatusCode::MISDIRECTED_REQUEST,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Busy => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Full(_) => StatusCode::INSUFFICIENT_STORAGE,
            Self::Host(_) => StatusCode::INTERNAL_SERVER_ERROR,
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::Full(error.to_string())
            }
            _ => Self::Host(error.to_string()),
        }
    }
}

impl From<TransportError> for Error {
    fn from(error: TransportError) -> Self {
        match error {
            TransportError::Refused(why) => Self::Invalid(why),
            _ => Self::Unavailable(format!("the VM has failed, and is being replaced: {error}")),
        }
    }
}

impl From<TrustError> for Error {
    fn from(error: TrustError) -> Self {
        Self::invalid(error)
    }
}
