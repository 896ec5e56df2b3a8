//! The node: an untrusted service that keeps one jailed monitor VM for each provider, and one
//! for all those that choose `sharing`.
//!
//! `http` hands a request to the `node`, and `deployments` finds its provider. That provider's
//! `keeper` holds a running `vm`, whose `queue` lends a connection to it. `state` is what outlasts
//! a restart, and the `gateway` runs a monitor's errands. In a `fleet`, the node fetches its own
//! deployments. All that passes through is sealed or public.
#![forbid(unsafe_code)]

mod body;
mod chores;
mod deployments;
mod drain;
mod error;
mod fleet;
mod gateway;
mod http;
mod keeper;
mod logs;
mod metrics;
mod node;
mod openwhisk;
mod queue;
mod sharing;
mod state;
mod store;
mod vm;
mod vmm;
mod zygotes;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

pub use self::error::Error;
pub use self::fleet::Sources;
#[cfg(feature = "fuzzing")]
pub use self::gateway::fuzzing;
pub use self::gateway::{Gateway, Outside};
pub use self::http::serve;
pub use self::node::Node;
pub use self::sharing::{Cgroup, Sharing, Threads};
pub use self::store::Store;

/// How to run a node.
pub struct Settings {
    /// The directory of all that it stores.
    pub state: PathBuf,
    /// The `firecracker` program. The `jailer` lies beside it.
    pub firecracker: PathBuf,
    /// The first of the 65,536 users and groups that jailed VMs run as. `None` is for no jails.
    pub first_uid: Option<u32>,
    /// Whether to simulate SEV-SNP, which protects nothing.
    pub simulate: bool,
    /// Each VM's memory, in MiB.
    pub memory_mib: u32,
    /// Each VM's vCPUs, and so how many of its calls run at once.
    pub vcpu_count: u8,
    /// How many more calls may wait for each VM.
    pub queue: usize,
    /// A session that is idle for this long, or at most twice as long, is ended.
    pub session_idle: Duration,
    /// A VM that has had no request for this long gives its free memory back.
    pub reclaim_idle: Duration,
    /// The most bytes that each provider's functions may store, and that uploads may.
    pub store_quota: u64,
    /// Whether functions may connect to addresses that are not public.
    pub private_networks: bool,
    /// Without it, a provider that would share a VM gets its own too.
    pub sharing: Option<Sharing>,
    /// Whether to speak OpenWhisk's protocol for action runtimes too.
    pub openwhisk: bool,
    /// Is told of each change and each fault.
    pub log: fn(&str),
}

/// What every part of a node shares.
struct Context {
    settings: Settings,
    state: state::State,
    store: Arc<Store>,
    logs: logs::Logs,
    landlord: Option<sharing::Landlord>,
    metrics: metrics::Metrics,
}
