//! The bodies of the two routes.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::Error;
use crate::config::{HugePages, VmConfig};
use crate::virtio;

/// The body of `PUT /snapshot/create`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct CreateRequest {
    #[serde(default)]
    pub snapshot_type: SnapshotType,
    pub snapshot_path: PathBuf,
    pub mem_file_path: PathBuf,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub enum SnapshotType {
    #[default]
    Full,
    Diff,
}

/// The body of `PUT /snapshot/load`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct LoadRequest {
    pub snapshot_path: PathBuf,
    mem_backend: Option<Backend>,
    /// An older way to name a `File` back end.
    mem_file_path: Option<PathBuf>,
    #[serde(default)]
    track_dirty_pages: bool,
    /// An older name for `track_dirty_pages`.
    #[serde(default)]
    enable_diff_snapshots: bool,
    #[serde(default)]
    pub resume_vm: bool,
    #[serde(default)]
    network_overrides: Vec<NetworkOverride>,
    vsock_override: Option<VsockOverride>,
    #[serde(default)]
    pub clock_realtime: bool,
    #[serde(default)]
    huge_pages: HugePagesOverride,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct Backend {
    backend_type: BackendType,
    backend_path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum BackendType {
    File,
    Uffd,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct NetworkOverride {
    iface_id: String,
    host_dev_name: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct VsockOverride {
    uds_path: PathBuf,
}

#[derive(Clone, Copy, Default, Deserialize)]
enum HugePagesOverride {
    #[default]
    Snapshot,
    None,
    Transparent,
    #[serde(rename = "2M")]
    Pool2M,
}

impl LoadRequest {
    pub fn is_deprecated(&self) -> bool {
        self.mem_file_path.is_some() || self.enable_diff_snapshots
    }

    pub(super) fn backend(&self) -> Result<(BackendType, &Path), Error> {
        match (&self.mem_backend, &self.mem_file_path) {
            (Some(backend), None) => Ok((backend.backend_type, &backend.backend_path)),
            (None, Some(path)) => Ok((BackendType::File, path)),
            _ => Err(Error::Request("give exactly one of `mem_backend` and `mem_file_path`")),
        }
    }

    /// Makes the snapshot's configuration into the new VM's.
    pub(super) fn apply(&self, config: &mut VmConfig) -> Result<(), Error> {
        let mut machine = config.machine_config.clone();
        machine.track_dirty_pages = self.track_dirty_pages || self.enable_diff_snapshots;
        machine.huge_pages = match self.huge_pages {
            HugePagesOverride::Snapshot => machine.huge_pages,
            HugePagesOverride::None => HugePages::None,
            HugePagesOverride::Transparent => HugePages::Transparent,
            HugePagesOverride::Pool2M => HugePages::Pool2M,
        };
        if machine.huge_pages == HugePages::Pool2M && self.backend()?.0 == BackendType::File {
            return Err(Error::Request("`huge_pages: 2M` needs the `Uffd` back end"));
        }
        config.put_machine(machine)?;

        for NetworkOverride { iface_id, host_dev_name } in &self.network_overrides {
            let mut interfaces = config.devices.network_interfaces.iter_mut();
            let absent = || virtio::Error::Absent(format!("network interface {iface_id:?}"));
            let interface = interfaces.find(|it| it.iface_id == *iface_id).ok_or_else(absent)?;
            interface.host_dev_name.clone_from(host_dev_name);
        }
        if let Some(VsockOverride { uds_path }) = &self.vsock_override {
            let absent = || virtio::Error::Absent("vsock device".to_owned());
            config.devices.vsock.as_mut().ok_or_else(absent)?.uds_path.clone_from(uds_path);
        }
        Ok(())
    }
}
