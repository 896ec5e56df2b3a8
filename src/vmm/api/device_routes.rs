//! The routes of the virtio devices: PUT before the VM starts, and PATCH after.

use hushfire_virtio::balloon::{Balloon, BalloonConfig, BalloonUpdate, StatisticsUpdate};
use hushfire_virtio::block::{DriveConfig, DriveUpdate};
use hushfire_virtio::mmds::{MmdsConfig, Version};
use hushfire_virtio::net::{InterfaceConfig, InterfaceUpdate};
use hushfire_virtio::vsock::VsockConfig;
use hushfire_virtio::{Count, Mmio};

use super::http::Request;
use super::response::Response;
use super::routes::Error;
use crate::config::{self, VmConfig};
use crate::{Instance, input, virtio};

/// The first segments of these routes.
pub const NAMES: [&str; 6] =
    ["balloon", "drives", "entropy", "mmds", "network-interfaces", "vsock"];

pub fn answer(instance: &Instance, request: &Request) -> Result<Response, Error> {
    let segments: Vec<_> = request.path.trim_matches('/').split('/').collect();
    let body = request.body;
    match (request.method, &segments[..]) {
        ("PUT", ["drives", id]) => put_drive(instance, id, input::json(body)?)?,
        ("PATCH", ["drives", id]) => patch_drive(instance, id, input::json(body)?)?,
        ("PUT", ["network-interfaces", id]) => put_interface(instance, id, input::json(body)?)?,
        ("PATCH", ["network-interfaces", id]) => patch_interface(instance, id, input::json(body)?)?,
        ("GET", ["mmds"]) => return Ok(Response::json(&instance.metadata().get())),
        ("PUT", ["mmds"]) => instance.metadata().put(input::json(body)?)?,
        ("PATCH", ["mmds"]) => instance.metadata().patch(&input::json(body)?)?,
        ("PUT", ["mmds", "config"]) => return put_mmds(instance, input::json(body)?),
        ("PUT", ["vsock"]) => return put_vsock(instance, input::json(body)?),
        ("PUT", ["entropy"]) => instance.config_mut()?.devices.entropy = Some(input::json(body)?),
        ("PUT", ["balloon"]) => put_balloon(instance, input::json(body)?)?,
        ("PATCH", ["balloon"]) => patch_balloon(instance, input::json(body)?)?,
        ("PATCH", ["balloon", "statistics"]) => patch_statistics(instance, input::json(body)?)?,
        ("GET", ["balloon"]) => {
            return Ok(Response::json(&instance.config().devices.balloon.ok_or_else(no_balloon)?));
        }
        ("GET", ["balloon", "statistics"]) => {
            let statistics = balloon(instance)?.with(|balloon| balloon.statistics());
            return Ok(Response::json(&statistics.map_err(virtio::Error::from)?));
        }
        (_, ["balloon", "hinting", ..]) | ("DELETE", ["drives" | "network-interfaces", _]) => {
            return Err(Error::unsupported(request));
        }
        _ => return Err(Error::no_route(request)),
    }
    Ok(Response::DONE)
}

fn put_drive(instance: &Instance, id: &str, drive: DriveConfig) -> Result<(), Error> {
    same_id(id, &drive.drive_id)?;
    let mut config = instance.config_mut()?;
    let mut devices = config.devices.clone();
    devices.put_drive(drive.clone())?;
    drive.check_file().map_err(virtio::Error::from)?;
    config.devices = devices;
    Ok(())
}

fn patch_drive(instance: &Instance, id: &str, update: DriveUpdate) -> Result<(), Error> {
    same_id(id, &update.drive_id)?;
    let devices = &instance.devices()?.drives;
    if update.path_on_host.is_none() && update.rate_limiter.is_none() {
        return Err(config::Error::EmptyUpdate.into());
    }
    let mut config = instance.lock_config();
    let found = config.devices.drives.iter_mut().zip(devices).find(|(it, _)| it.drive_id == id);
    let (drive, device) = found.ok_or_else(|| virtio::Error::Absent(format!("drive {id:?}")))?;
    device.with(|device| device.update(&update)).map_err(virtio::Error::from)?;
    if update.path_on_host.is_some() {
        device.counts().count(Count::Updates);
    }
    drive.apply(update);
    Ok(())
}

fn put_interface(instance: &Instance, id: &str, interface: InterfaceConfig) -> Result<(), Error> {
    same_id(id, &interface.iface_id)?;
    let mut config = instance.config_mut()?;
    interface.check().map_err(virtio::Error::from)?;
    Ok(config.devices.put_interface(interface)?)
}

fn patch_interface(instance: &Instance, id: &str, update: InterfaceUpdate) -> Result<(), Error> {
    same_id(id, &update.iface_id)?;
    let devices = &instance.devices()?.interfaces;
    let mut config = instance.lock_config();
    let mut all = config.devices.network_interfaces.iter_mut().zip(devices);
    let absent = || virtio::Error::Absent(format!("network interface {id:?}"));
    let (interface, device) = all.find(|(it, _)| it.iface_id == id).ok_or_else(absent)?;
    device.with(|device| device.update(&update));
    interface.apply(update);
    Ok(())
}

fn put_mmds(instance: &Instance, mmds: MmdsConfig) -> Result<Response, Error> {
    let version = mmds.version;
    instance.config_mut()?.devices.put_mmds(mmds)?;
    Ok(Response::done(version == Version::V1))
}

fn put_vsock(instance: &Instance, vsock: VsockConfig) -> Result<Response, Error> {
    let mut config = instance.config_mut()?;
    vsock.check().map_err(virtio::Error::from)?;
    Ok(Response::done(config.devices.vsock.insert(vsock).vsock_id.is_some()))
}

fn put_balloon(instance: &Instance, balloon: BalloonConfig) -> Result<(), Error> {
    let mut config = instance.config_mut()?;
    config.machine_config.check_balloon(&balloon)?;
    config.devices.balloon = Some(balloon);
    Ok(())
}

fn patch_balloon(instance: &Instance, update: BalloonUpdate) -> Result<(), Error> {
    let device = balloon(instance)?;
    let VmConfig { machine_config, devices, .. } = &mut *instance.lock_config();
    let config = devices.balloon.as_mut().ok_or_else(no_balloon)?;
    let new = BalloonConfig { amount_mib: update.amount_mib, ..*config };
    machine_config.check_balloon(&new)?;
    device.with(|device| device.resize(new.amount_mib));
    *config = new;
    Ok(())
}

fn patch_statistics(instance: &Instance, update: StatisticsUpdate) -> Result<(), Error> {
    let (device, seconds) = (balloon(instance)?, update.stats_polling_interval_s);
    let mut config = instance.lock_config();
    device.with(|device| device.set_polling_interval(seconds)).map_err(virtio::Error::from)?;
    config.devices.balloon.as_mut().ok_or_else(no_balloon)?.stats_polling_interval_s = seconds;
    Ok(())
}

fn balloon(instance: &Instance) -> Result<&Mmio<Balloon>, Error> {
    Ok(instance.devices()?.balloon.as_ref().ok_or_else(no_balloon)?)
}

fn no_balloon() -> virtio::Error {
    virtio::Error::Absent("balloon".to_owned())
}

fn same_id(in_path: &str, in_body: &str) -> Result<(), Error> {
    if in_path == in_body { Ok(()) } else { Err(Error::IdMismatch) }
}
