//! The devices on I/O ports: a serial console, and the keyboard controller's reset line.

use std::cell::Cell;
use std::convert::Infallible;
use std::io::{self, Stdout};

use vm_superio::serial::NoEvents;
use vm_superio::{I8042Device, Serial, Trigger};
use vmm_sys_util::eventfd::EventFd;

/// COM1's interrupt line.
pub const SERIAL_IRQ: u32 = 4;
const SERIAL: u16 = 0x3f8;
const SERIAL_LAST: u16 = SERIAL + 7;
const I8042_DATA: u16 = 0x60;
const I8042_COMMAND: u16 = 0x64;

/// The guest's I/O ports. As on a PC, one with no device ignores writes and reads as all ones.
pub struct Ports {
    serial: Serial<InterruptLine, NoEvents, Stdout>,
    i8042: I8042Device<ResetLine>,
}

impl Ports {
    /// `serial_interrupt` raises [`SERIAL_IRQ`], if the VM has an interrupt controller.
    pub fn new(serial_interrupt: Option<EventFd>) -> Self {
        Self {
            serial: Serial::new(InterruptLine(serial_interrupt), io::stdout()),
            i8042: I8042Device::new(ResetLine::default()),
        }
    }

    pub fn read(&mut self, port: u16) -> u8 {
        match port {
            SERIAL..=SERIAL_LAST => self.serial.read((port - SERIAL) as u8),
            I8042_DATA | I8042_COMMAND => self.i8042.read((port - I8042_DATA) as u8),
            _ => u8::MAX,
        }
    }

    pub fn write(&mut self, port: u16, value: u8) {
        match port {
            // A console that nobody reads any more is no reason to stop a VM.
            SERIAL..=SERIAL_LAST => drop(self.serial.write((port - SERIAL) as u8, value)),
            I8042_DATA | I8042_COMMAND => {
                let Ok(()) = self.i8042.write((port - I8042_DATA) as u8, value);
            }
            _ => {}
        }
    }

    /// Whether the guest has pulled the reset line, which is how Linux ends with `reboot=k`.
    pub fn wants_reset(&self) -> bool {
        self.i8042.reset_evt().0.get()
    }
}

struct InterruptLine(Option<EventFd>);

impl Trigger for InterruptLine {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |event| event.write(1))
    }
}

#[derive(Default)]
struct ResetLine(Cell<bool>);

impl Trigger for ResetLine {
    type E = Infallible;

    fn trigger(&self) -> Result<(), Infallible> {
        self.0.set(true);
        Ok(())
    }
}
