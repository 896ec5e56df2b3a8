//! The devices that a guest sees.

mod ports;

pub use self::ports::{Ports, SERIAL_IRQ};
