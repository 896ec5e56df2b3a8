//! `machine-config`: processors and memory.

use serde::{Deserialize, Serialize};

use super::Error;

const MAX_VCPUS: u8 = 32;

/// Processors and memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct MachineConfig {
    /// How many vCPUs there are.
    pub vcpu_count: u8,
    /// How much RAM there is, in MiB.
    pub mem_size_mib: u32,
    /// Whether vCPUs come in pairs that share a core.
    #[serde(default)]
    pub smt: bool,
    /// Whether KVM logs the pages that the guest writes.
    #[serde(default)]
    pub track_dirty_pages: bool,
    /// What backs the RAM.
    #[serde(default)]
    pub huge_pages: HugePages,
    /// The name of a set of changes to CPUID.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_template: Option<String>,
}

/// The host's pages behind a VM's RAM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HugePages {
    /// Ordinary pages.
    #[default]
    None,
    /// Transparent huge pages.
    Transparent,
    /// Pages from the 2 MiB pool.
    #[serde(rename = "2M")]
    Pool2M,
}

/// The body of `PATCH /machine-config`: the fields of [`MachineConfig`] to change.
#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct MachineConfigUpdate {
    vcpu_count: Option<u8>,
    mem_size_mib: Option<u32>,
    smt: Option<bool>,
    track_dirty_pages: Option<bool>,
    huge_pages: Option<HugePages>,
    cpu_template: Option<String>,
}

impl Default for MachineConfig {
    fn default() -> Self {
        Self {
            vcpu_count: 1,
            mem_size_mib: 128,
            smt: false,
            track_dirty_pages: false,
            huge_pages: HugePages::None,
            cpu_template: None,
        }
    }
}

impl MachineConfig {
    /// How much RAM there is, in bytes.
    pub fn memory_size(&self) -> u64 {
        u64::from(self.mem_size_mib) << 20
    }

    pub(crate) fn updated(&self, update: MachineConfigUpdate) -> Self {
        Self {
            vcpu_count: update.vcpu_count.unwrap_or(self.vcpu_count),
            mem_size_mib: update.mem_size_mib.unwrap_or(self.mem_size_mib),
            smt: update.smt.unwrap_or(self.smt),
            track_dirty_pages: update.track_dirty_pages.unwrap_or(self.track_dirty_pages),
            huge_pages: update.huge_pages.unwrap_or(self.huge_pages),
            cpu_template: update.cpu_template.or_else(|| self.cpu_template.clone()),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        let splits_a_core = self.smt && self.vcpu_count > 1 && self.vcpu_count % 2 == 1;
        if !(1..=MAX_VCPUS).contains(&self.vcpu_count) || splits_a_core {
            return Err(Error::VcpuCount);
        }
        if self.mem_size_mib == 0 {
            return Err(Error::NoMemory);
        }
        if self.huge_pages != HugePages::None && self.mem_size_mib % 2 == 1 {
            return Err(Error::PartOfHugePage);
        }
        if self.cpu_template.as_ref().is_some_and(|name| name != "None") {
            return Err(Error::Unsupported("cpu_template".to_owned()));
        }
        Ok(())
    }
}
