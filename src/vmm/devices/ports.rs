//! The devices on I/O ports: a serial console, a keyboard controller, and two that time a boot.

use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::debug_port::{self, DebugPort};
use super::i8042::{self, I8042};
use super::serial::{self, Serial};
use super::{InterruptLine, MmioDevice, boot_timer};

/// The guest's I/O ports. As on a PC, one with no device ignores writes and reads as all ones.
pub struct Ports {
    pub serial: Serial,
    pub i8042: I8042,
    debug: DebugPort,
    boot_timer: Option<Arc<dyn MmioDevice>>,
}

/// Those devices as a snapshot holds them.
#[derive(Serialize, Deserialize)]
pub struct SavedPorts {
    #[serde(with = "serial::SavedUart")]
    serial: vm_superio::serial::SerialState,
    i8042: i8042::Registers,
}

impl Ports {
    pub fn new(
        serial: InterruptLine,
        keyboard: InterruptLine,
        boot_timer: Option<Arc<dyn MmioDevice>>,
    ) -> Self {
        Self {
            serial: Serial::new(serial),
            i8042: I8042::new(keyboard),
            debug: DebugPort::default(),
            boot_timer,
        }
    }

    pub fn save(&self) -> SavedPorts {
        SavedPorts { serial: self.serial.save(), i8042: self.i8042.save() }
    }

    /// Raises the interrupts that were due.
    pub fn restore(&self, saved: &SavedPorts) -> io::Result<()> {
        self.i8042.restore(saved.i8042.clone());
        self.serial.restore(&saved.serial)
    }

    pub fn read(&self, port: u16) -> u8 {
        match port {
            serial::FIRST_PORT..=serial::LAST_PORT => self.serial.read(port),
            i8042::DATA_PORT => self.i8042.read_data(),
            i8042::COMMAND_PORT => self.i8042.read_status(),
            _ => u8::MAX,
        }
    }

    pub fn write(&self, port: u16, value: u8) {
        match port {
            serial::FIRST_PORT..=serial::LAST_PORT => self.serial.write(port, value),
            i8042::DATA_PORT => self.i8042.write_data(value),
            i8042::COMMAND_PORT => self.i8042.write_command(value),
            debug_port::PORT => self.debug.write(value),
            boot_timer::PORT => self.boot_timer.iter().for_each(|timer| timer.write(0, &[value])),
            _ => {}
        }
    }
}
