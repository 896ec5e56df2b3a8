//! Leaving the guest's memory for another process to fill, through a userfaultfd.
//!
//! The handler listens on a Unix socket, and gets one message: the descriptor, and a JSON list
//! that says where each region is mapped and where it lies in the memory file.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::LARGE_PAGE;
use linux_raw_sys::general::{
    UFFD_API, UFFD_FEATURE_EVENT_REMOVE, UFFDIO_REGISTER_MODE_MISSING, USERFAULTFD_IOC, uffdio_api,
    uffdio_range, uffdio_register,
};
use linux_raw_sys::ioctl::{UFFDIO_API, UFFDIO_REGISTER};
use serde_json::{Value, json};
use vm_memory::{GuestMemoryBackend, GuestMemoryMmap, GuestMemoryRegion};
use vmm_sys_util::sock_ctrl_msg::ScmSocket;

use super::Error;
use crate::board::cannot;

const USERFAULTFD_IOC_NEW: libc::Ioctl = (USERFAULTFD_IOC << 8) as _;

/// What must stay open while the VM runs.
pub struct Handler {
    /// Otherwise a handler that died would leave the guest reading zeros, and not waiting.
    _faults: OwnedFd,
    /// Handlers take its closing for the VM's end.
    _socket: UnixStream,
}

pub fn hand_over(memory: &GuestMemoryMmap, path: &Path) -> Result<Handler, Error> {
    let faults = open().map_err(cannot("get a userfaultfd"))?;
    register(&faults, memory).map_err(cannot("put the guest's memory under a userfaultfd"))?;
    let send = || {
        let socket = UnixStream::connect(path)?;
        socket.send_with_fd(regions(memory).to_string().as_bytes(), faults.as_raw_fd())?;
        Ok(socket)
    };
    let socket = send().map_err(|cause| Error::Handler(path.to_owned(), cause))?;
    Ok(Handler { _faults: faults, _socket: socket })
}

/// The device, which Linux has from 6.1, needs no privilege. The system call usually does.
fn open() -> io::Result<OwnedFd> {
    let flags = libc::O_CLOEXEC | libc::O_NONBLOCK;
    let device = File::options().read(true).write(true).open("/dev/userfaultfd");
    // SAFETY: Both calls take only numbers.
    let fd = check(unsafe {
        match &device {
            Ok(device) => libc::ioctl(device.as_raw_fd(), USERFAULTFD_IOC_NEW, flags),
            Err(_) => libc::syscall(libc::SYS_userfaultfd, flags) as _,
        }
    })?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

fn register(faults: &OwnedFd, memory: &GuestMemoryMmap) -> io::Result<()> {
    // The handler must know which pages the balloon has freed.
    let features = UFFD_FEATURE_EVENT_REMOVE.into();
    let mut api = uffdio_api { api: UFFD_API.into(), features, ioctls: 0 };
    // SAFETY: This request reads and writes one `uffdio_api`.
    check(unsafe { libc::ioctl(faults.as_raw_fd(), UFFDIO_API as _, &raw mut api) })?;
    for region in memory.iter() {
        let range = uffdio_range { start: region.as_ptr() as u64, len: region.len() };
        let mode = UFFDIO_REGISTER_MODE_MISSING.into();
        let mut request = uffdio_register { range, mode, ioctls: 0 };
        // SAFETY: This request reads and writes one `uffdio_register`. The range is guest memory,
        // whose contents nothing of ours relies on.
        check(unsafe { libc::ioctl(faults.as_raw_fd(), UFFDIO_REGISTER as _, &raw mut request) })?;
    }
    Ok(())
}

fn regions(memory: &GuestMemoryMmap) -> Value {
    let mut end = 0;
    Value::from_iter(memory.iter().map(|region| {
        let is_huge = region.is_hugetlbfs() == Some(true);
        let page_size = if is_huge { LARGE_PAGE } else { PAGE_SIZE as u64 };
        end += region.len();
        json!({
            "base_host_virt_addr": region.as_ptr() as u64,
            "size": region.len(),
            "offset": end - region.len(),
            "page_size": page_size,
            // Older handlers read this, and it has always been in bytes.
            "page_size_kib": page_size,
        })
    }))
}

fn check(result: libc::c_int) -> io::Result<libc::c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
