//! A VM's configuration, as the config file and the API's bodies spell it.

mod boot_source;
mod confidential;
mod devices;
mod machine;
mod other_keys;
mod sev;

use std::path::Path;

use hushfire_virtio::{balloon, block, entropy, mmds, net, vsock};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use self::boot_source::BootSource;
pub use self::devices::DevicesConfig;
pub use self::machine::{HugePages, MachineConfig, MachineConfigUpdate};
pub use self::sev::{MAX_BOOT_FILE_SIZE, SevConfig, read_hash};
use crate::input::{self, FileError, Input, JsonError};
use crate::logger::LoggerConfig;
use crate::metrics::MetricsConfig;

/// Why a configuration is refused.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A file that it names cannot be used.
    #[error(transparent)]
    File(#[from] FileError),
    /// It has the wrong shape.
    #[error(transparent)]
    Json(#[from] JsonError),
    /// It asks for a part of Firecracker that this release lacks.
    #[error("`{0}` is not supported by this release")]
    Unsupported(String),
    /// An unknown key may be meant to turn SEV-SNP on.
    #[error(
        "the unknown key {0:?} looks like `sev-config` or its contents, and ignoring it would \
         leave the VM unprotected"
    )]
    MisspeltSevConfig(String),
    /// There is nothing to boot.
    #[error("there is no kernel to boot: `boot-source` is not configured")]
    NoBootSource,
    /// The vCPU count is out of range.
    #[error("`vcpu_count` must be from 1 to 32, and 1 or even with `smt`")]
    VcpuCount,
    /// The memory size is zero.
    #[error("`mem_size_mib` must be at least 1")]
    NoMemory,
    /// The memory is not a whole number of the pages that back it.
    #[error("`mem_size_mib` must be even with `huge_pages`")]
    PartOfHugePage,
    /// An update names no field.
    #[error("the update has no field to change")]
    EmptyUpdate,
    /// The command line cannot be handed to a kernel.
    #[error("`boot_args` {0}")]
    BootArgs(&'static str),
    /// `sev-config` both turns SEV-SNP off and configures it.
    #[error("`sev-config` has settings but `snp` is false: make it true, or remove them")]
    SettingsWithoutSnp,
    /// No confidential VM can have the policy.
    #[error(transparent)]
    Policy(#[from] hushfire_sev::PolicyError),
    /// The boot verifier cannot be used.
    #[error("{0}. Without `firmware_path`, the VM gets the embedded boot verifier")]
    Firmware(FileError),
    /// It asks for something that SEV-SNP rules out.
    #[error("`{what}` is not possible with `sev-config`: {why}")]
    NotUnderSnp {
        /// The setting.
        what: &'static str,
        /// The reason.
        why: &'static str,
    },
    /// A confidential VM would run whatever the host puts on its root drive.
    #[error(
        "with `sev-config`, a root drive is the host's to change: give an initrd that checks it, or \
         name a dm-verity root in `boot_args` with `dm-mod.create=` and `root=/dev/dm-0`"
    )]
    UnverifiedRoot,
    /// The host data is not 32 bytes in hex.
    #[error("`host_data` must be 64 hex digits")]
    HostData,
    /// A device's id is malformed.
    #[error("the id {0:?} must be made of letters, digits and underscores")]
    DeviceId(String),
    /// A partition's id is malformed.
    #[error("`partuuid` must be made of hex digits and hyphens")]
    PartUuid,
    /// Two drives are the root.
    #[error("another drive is the root device already")]
    SecondRoot,
    /// Two network interfaces have the same address or tap.
    #[error("the network interface {1:?} has that `{0}` already")]
    SharedWith(&'static str, String),
    /// The metadata service cannot be offered so.
    #[error(transparent)]
    Mmds(#[from] mmds::Error),
    /// The balloon is larger than the VM.
    #[error("the balloon's `amount_mib` is more than `mem_size_mib`")]
    BalloonSize,
}

/// Everything that says what a VM is: the config file, and the answer to `GET /vm/config`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct VmConfig {
    /// What to boot.
    pub boot_source: Option<BootSource>,
    /// What a config file asks of the log. The process takes it out and applies it.
    pub logger: Option<LoggerConfig>,
    /// Processors and memory.
    pub machine_config: MachineConfig,
    /// What a config file asks of the metrics. The process takes it out and applies it.
    pub metrics: Option<MetricsConfig>,
    /// Whether and how the VM is confidential.
    pub sev_config: Option<SevConfig>,
    /// Its virtio devices.
    #[serde(flatten)]
    pub devices: DevicesConfig,
}

/// A config file before its other keys are checked.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case", expecting = "an object")]
struct ConfigFile {
    boot_source: Option<BootSource>,
    logger: Option<LoggerConfig>,
    machine_config: Option<MachineConfig>,
    metrics: Option<MetricsConfig>,
    sev_config: Option<SevConfig>,
    balloon: Option<balloon::BalloonConfig>,
    drives: Option<Vec<block::DriveConfig>>,
    network_interfaces: Option<Vec<net::InterfaceConfig>>,
    mmds_config: Option<mmds::MmdsConfig>,
    vsock: Option<vsock::VsockConfig>,
    entropy: Option<entropy::EntropyConfig>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

impl VmConfig {
    /// Reads and checks a config file. Paths in it are relative to the working directory.
    pub fn from_file(path: &Path) -> Result<Self, Error> {
        Self::from_json(&Input::new("config file", path).read_small()?)
    }

    /// Parses and checks a config file's contents.
    pub fn from_json(bytes: &[u8]) -> Result<Self, Error> {
        let file: ConfigFile = input::json(bytes)?;
        let ConfigFile { boot_source, logger, machine_config, metrics, sev_config, others, .. } =
            file;
        others.iter().try_for_each(|(key, value)| other_keys::check(key, value))?;
        let machine_config = machine_config.unwrap_or_default();
        let ConfigFile { balloon, vsock, entropy, .. } = file;
        let mut devices = DevicesConfig { balloon, vsock, entropy, ..DevicesConfig::default() };
        file.drives.into_iter().flatten().try_for_each(|drive| devices.put_drive(drive))?;
        file.network_interfaces
            .into_iter()
            .flatten()
            .try_for_each(|it| devices.put_interface(it))?;
        file.mmds_config.into_iter().try_for_each(|mmds| devices.put_mmds(mmds))?;
        let config = Self { boot_source, logger, machine_config, metrics, sev_config, devices };
        config.check()?;
        Ok(config)
    }

    /// The SEV-SNP settings, if the VM is to be confidential.
    pub fn snp(&self) -> Option<&SevConfig> {
        self.sev_config.as_ref().filter(|sev| sev.snp)
    }

    /// Replaces the machine's settings, if they suit the balloon.
    pub(crate) fn put_machine(&mut self, new: MachineConfig) -> Result<(), Error> {
        new.check()?;
        self.devices.balloon.iter().try_for_each(|balloon| new.check_balloon(balloon))?;
        self.machine_config = new;
        Ok(())
    }

    /// The same, for those that `update` names.
    pub(crate) fn patch_machine(&mut self, update: MachineConfigUpdate) -> Result<(), Error> {
        if update == MachineConfigUpdate::default() {
            return Err(Error::EmptyUpdate);
        }
        self.put_machine(self.machine_config.updated(update))
    }

    /// Checks all that can be checked without opening a file, and gives what to boot.
    pub(crate) fn check(&self) -> Result<&BootSource, Error> {
        self.machine_config.check()?;
        self.sev_config.iter().try_for_each(SevConfig::check)?;
        self.devices.balloon.iter().try_for_each(|it| self.machine_config.check_balloon(it))?;
        let source = self.boot_source.as_ref().ok_or(Error::NoBootSource)?;
        self.snp().map_or(Ok(()), |_| confidential::check(self, source))?;
        Ok(source)
    }

    /// The config file that describes this VM, with every key that Firecracker's has.
    pub(crate) fn to_file(&self) -> impl Serialize {
        #[derive(Serialize)]
        struct Complete {
            #[serde(flatten)]
            config: VmConfig,
            #[serde(flatten)]
            others: Map<String, Value>,
        }
        // Clients' types have no room for a null here.
        let boot_source = Some(self.boot_source.clone().unwrap_or_default());
        Complete { config: Self { boot_source, ..self.clone() }, others: other_keys::unused() }
    }
}

#[cfg(test)]
mod tests;
