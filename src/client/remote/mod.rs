//! Providers and callers of the nodes that `hushfire serve` runs.
//!
//! A provider describes its functions in a [`Manifest`] and [`deploy`]s them. A caller pins the
//! deployment's hash in a [`Remote`], and gets an [`Outcome`] whose proof anyone can [`verify`].

mod broker;
mod deploy;
mod endpoint;
mod fleet;
mod invoke;
mod line;
mod maintenance;
mod manifest;
mod monitors;
mod node;
pub mod openwhisk;
mod proof;
mod retry;
mod standing;
pub mod stored;
pub mod tunnel;

pub use self::broker::Broker;
pub use self::deploy::{Deployed, Destination, deploy, withdraw};
pub use self::invoke::{Outcome, Remote, RemoteSession};
pub use self::maintenance::MaintenanceSpec;
pub use self::manifest::{FunctionSpec, Manifest, ServiceSpec};
pub use self::node::{DEFAULT_NODE, Node};
pub use self::proof::{Expectation, status_name, verify};
pub use self::standing::{MONITOR_HEADER, Standing, name_of};
use crate::{Demands, Root};

/// Which monitors a client believes.
pub struct Trust {
    /// Who has to have signed their reports.
    pub root: Root,
    /// What else it asks of them.
    pub demands: Demands,
}
