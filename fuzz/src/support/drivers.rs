//! The guest's side of the virtio devices, from their own tests.

#![allow(dead_code, reason = "the tests use more of it")]

#[path = "../../../src/virtio/tests/driver.rs"]
pub mod driver;
#[path = "../../../src/virtio/tests/mmds/guest.rs"]
pub mod guest;

/// Interfaces whose tap is a socket pair.
pub mod net {
    use std::os::fd::OwnedFd;
    use std::os::unix::net::UnixDatagram;
    use std::sync::Arc;

    use hushfire_virtio::mmds::Mmds;
    use hushfire_virtio::net::{InterfaceConfig, Net};

    use super::driver::Driver;

    pub fn on(tap: UnixDatagram) -> Net {
        tap.set_nonblocking(true).unwrap();
        Net::on(OwnedFd::from(tap).into(), &InterfaceConfig::default())
    }

    pub fn interface_with(mmds: Option<&Arc<Mmds>>) -> (Driver<Net>, UnixDatagram) {
        let (tap, host) = UnixDatagram::pair().unwrap();
        host.set_nonblocking(true).unwrap();
        (Driver::new(on(tap).offering(mmds)), host)
    }
}
