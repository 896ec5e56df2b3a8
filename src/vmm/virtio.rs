//! Giving an ordinary VM its virtio devices, and the thread that serves them.

use std::sync::Arc;
use std::{io, thread};

use hushfire_virtio::balloon::{self, Balloon};
use hushfire_virtio::block::{self, Block};
use hushfire_virtio::entropy::Entropy;
use hushfire_virtio::net::{self, Net};
use hushfire_virtio::vsock::{self, Vsock};
use hushfire_virtio::{Device, EventLoop, Mmio};

use crate::config::DevicesConfig;
use crate::devices::MmioDevice;
use crate::ending::Ending;
use crate::plain::{self, Board};
use crate::seccomp::{self, Role};

/// Why a device cannot be made or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Balloon(#[from] balloon::Error),
    #[error(transparent)]
    Block(#[from] block::Error),
    #[error(transparent)]
    Net(#[from] net::Error),
    #[error(transparent)]
    Vsock(#[from] vsock::Error),
    #[error(transparent)]
    Board(#[from] plain::Error),
    #[error(transparent)]
    Seccomp(#[from] seccomp::Error),
    #[error("cannot serve the virtio devices: {0}")]
    Host(#[from] io::Error),
    #[error("this microVM has no {0}")]
    Absent(String),
}

/// The devices that the API can change while the VM runs, in their configuration's order.
#[derive(Default)]
pub struct Devices {
    pub balloon: Option<Arc<Mmio<Balloon>>>,
    pub drives: Vec<Arc<Mmio<Block>>>,
    pub interfaces: Vec<Arc<Mmio<Net>>>,
}

/// Devices that nothing serves yet. Dropping them closes and removes all that they opened.
pub struct Attached {
    devices: Devices,
    /// A VM without devices has no loop, and so no thread.
    events: Option<EventLoop>,
}

impl Attached {
    /// Puts the devices on `board` in Firecracker's order, which gives them its addresses.
    pub fn new(config: &DevicesConfig, board: &mut Board) -> Result<Self, Error> {
        let mut devices = Devices::default();
        if config.any().is_none() {
            return Ok(Self { devices, events: None });
        }
        if let Some(root) = config.root() {
            board.add_kernel_argument(match &root.partuuid {
                Some(uuid) if !uuid.is_empty() => format!("root=PARTUUID={uuid}"),
                _ => "root=/dev/vda".to_owned(),
            });
            board.add_kernel_argument(if root.is_read_only { "ro" } else { "rw" });
        }
        let mut events = EventLoop::new()?;
        if let Some(balloon) = &config.balloon {
            devices.balloon = Some(attach(Balloon::new(balloon), &mut events, board)?);
        }
        for drive in &config.drives {
            devices.drives.push(attach(Block::new(drive)?, &mut events, board)?);
        }
        for interface in &config.network_interfaces {
            devices.interfaces.push(attach(Net::new(interface)?, &mut events, board)?);
        }
        if let Some(vsock) = &config.vsock {
            attach(Vsock::new(vsock)?, &mut events, board)?;
        }
        if let Some(entropy) = &config.entropy {
            attach(Entropy::new(entropy), &mut events, board)?;
        }
        Ok(Self { devices, events: Some(events) })
    }

    /// Starts the devices' thread. The guest runs already, so a failure ends the VM.
    pub fn serve(self, ending: &Arc<Ending>) -> Result<Devices, Error> {
        if let Some(events) = self.events {
            let its_ending = Arc::clone(ending);
            let work = move || its_ending.announce(Err(run(events).to_string()));
            let thread = thread::Builder::new().name("fc_virtio".to_owned()).spawn(work);
            thread.map_err(Error::Host).inspect_err(|why| ending.announce(Err(why.to_string())))?;
        }
        Ok(self.devices)
    }
}

/// The devices' thread, which returns only if it fails.
fn run(events: EventLoop) -> Error {
    match seccomp::confine(Role::Virtio) {
        Ok(()) => events.run().into(),
        Err(error) => error.into(),
    }
}

fn attach<D: Device>(
    device: D,
    events: &mut EventLoop,
    board: &mut Board,
) -> Result<Arc<Mmio<D>>, Error> {
    let device = events.add(device, board.memory())?;
    board.add_virtio(device.clone(), device.interrupt(), device.doorbell())?;
    Ok(device)
}

impl<D: Device> MmioDevice for Mmio<D> {
    fn read(&self, offset: u64, data: &mut [u8]) {
        Mmio::read(self, offset, data);
    }

    fn write(&self, offset: u64, data: &[u8]) {
        Mmio::write(self, offset, data);
    }
}
