//! What a function may reach outside its trustlet. By default that is nothing.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Result, Service, TrustError};
use crate::trustlet::MAX_ENDPOINT_SIZE;

const MAX_ENDPOINTS: usize = 64;

/// What a function may reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reach {
    /// What it may do with stored files.
    pub store: StoreAccess,
    /// Where it may open TCP connections to, each as `host:port`.
    pub endpoints: Vec<String>,
    /// If it is a service, which has a volume.
    pub service: Option<Service>,
}

/// What a function may do with stored files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StoreAccess {
    /// Nothing.
    #[default]
    None,
    /// Read those whose references it has.
    Read,
    /// That, and store new ones.
    Write,
}

impl Reach {
    /// The default.
    pub const NOTHING: &Self =
        &Self { store: StoreAccess::None, endpoints: Vec::new(), service: None };

    /// Whether the function acts on the world, so that a call must not run twice.
    pub fn needs_session(&self) -> bool {
        !self.endpoints.is_empty() || self.service.is_some()
    }

    /// Refuses endpoints that no function could use.
    pub fn check(&self) -> Result<()> {
        let is_plain = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'_');
        let is_endpoint = |text: &String| {
            let (host, port) = text.split_once(':').unwrap_or_default();
            (!host.is_empty() && host.bytes().all(is_plain) && text.len() <= MAX_ENDPOINT_SIZE)
                && (!port.starts_with(['0', '+']) && port.parse::<u16>().is_ok())
        };
        // A connection ends with its call, and a service's calls last for milliseconds.
        if self.service.is_some() && !self.endpoints.is_empty() {
            return Err(TrustError::Inconsistent("a service with endpoints"));
        }
        if self.endpoints.len() > MAX_ENDPOINTS {
            return Err(TrustError::Inconsistent("more than 64 endpoints for a function"));
        }
        self.endpoints.iter().all(is_endpoint).then_some(()).ok_or(TrustError::Inconsistent(
            "an endpoint that is not HOST:PORT, with a name or an IPv4 address",
        ))
    }
}
