//! A page-fault handler for the `Uffd` back end, which knows only Firecracker's handshake.

use std::fs::{self, File};
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::thread::{self, JoinHandle};

use linux_raw_sys::general::{UFFD_EVENT_PAGEFAULT, uffdio_copy};
use linux_raw_sys::ioctl::UFFDIO_COPY;
use serde::Deserialize;
use vmm_sys_util::sock_ctrl_msg::ScmSocket;
use zerocopy::IntoBytes;

#[derive(Deserialize)]
struct Region {
    base_host_virt_addr: u64,
    size: u64,
    offset: u64,
    page_size: u64,
}

/// Why this host cannot test the back end, if it cannot.
pub fn obstacle() -> Option<String> {
    let opened = File::options().read(true).write(true).open("/dev/userfaultfd");
    opened.err().map(|why| format!("/dev/userfaultfd is not usable: {why}"))
}

/// Serves one VM from `memory_file` until its process ends, and gives the number of faults.
pub fn spawn(socket: &Path, memory_file: &Path) -> JoinHandle<usize> {
    let (listener, memory) = (UnixListener::bind(socket).unwrap(), fs::read(memory_file).unwrap());
    thread::spawn(move || {
        let (stream, _) = listener.accept().unwrap();
        let mut message = [0; 1024];
        let (len, Some(mut faults)) = stream.recv_with_fd(&mut message).unwrap() else { panic!() };
        let regions: Vec<Region> = serde_json::from_slice(&message[..len]).unwrap();
        assert_eq!(regions.iter().map(|region| region.size).sum::<u64>(), memory.len() as u64);

        let mut count = 0;
        loop {
            let input = |fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 };
            let mut files = [stream.as_raw_fd(), faults.as_raw_fd()].map(input);
            // SAFETY: The call reads and writes only the two `pollfd`s.
            unsafe { libc::poll(files.as_mut_ptr(), 2, -1) };
            if files[0].revents != 0 {
                return count;
            }
            let mut event = [0u64; 4];
            let read = faults.read(event.as_mut_bytes());
            if read.is_ok() && event[0] as u8 == UFFD_EVENT_PAGEFAULT as u8 {
                fill(&faults, &regions, &memory, event[2]);
                count += 1;
            }
        }
    })
}

fn fill(faults: &File, regions: &[Region], memory: &[u8], address: u64) {
    let holds = |it: &&Region| address.wrapping_sub(it.base_host_virt_addr) < it.size;
    let region = regions.iter().find(holds).unwrap();
    let (dst, len) = (address & !(region.page_size - 1), region.page_size);
    let page = &memory[(dst - region.base_host_virt_addr + region.offset) as usize..];
    let src = page[..len as usize].as_ptr() as u64;
    let mut request = uffdio_copy { dst, src, len, mode: 0, copy: 0 };
    // SAFETY: The call reads the page, and writes `request` and the other process's memory. It
    // fails if another thread's fault has filled the page, or if that process has ended.
    unsafe { libc::ioctl(faults.as_raw_fd(), UFFDIO_COPY as _, &raw mut request) };
}
