//! The virtio devices that a VM is to have, and the rules that hold among them.

use hushfire_virtio::balloon::BalloonConfig;
use hushfire_virtio::block::DriveConfig;
use hushfire_virtio::entropy::EntropyConfig;
use hushfire_virtio::mmds::MmdsConfig;
use hushfire_virtio::net::InterfaceConfig;
use hushfire_virtio::vsock::VsockConfig;
use serde::Serialize;

use super::{Error, HugePages, MachineConfig};

/// A VM's virtio devices.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct DevicesConfig {
    /// The memory balloon.
    pub balloon: Option<BalloonConfig>,
    /// The drives, in the guest's order: the root comes first.
    pub drives: Vec<DriveConfig>,
    /// The network interfaces.
    pub network_interfaces: Vec<InterfaceConfig>,
    /// The metadata service on some of them.
    pub mmds_config: Option<MmdsConfig>,
    /// The socket device.
    pub vsock: Option<VsockConfig>,
    /// The entropy device.
    pub entropy: Option<EntropyConfig>,
}

impl DevicesConfig {
    /// Adds a drive, or replaces the one with its id.
    pub(crate) fn put_drive(&mut self, new: DriveConfig) -> Result<(), Error> {
        check_id(&new.drive_id)?;
        if new.socket.is_some() {
            return Err(Error::Unsupported("socket".to_owned()));
        }
        // It goes on the kernel's command line.
        let is_uuid = |text: &str| text.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
        if !new.partuuid.as_deref().is_none_or(is_uuid) {
            return Err(Error::PartUuid);
        }
        if new.is_root_device && self.root().is_some_and(|root| root.drive_id != new.drive_id) {
            return Err(Error::SecondRoot);
        }
        put(&mut self.drives, new, |drive| &drive.drive_id);
        self.drives.sort_by_key(|drive| !drive.is_root_device);
        Ok(())
    }

    /// Adds a network interface, or replaces the one with its id.
    pub(crate) fn put_interface(&mut self, new: InterfaceConfig) -> Result<(), Error> {
        check_id(&new.iface_id)?;
        for other in self.network_interfaces.iter().filter(|old| old.iface_id != new.iface_id) {
            if new.guest_mac.is_some() && new.guest_mac == other.guest_mac {
                return Err(Error::SharedWith("guest_mac", other.iface_id.clone()));
            }
            if new.host_dev_name == other.host_dev_name {
                return Err(Error::SharedWith("host_dev_name", other.iface_id.clone()));
            }
        }
        put(&mut self.network_interfaces, new, |interface| &interface.iface_id);
        Ok(())
    }

    /// Replaces the metadata service's settings.
    pub(crate) fn put_mmds(&mut self, new: MmdsConfig) -> Result<(), Error> {
        self.mmds_config = Some(new.checked(&self.network_interfaces)?);
        Ok(())
    }

    /// The drive that the guest mounts as its root.
    pub(crate) fn root(&self) -> Option<&DriveConfig> {
        self.drives.first().filter(|drive| drive.is_root_device)
    }

    /// What has the kernel mount that drive.
    pub(crate) fn root_arguments(&self) -> Vec<String> {
        let Some(root) = self.root() else { return Vec::new() };
        let device = match &root.partuuid {
            Some(uuid) if !uuid.is_empty() => format!("root=PARTUUID={uuid}"),
            _ => "root=/dev/vda".to_owned(),
        };
        vec![device, if root.is_read_only { "ro" } else { "rw" }.to_owned()]
    }

    /// How many there are.
    pub(crate) fn count(&self) -> usize {
        let single = [self.balloon.is_some(), self.vsock.is_some(), self.entropy.is_some()];
        self.drives.len()
            + self.network_interfaces.len()
            + single.map(usize::from).iter().sum::<usize>()
    }

    /// The config file's key for one of the devices, if there are any.
    pub(crate) fn any(&self) -> Option<&'static str> {
        let keys = [
            ("balloon", self.balloon.is_some()),
            ("drives", !self.drives.is_empty()),
            ("network-interfaces", !self.network_interfaces.is_empty()),
            ("vsock", self.vsock.is_some()),
            ("entropy", self.entropy.is_some()),
        ];
        keys.into_iter().find_map(|(key, present)| present.then_some(key))
    }
}

impl MachineConfig {
    /// Checks that this machine can have `balloon`.
    pub(crate) fn check_balloon(&self, balloon: &BalloonConfig) -> Result<(), Error> {
        let unsupported = [
            ("free_page_hinting", balloon.free_page_hinting),
            ("free_page_reporting", balloon.free_page_reporting),
            ("balloon with huge_pages: 2M", self.huge_pages == HugePages::Pool2M),
        ];
        match unsupported.into_iter().find(|&(_, wanted)| wanted) {
            Some((name, _)) => Err(Error::Unsupported(name.to_owned())),
            None if balloon.amount_mib > self.mem_size_mib => Err(Error::BalloonSize),
            None => Ok(()),
        }
    }
}

fn check_id(id: &str) -> Result<(), Error> {
    let is_valid = !id.is_empty() && id.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_valid { Ok(()) } else { Err(Error::DeviceId(id.to_owned())) }
}

fn put<T>(list: &mut Vec<T>, new: T, id: impl Fn(&T) -> &str) {
    match list.iter_mut().find(|old| id(old) == id(&new)) {
        Some(old) => *old = new,
        None => list.push(new),
    }
}
