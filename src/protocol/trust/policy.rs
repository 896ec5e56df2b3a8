//! What a provider allows: the contents of a deployment.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

use super::{Chain, Reach, Realm, Result, TrustError, Upkeep, wire};
use crate::Digest;

/// A provider's policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deployment {
    /// What people call it. Anyone can choose any name, so nothing is looked up by it.
    pub name: String,
    /// The provider's own count of its revisions.
    pub version: u64,
    /// The monitors that it is meant for.
    pub realm: Realm,
    /// When it was made, in nanoseconds since 1970. A function sees this time while it loads.
    pub issued_unix_nanos: u64,
    /// The public half of the [`ProviderKey`](super::ProviderKey) that signs it.
    pub provider_key: [u8; 32],
    /// The public half of its [`FunctionKey`](super::FunctionKey).
    pub function_key: [u8; 32],
    /// The zygote images that its functions may run on.
    pub zygotes: Vec<Digest>,
    /// Its functions.
    pub functions: Vec<Listing>,
    /// The ways in which they may be joined. Callers ask for one by name, as for a function.
    pub chains: Vec<Chain>,
    /// What each call may take.
    pub limits: Limits,
    /// Whether a host may keep the function key for later boots, sealed to its chip.
    pub persistent: bool,
    /// What the host's maintenance may do to it.
    pub upkeep: Upkeep,
    /// The [`release_digest`]s of the monitors that providers and callers accept.
    pub releases: Vec<Digest>,
    /// The oldest firmware that they accept.
    pub tcb_floor: TcbFloor,
    /// Whether it may be in one VM with other providers'.
    pub shared: bool,
}

/// A function, as a deployment lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listing {
    /// What callers and chains ask for.
    pub name: String,
    /// The salted hash of its code.
    pub digest: Digest,
    /// The zygote image that it runs on.
    pub zygote: Digest,
    /// Whether a caller may call it alone. If not, it runs only as a stage of a chain.
    pub callable: bool,
    /// What it may reach outside its trustlet.
    pub reach: Reach,
}

/// What one call may take. Past either limit, it is aborted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    /// A trustlet's own pages, page tables and new data objects. `None` leaves it the whole VM.
    pub memory_mib: Option<u32>,
    /// Only the host has a clock, so this is a request to the node.
    pub timeout_ms: Option<u32>,
}

/// The lowest accepted security version of each part of the platform's firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TcbFloor {
    /// The AMD-SP's first mutable code, which Turin and later processors have.
    pub fmc: u8,
    /// The AMD-SP's boot loader.
    pub boot_loader: u8,
    /// The AMD-SP's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The processor's microcode.
    pub microcode: u8,
}

impl TcbFloor {
    /// The higher version of each part.
    pub fn stricter(self, other: Self) -> Self {
        Self {
            fmc: self.fmc.max(other.fmc),
            boot_loader: self.boot_loader.max(other.boot_loader),
            tee: self.tee.max(other.tee),
            snp: self.snp.max(other.snp),
            microcode: self.microcode.max(other.microcode),
        }
    }
}

/// As in `snp=24,microcode=219`.
impl FromStr for TcbFloor {
    type Err = &'static str;

    fn from_str(versions: &str) -> core::result::Result<Self, &'static str> {
        let mut floor = Self::default();
        for entry in versions.split(',') {
            let (part, version) = entry.split_once('=').ok_or("write each as PART=NUMBER")?;
            *match part.trim() {
                "fmc" => &mut floor.fmc,
                "boot_loader" => &mut floor.boot_loader,
                "tee" => &mut floor.tee,
                "snp" => &mut floor.snp,
                "microcode" => &mut floor.microcode,
                _ => return Err("the parts are fmc, boot_loader, tee, snp and microcode"),
            } = version.trim().parse().or(Err("a version is a number from 0 to 255"))?;
        }
        Ok(floor)
    }
}

/// The name of a release: of its boot verifier and its monitor's bzImage.
pub fn release_digest(verifier: &[u8], monitor: &[u8]) -> Digest {
    wire::hash("release", &verifier, monitor)
}

impl Deployment {
    /// Refuses to use it with an `other` of a different realm.
    pub fn check_realm(&self, other: &'static str, found: Realm) -> Result<()> {
        if found != self.realm {
            return Err(TrustError::Realm { deployment: self.realm, other, found });
        }
        Ok(())
    }

    /// The function that it lists under `name`.
    pub fn function(&self, name: &str) -> Result<&Listing> {
        self.functions.iter().find(|it| it.name == name).ok_or(TrustError::UnlistedFunction)
    }

    pub(super) fn check_consistency(&self) -> Result<()> {
        self.check_upkeep()?;
        let mut names = BTreeSet::new();
        for function in &self.functions {
            if !names.insert(function.name.as_str()) {
                return Err(TrustError::Inconsistent("two functions of one name"));
            }
            if !self.zygotes.contains(&function.zygote) {
                return Err(TrustError::Inconsistent("a function on a zygote that it forbids"));
            }
            function.reach.check()?;
        }
        self.chains.iter().try_for_each(|chain| chain.check(&names))?;
        for stage in self.chains.iter().flat_map(|chain| &chain.stages) {
            if self.function(&stage.function)?.reach.needs_session() {
                return Err(TrustError::Inconsistent("a chain with a service or with endpoints"));
            }
        }
        if !self.chains.iter().all(|chain| names.insert(&chain.name)) {
            return Err(TrustError::Inconsistent("a chain under a name that is taken"));
        }
        Ok(())
    }
}
