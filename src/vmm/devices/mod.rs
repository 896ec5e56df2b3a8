//! The devices that a guest sees, other than virtio's.

mod boot_timer;
mod debug_port;
pub mod i8042;
mod interrupt;
mod mmio;
mod ports;
pub mod serial;
pub mod standard_input;

pub use self::boot_timer::BootTimer;
pub use self::interrupt::InterruptLine;
pub use self::mmio::{MmioBus, MmioDevice};
pub use self::ports::{Ports, SavedPorts};
