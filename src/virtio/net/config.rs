//! A network interface, as the API spells it.

use serde::{Deserialize, Serialize};

use super::{Error, MIN_MTU, tap};
use crate::rate_limiter::RateLimiterConfig;

/// The body of `PUT /network-interfaces/{id}`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct InterfaceConfig {
    /// The interface's name in the API.
    pub iface_id: String,
    /// The host's tap.
    pub host_dev_name: String,
    /// The guest's address. Without one, the guest makes one up.
    pub guest_mac: Option<MacAddress>,
    /// The MTU that the guest is told to use.
    pub mtu: Option<u16>,
    /// Limits the frames to the guest.
    #[serde(serialize_with = "RateLimiterConfig::serialize_in_force")]
    pub rx_rate_limiter: Option<RateLimiterConfig>,
    /// Limits the frames from the guest.
    #[serde(serialize_with = "RateLimiterConfig::serialize_in_force")]
    pub tx_rate_limiter: Option<RateLimiterConfig>,
}

/// The body of `PATCH /network-interfaces/{id}`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct InterfaceUpdate {
    /// The interface to change.
    pub iface_id: String,
    /// The buckets to replace, for frames to the guest.
    pub rx_rate_limiter: Option<RateLimiterConfig>,
    /// The buckets to replace, for frames from the guest.
    pub tx_rate_limiter: Option<RateLimiterConfig>,
}

impl InterfaceConfig {
    /// Checks the MTU, and that the tap exists. It is not opened, because closing one is slow.
    pub fn check(&self) -> Result<(), Error> {
        if self.mtu.is_some_and(|mtu| mtu < MIN_MTU) {
            return Err(Error::Mtu);
        }
        tap::check_exists(&self.host_dev_name)
    }

    /// Records an update that the device has taken.
    pub fn apply(&mut self, update: InterfaceUpdate) {
        RateLimiterConfig::merge(&mut self.rx_rate_limiter, update.rx_rate_limiter);
        RateLimiterConfig::merge(&mut self.tx_rate_limiter, update.tx_rate_limiter);
    }
}

/// An Ethernet address, written as `06:00:ac:10:00:02`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MacAddress(pub(super) [u8; 6]);

impl TryFrom<String> for MacAddress {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let byte = |digits| <[u8; 1] as hex::FromHex>::from_hex(digits).ok().map(|[byte]| byte);
        let bytes: Option<Vec<u8>> = text.split(':').map(byte).collect();
        bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or(Error::MacAddress(text))
    }
}

impl From<MacAddress> for String {
    fn from(address: MacAddress) -> Self {
        address.0.map(|byte| format!("{byte:02x}")).join(":")
    }
}
