//! The devices in guest-physical memory: a page each, from 3 GiB up.

use std::sync::Arc;

/// A device's page of registers. Any vCPU's thread may call it.
pub trait MmioDevice: Send + Sync {
    fn read(&self, offset: u64, data: &mut [u8]);
    fn write(&self, offset: u64, data: &[u8]);
}

/// The pages. One with no device ignores writes and reads as all ones.
pub struct MmioBus {
    pages: Vec<Option<Arc<dyn MmioDevice>>>,
}

impl MmioBus {
    pub const DEVICE_SIZE: u32 = 0x1000;
    const START: u32 = 0xc000_0000;

    /// The first page is the boot timer's, whether there is one or not.
    pub fn new(boot_timer: Option<Arc<dyn MmioDevice>>) -> Self {
        Self { pages: vec![boot_timer] }
    }

    /// Gives `device` the next page.
    pub fn add(&mut self, device: Arc<dyn MmioDevice>) {
        self.pages.push(Some(device));
    }

    /// The page of the device that is added after `index` others.
    pub fn address_of(index: usize) -> u32 {
        Self::START + (1 + index as u32) * Self::DEVICE_SIZE
    }

    pub fn read(&self, address: u64, data: &mut [u8]) {
        data.fill(u8::MAX);
        if let Some((device, offset)) = self.find(address) {
            device.read(offset, data);
        }
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        if let Some((device, offset)) = self.find(address) {
            device.write(offset, data);
        }
    }

    fn find(&self, address: u64) -> Option<(&dyn MmioDevice, u64)> {
        let (offset, size) =
            (address.checked_sub(Self::START.into())?, u64::from(Self::DEVICE_SIZE));
        Some((self.pages.get((offset / size) as usize)?.as_deref()?, offset % size))
    }
}
