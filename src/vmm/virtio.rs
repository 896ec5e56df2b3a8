//! Giving a VM its virtio devices, and the thread that serves them.

use std::sync::Arc;
use std::{io, thread};

use hushfire_virtio::balloon::{self, Balloon};
use hushfire_virtio::block::{self, Block};
use hushfire_virtio::entropy::Entropy;
use hushfire_virtio::mmds::{self, Mmds, Store};
use hushfire_virtio::net::{self, Net};
use hushfire_virtio::vsock::{self, Vsock};
use hushfire_virtio::{Control, Device, EventLoop, Mmio};

use crate::board::{self, Board};
use crate::config::DevicesConfig;
use crate::devices::MmioDevice;
use crate::ending::Ending;
use crate::metrics::{self, Kind};
use crate::seccomp::{self, Role};

/// Why a device cannot be made or changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Balloon(#[from] balloon::Error),
    #[error(transparent)]
    Block(#[from] block::Error),
    #[error(transparent)]
    Mmds(#[from] mmds::Error),
    #[error(transparent)]
    Net(#[from] net::Error),
    #[error(transparent)]
    Vsock(#[from] vsock::Error),
    #[error(transparent)]
    Board(#[from] board::Error),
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
    /// Of all the VM's devices.
    pub control: Arc<Control>,
}

/// Devices that nothing serves yet. Dropping them closes and removes all that they opened.
pub struct Attached {
    devices: Devices,
    /// A VM without devices has no loop, and so no thread.
    events: Option<EventLoop>,
    counted: Vec<metrics::Device>,
}

impl Attached {
    /// Puts the devices on `board` in Firecracker's order, which gives them its addresses.
    pub fn new(
        config: &DevicesConfig,
        metadata: &Arc<Store>,
        board: &mut Board,
    ) -> Result<Self, Error> {
        let mut devices = Devices::default();
        if config.any().is_none() {
            return Ok(Self { devices, events: None, counted: Vec::new() });
        }
        let events = EventLoop::new()?.marking(board.hardware().dirty_pages.clone());
        devices.control = Arc::clone(events.control());
        let mut wiring = Wiring { events, counted: Vec::new(), board };
        if let Some(balloon) = &config.balloon {
            devices.balloon = Some(wiring.attach(Balloon::new(balloon), Kind::Balloon)?);
        }
        for drive in &config.drives {
            devices.drives.push(wiring.attach(Block::new(drive)?, Kind::Block(&drive.drive_id))?);
        }
        let mmds = config.mmds_config.as_ref().map(|it| Mmds::new(it, metadata)).transpose()?;
        for interface in &config.network_interfaces {
            let net = Net::new(interface)?.offering(mmds.as_ref());
            devices.interfaces.push(wiring.attach(net, Kind::Net(&interface.iface_id))?);
        }
        if let Some(vsock) = &config.vsock {
            wiring.attach(Vsock::new(vsock)?, Kind::Vsock)?;
        }
        if let Some(entropy) = &config.entropy {
            wiring.attach(Entropy::new(entropy), Kind::Entropy)?;
        }
        Ok(Self { devices, events: Some(wiring.events), counted: wiring.counted })
    }

    pub fn control(&self) -> &Control {
        &self.devices.control
    }

    /// Starts the devices' thread. The guest runs already, so a failure ends the VM.
    pub fn serve(self, ending: &Arc<Ending>) -> Result<Devices, Error> {
        if let Some(events) = self.events {
            metrics::add_devices(self.counted);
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

/// All that a new device is connected to.
struct Wiring<'a> {
    board: &'a mut Board,
    events: EventLoop,
    counted: Vec<metrics::Device>,
}

impl Wiring<'_> {
    fn attach<D: Device>(&mut self, device: D, kind: Kind) -> Result<Arc<Mmio<D>>, Error> {
        let device = self.events.add(device, self.board.memory())?;
        if self.board.is_confidential {
            device.restrict_to_shared_memory();
        }
        self.board.add_virtio(device.clone(), device.interrupt(), device.doorbell())?;
        self.counted.push(metrics::Device::new(kind, device.counts()));
        Ok(device)
    }
}

impl<D: Device> MmioDevice for Mmio<D> {
    fn read(&self, offset: u64, data: &mut [u8]) {
        Mmio::read(self, offset, data);
    }

    fn write(&self, offset: u64, data: &[u8]) {
        Mmio::write(self, offset, data);
    }
}
