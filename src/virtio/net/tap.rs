//! The host's end of a network interface. A tap takes and gives frames with virtio's own header.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

use libc::{c_int, c_uint, c_ulong};
use virtio_bindings::virtio_net::*;

use super::{Error, HEADER_SIZE};

pub fn check_exists(name: &str) -> Result<(), Error> {
    let c_name = CString::new(name).ok().filter(|_| name.len() < libc::IFNAMSIZ);
    // SAFETY: The call only reads the name, up to its NUL.
    let exists = c_name.is_some_and(|name| unsafe { libc::if_nametoindex(name.as_ptr()) } != 0);
    if exists { Ok(()) } else { Err(Error::NoTap(name.to_owned())) }
}

/// Attaches to a tap that exists. For any other name, the kernel makes one that leads nowhere.
pub fn open(name: &str) -> Result<File, Error> {
    let mut options = File::options();
    options.read(true).write(true).custom_flags(libc::O_NONBLOCK);
    let tap = options.open("/dev/net/tun").map_err(Error::Tun)?;
    attach(&tap, name).map(|()| tap).map_err(|cause| {
        let why = match cause.raw_os_error() {
            Some(libc::EBUSY) => "it is in use".to_owned(),
            Some(libc::EPERM) => "it belongs to another user or group".to_owned(),
            Some(libc::EINVAL) => "it is not a tap with a single queue".to_owned(),
            _ => cause.to_string(),
        };
        Error::Attach(name.to_owned(), why)
    })
}

/// Lets the host leave to the guest the work that `features` say it can do.
pub fn set_offloads(tap: &File, features: u64) -> io::Result<()> {
    let offload = |bit: u32, flag: c_uint| if features >> bit & 1 == 1 { flag } else { 0 };
    let flags = match offload(VIRTIO_NET_F_GUEST_CSUM, libc::TUN_F_CSUM) {
        0 => 0,
        checksum => {
            checksum
                | offload(VIRTIO_NET_F_GUEST_TSO4, libc::TUN_F_TSO4)
                | offload(VIRTIO_NET_F_GUEST_TSO6, libc::TUN_F_TSO6)
                | offload(VIRTIO_NET_F_GUEST_UFO, libc::TUN_F_UFO)
        }
    };
    // SAFETY: This request takes its argument by value, and touches no memory of ours.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, c_ulong::from(flags)) })
}

fn attach(tap: &File, name: &str) -> io::Result<()> {
    // SAFETY: An `ifreq` is integers and raw pointers, for which zero is valid.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.as_bytes()).for_each(|(to, &byte)| *to = byte as _);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as _;
    // SAFETY: This request reads and writes one `ifreq`.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) })?;
    // SAFETY: This request reads one `int`.
    check(unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETVNETHDRSZ, &(HEADER_SIZE as c_int)) })
}

fn check(result: c_int) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
