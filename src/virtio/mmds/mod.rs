//! The metadata service: JSON that the host writes through the API, and the guest reads by HTTP.
//!
//! The service has no socket on the host. A network interface hands it the frames for its address,
//! which pass through these modules, in order:
//!
//! | Module | Job |
//! |---|---|
//! | `endpoint` | Picks out the frames, answers ARP, and finds each segment's connection |
//! | `link` | Carries packets to and from smoltcp |
//! | `connection` | One TCP stream, as requests and responses |
//! | `http` | What a request means |
//! | `tokens`, `store` | Who may read, and what there is to read |

mod config;
mod connection;
mod endpoint;
mod http;
mod link;
mod store;
mod tokens;

use std::sync::Arc;

pub use self::config::{MmdsConfig, Version};
pub(crate) use self::endpoint::Endpoint;
pub use self::store::Store;
use self::tokens::Tokens;

/// Why the service cannot be configured, or its data changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The guest could not reach it.
    #[error("the MMDS needs at least one id in `network_interfaces`")]
    NoInterfaces,
    /// An id names nothing.
    #[error("the MMDS's `network_interfaces` has {0:?}, and there is no such interface")]
    UnknownInterface(String),
    /// The address could be a real host's.
    #[error("the MMDS's `ipv4_address` must be link-local: from 169.254.1.0 to 169.254.254.255")]
    Address,
    /// There is nothing to patch.
    #[error("the MMDS has no data to patch: `PUT /mmds` comes first")]
    Empty,
    /// The data would pass its limit.
    #[error("the MMDS's data would be {0} bytes, and --mmds-size-limit is {1}")]
    Full(usize, usize),
    /// The host has no random bytes.
    #[error("cannot make the key of the MMDS's tokens: {0}")]
    Random(#[from] std::io::Error),
}

/// What the interfaces that offer the service share.
pub struct Mmds {
    config: MmdsConfig,
    store: Arc<Store>,
    tokens: Tokens,
    /// For TCP's first sequence numbers.
    seed: u64,
}

impl Mmds {
    /// The service that `config` describes. It honours only tokens that it has issued itself.
    pub fn new(config: &MmdsConfig, store: &Arc<Store>) -> Result<Arc<Self>, Error> {
        let (config, store) = (config.clone(), Arc::clone(store));
        let seed = u64::from_ne_bytes(crate::random::bytes()?);
        Ok(Arc::new(Self { config, store, tokens: Tokens::new()?, seed }))
    }

    pub(crate) fn is_offered_on(&self, iface_id: &str) -> bool {
        self.config.network_interfaces.iter().any(|id| id == iface_id)
    }
}
