//! An input or an output, and how its bytes are meant.

use serde::{Deserialize, Serialize};

/// How the bytes of an input or an output are meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Encoding {
    /// JSON; or a message, if it is the output of a call that did not succeed.
    Json,
    /// Bytes that the function takes or gives as they are.
    Raw,
    /// The sealed [`Progress`](super::Progress) of a chain, on its way between two monitors.
    Progress,
}

/// An input or an output. Bytes alone convert to JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Payload<'a> {
    /// How it is meant.
    pub encoding: Encoding,
    /// Its bytes.
    pub bytes: &'a [u8],
}

impl<'a> Payload<'a> {
    /// Raw bytes, or else JSON text.
    pub const fn new(bytes: &'a [u8], is_raw: bool) -> Self {
        if is_raw { Self::raw(bytes) } else { Self::json(bytes) }
    }

    /// JSON text.
    pub const fn json(bytes: &'a [u8]) -> Self {
        Self { encoding: Encoding::Json, bytes }
    }

    /// Raw bytes.
    pub const fn raw(bytes: &'a [u8]) -> Self {
        Self { encoding: Encoding::Raw, bytes }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Payload<'a> {
    fn from(json: &'a T) -> Self {
        Self::json(json.as_ref())
    }
}
