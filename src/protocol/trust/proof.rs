//! What a caller stores of a call, to show to a third party.

use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::wire::{self, Format};
use super::{Evidence, Result, Salts};

/// All that ties a call's receipts to AMD's root. It reveals neither input nor output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Proof {
    /// The signed deployment.
    pub deployment: Vec<u8>,
    /// The function or chain that was called.
    pub entry: String,
    /// One for each monitor that had a part in it, in order.
    pub legs: Vec<Leg>,
}

/// One monitor's part in a call.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Leg {
    /// Which monitor.
    pub claim: Claim,
    /// The receipt that it signed.
    pub receipt: Vec<u8>,
}

/// What a host says of a monitor. A wrong size only makes the check of the evidence fail.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The VM's memory, in MiB.
    pub memory_mib: u32,
    /// How many vCPUs it has.
    pub vcpu_count: u8,
    /// The monitor's keys and report.
    pub evidence: Evidence,
}

impl Format for Claim {
    const LABEL: &'static str = "claim about a monitor";
}

impl Claim {
    /// Reads one, and believes none of it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The bytes that [`Claim::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

impl Format for Proof {
    const LABEL: &'static str = "receipt file";
}

impl Proof {
    /// More bytes than the longest chain's has.
    pub const MAX_SIZE: usize = 256 << 10;

    /// Reads one, and believes none of it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::within(Self::MAX_SIZE, Self::LABEL, bytes.len())?;
        wire::decode(bytes)
    }

    /// The bytes that [`Proof::parse`] reads.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}

impl Format for Salts {
    const LABEL: &'static str = "salts file";
}

impl Salts {
    /// Reads what [`Salts::to_bytes`] wrote.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        wire::decode(bytes)
    }

    /// The bytes to store. With them, anyone can test a guess at the input or the output.
    pub fn to_bytes(&self) -> Vec<u8> {
        wire::encode(self)
    }
}
