//! Carries the monitor's [errands](hushfire_protocol::errand) to the gateway, and its answers back.
//!
//! The gateway is another process, so the VMM needs neither a network nor the store's files.

use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Instant;

use hushfire_protocol::mailbox::CHUNK_SIZE;

/// One request's stream to the gateway.
pub struct Gateway {
    stream: UnixStream,
    /// `None` if it is too far off to name.
    deadline: Option<Instant>,
}

impl Gateway {
    pub fn connect(path: &Path, deadline: Option<Instant>) -> io::Result<Self> {
        Ok(Self { stream: UnixStream::connect(path)?, deadline })
    }

    pub fn ask(&mut self, errand: &[u8]) -> io::Result<Vec<u8>> {
        self.write_all(&[&(errand.len() as u32).to_le_bytes(), errand].concat())?;
        let mut len = [0; 4];
        self.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        if len > CHUNK_SIZE {
            return Err(io::Error::other("its answer is larger than a chunk"));
        }
        let mut answer = vec![0; len];
        self.read_exact(&mut answer).map(|()| answer)
    }

    /// The request's alarm interrupts whatever is waiting at the deadline, which is then not retried.
    fn in_time(&self) -> io::Result<&UnixStream> {
        match self.deadline {
            Some(deadline) if Instant::now() >= deadline => Err(ErrorKind::TimedOut.into()),
            _ => Ok(&self.stream),
        }
    }
}

impl Read for Gateway {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.in_time()?.read(bytes)
    }
}

impl Write for Gateway {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.in_time()?.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
