//! The gateway: runs a monitor's [errands](hushfire_protocol::errand), which its VMM relays.
//!
//! The monitor has checked each against the deployment. The VMM is not believed, so it gets no more
//! than the operator allows any function.

mod connections;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{process, thread};

use hushfire_host::child::path_of;
use hushfire_protocol::Digest;
use hushfire_protocol::errand::{Errand, MAX_ERRAND_DATA, Verb};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use zerocopy::TryFromBytes;

use self::connections::Connections;
use crate::Store;
use crate::store::Upload;

/// More than one for each vCPU, since a stream outlasts its request by a moment.
const MAX_STREAMS: usize = 128;

/// What a gateway gives access to.
#[derive(Clone)]
pub struct Outside {
    /// The stored files.
    pub store: Option<Arc<Store>>,
    /// Whose quota new ones count against.
    pub owner: String,
    /// Whether connections may go to addresses that are not public.
    pub private_networks: bool,
}

/// A gateway, until it is dropped.
pub struct Gateway {
    listener: Arc<UnixListener>,
    socket: File,
}

impl Gateway {
    /// Listens at `name` in `directory`.
    pub fn listen(directory: &File, name: &Path, outside: Outside) -> io::Result<Self> {
        // Named through a descriptor, a socket's path is short enough wherever it is.
        let path = path_of(directory).join(name);
        let listener = Arc::new(UnixListener::bind(&path)?);
        let socket = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?.into();
        let (incoming, outside) = (listener.clone(), Arc::new(outside));
        thread::Builder::new().name("gateway".into()).spawn(move || accept(&incoming, &outside))?;
        Ok(Self { listener, socket })
    }

    /// Listens on a socket that has no name. Gives a path by which this user's processes reach it.
    pub fn anonymous(outside: Outside) -> io::Result<(Self, PathBuf)> {
        let directory = tempfile::tempdir()?;
        let gateway = Self::listen(&File::open(&directory)?, "socket".as_ref(), outside)?;
        let path = format!("/proc/{}/fd/{}", process::id(), gateway.socket.as_raw_fd());
        Ok((gateway, path.into()))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        // This ends the thread that accepts, and cannot fail on a socket that listens.
        let _ = rustix::net::shutdown(&self.listener, rustix::net::Shutdown::Both);
    }
}

fn accept(listener: &UnixListener, outside: &Arc<Outside>) {
    loop {
        match listener.accept() {
            Ok((stream, _)) if Arc::strong_count(outside) <= MAX_STREAMS => {
                let outside = outside.clone();
                // However the stream ends, the monitor aborts a call that still needs it.
                let _ = thread::Builder::new().spawn(move || serve(&stream, &outside));
            }
            Err(error) if error.kind() == ErrorKind::InvalidInput => return,
            _ => thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn serve(mut stream: &UnixStream, outside: &Outside) -> io::Result<()> {
    let connections = Connections::new(outside.private_networks);
    let mut runner = Runner { stream, outside, connections, upload: None };
    let mut reader = BufReader::new(stream);
    loop {
        let mut len = [0; 4];
        reader.read_exact(&mut len)?;
        let len = u32::from_le_bytes(len) as usize;
        if len > size_of::<Errand>() + MAX_ERRAND_DATA {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut frame = vec![0; len];
        reader.read_exact(&mut frame)?;
        let (errand, data) =
            Errand::try_read_from_prefix(&frame).or(Err(ErrorKind::InvalidData))?;
        let (number, data) = runner.run(errand, data)?;
        let len = (size_of_val(&number) + data.len()) as u32;
        stream.write_all(&[&len.to_le_bytes(), &number.to_le_bytes(), &data[..]].concat())?;
    }
}

/// What one request's errands have in common.
struct Runner<'a> {
    stream: &'a UnixStream,
    outside: &'a Outside,
    connections: Connections,
    upload: Option<Upload<'a>>,
}

impl<'a> Runner<'a> {
    fn run(&mut self, errand: Errand, data: &[u8]) -> io::Result<(u32, Vec<u8>)> {
        let Errand { verb, subject, amount, .. } = errand;
        let room = MAX_ERRAND_DATA.min(errand.room as usize);
        let done = match verb {
            Verb::Receive => return self.connections.receive(subject, amount, room, self.stream),
            Verb::Send => return Ok((self.connections.send(subject, data), Vec::new())),
            // A file that is missing is as wrong as any other, and the monitor says so.
            Verb::Read => return Ok((0, self.read(data, amount, room).unwrap_or_default())),
            Verb::Mount | Verb::Get | Verb::Put | Verb::Save | Verb::Saved => {
                let store = self.outside.store.as_ref().ok_or(Errno::ROFS.into());
                match store.and_then(|it| it.use_volume(&self.outside.owner, verb, data)) {
                    Ok(answer) => return Ok((0, answer)),
                    Err(error) => Err(error),
                }
            }
            Verb::Connect => self.connections.open(subject, data),
            Verb::Close => self.connections.close(subject),
            Verb::Write => self.take_upload().and_then(|it| self.upload.insert(it).write_all(data)),
            Verb::Commit => self.take_upload().and_then(|it| it.commit(&identifier(data)?)),
        };
        let number = |error| Errno::from_io_error(&error).unwrap_or(Errno::IO).raw_os_error();
        Ok((done.map_or_else(number, |()| 0) as u32, Vec::new()))
    }

    fn store(&self) -> io::Result<&'a Store> {
        Ok(self.outside.store.as_deref().ok_or(Errno::ROFS)?)
    }

    fn take_upload(&mut self) -> io::Result<Upload<'a>> {
        self.upload.take().map_or_else(|| self.store()?.upload(&self.outside.owner), Ok)
    }

    fn read(&self, id: &[u8], offset: u64, room: usize) -> io::Result<Vec<u8>> {
        let (mut file, mut data) = (self.store()?.get(&identifier(id)?)?, Vec::with_capacity(room));
        file.seek(SeekFrom::Start(offset))?;
        file.take(room as u64).read_to_end(&mut data).map(|_| data)
    }
}

fn identifier(data: &[u8]) -> io::Result<Digest> {
    Ok(data.try_into().or(Err(Errno::INVAL))?)
}
