//! The metadata service, as the API spells it.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use super::Error;
use crate::net::InterfaceConfig;

const DEFAULT_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 169, 254);

/// The body of `PUT /mmds/config`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct MmdsConfig {
    /// Whether a reader needs a token.
    #[serde(default)]
    pub version: Version,
    /// The ids of the interfaces on which the guest finds the service.
    pub network_interfaces: Vec<String>,
    /// Where it finds it.
    pub ipv4_address: Option<Ipv4Addr>,
    /// Answers in text even if JSON is asked for, as EC2's service does.
    #[serde(default)]
    pub imds_compat: bool,
}

/// The guest's protocol.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Version {
    /// Tokens are issued, and not needed.
    #[default]
    V1,
    /// Every read needs a token.
    V2,
}

impl MmdsConfig {
    /// Checks it against the VM's interfaces, and spells out its address.
    pub fn checked(self, interfaces: &[InterfaceConfig]) -> Result<Self, Error> {
        // RFC 3927 reserves the first and the last 256.
        if !matches!(self.address().octets(), [169, 254, 1..=254, _]) {
            return Err(Error::Address);
        }
        if self.network_interfaces.is_empty() {
            return Err(Error::NoInterfaces);
        }
        let is_unknown = |id: &&String| interfaces.iter().all(|it| it.iface_id != **id);
        match self.network_interfaces.iter().find(is_unknown) {
            Some(id) => Err(Error::UnknownInterface(id.clone())),
            None => Ok(Self { ipv4_address: Some(self.address()), ..self }),
        }
    }

    pub(super) fn address(&self) -> Ipv4Addr {
        self.ipv4_address.unwrap_or(DEFAULT_ADDRESS)
    }
}
