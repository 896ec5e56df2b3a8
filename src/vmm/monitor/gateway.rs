//! Carries the monitor's [errands](hushfire_protocol::errand) to the gateway, and its answers back.
//!
//! The gateway is another process, so the VMM needs neither a network nor the store's files.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;

use hushfire_protocol::mailbox::CHUNK_SIZE;

/// One request's stream to the gateway.
pub struct Gateway(UnixStream);

/// The request's alarm interrupts whatever is waiting, which is not retried once it `is_too_late`.
struct Hurried<'a> {
    stream: &'a UnixStream,
    is_too_late: &'a dyn Fn() -> bool,
}

impl Gateway {
    pub fn connect(path: &Path) -> io::Result<Self> {
        UnixStream::connect(path).map(Self)
    }

    pub fn ask(&self, errand: &[u8], is_too_late: &dyn Fn() -> bool) -> io::Result<Vec<u8>> {
        let mut stream = Hurried { stream: &self.0, is_too_late };
        stream.write_all(&[&(errand.len() as u32).to_le_bytes(), errand].concat())?;
        let mut len = [0; 4];
        stream.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        if len > CHUNK_SIZE {
            return Err(io::Error::other("its answer is larger than a chunk"));
        }
        let mut answer = vec![0; len];
        stream.read_exact(&mut answer).map(|()| answer)
    }
}

impl Hurried<'_> {
    fn in_time(&self) -> io::Result<&UnixStream> {
        if (self.is_too_late)() { Err(ErrorKind::TimedOut.into()) } else { Ok(self.stream) }
    }
}

impl Read for Hurried<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.in_time()?.read(bytes)
    }
}

impl Write for Hurried<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.in_time()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
