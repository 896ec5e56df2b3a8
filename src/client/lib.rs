//! The trusted side of a call: providers and callers.
//!
//! ```no_run
//! use hushfire_client::*;
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let zygote = zygote::for_python("python3".as_ref(), |_| {})?;
//! let source = b"def handler(event): return event + 1";
//! let functions = vec![(Function::new("next", "next.py", source, &mut rng())?, zygote.digest)];
//! let provider = Provider::new("demo", Realm::Simulated, TcbFloor::default(), functions)?;
//!
//! let firecracker = VmOptions::firecracker_beside_us()?;
//! let mut vm = Vm::start(&VmOptions { firecracker, memory_mib: 256, simulate: true })?;
//! let verifier = Verifier { memory_mib: 256, vcpu_count: Vm::VCPU_COUNT, root: Root::Simulator };
//! let monitor = verifier.attest(&vm.evidence()?, provider.deployment())?;
//! vm.load_zygote(&zygote.path)?;
//! provider.deploy(&mut vm, &monitor)?;
//!
//! let caller = Caller::new(provider.deployment().clone(), monitor);
//! assert_eq!(caller.call(&mut vm, "next", b"41")?.output(), b"42");
//! # Ok(())
//! # }
//! ```

mod attest;
mod caller;
mod error;
mod files;
mod function;
mod http;
mod key_service;
pub mod log;
mod process;
mod provider;
pub mod registry;
pub mod remote;
mod root;
mod transport;
mod vm;
mod web;
pub mod zygote;

use std::time::{SystemTime, UNIX_EPOCH};

pub use hushfire_protocol::trust::{
    Chain, Claim, Deployment, Encoding, Evidence, Function, Limits, Monitor, Payload, Pending,
    Phase, Profile, Proof, ProviderKey, Reach, Realm, Reply, Salts, SignedDeployment, Stage,
    Status, StoreAccess, TcbFloor, TrustError,
};

pub use self::attest::{Demands, Release, Verifier};
pub use self::caller::{Caller, Session};
pub use self::error::Error;
pub use self::function::{FunctionError, Language, read_function};
pub use self::http::{Connection, path_body};
pub use self::key_service::{FetchError, KeyService};
pub use self::provider::Provider;
pub use self::root::{Amd, Root};
pub use self::transport::{Message, Transport, TransportError, ZYGOTE_TIMEOUT};
pub use self::vm::{Vm, VmOptions};

/// The operating system's random numbers.
pub fn rng() -> impl rand_core::CryptoRng {
    rand_core::UnwrapErr(getrandom::SysRng)
}

fn unix_nanos() -> u64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    since_1970.as_nanos().try_into().unwrap_or(u64::MAX)
}
