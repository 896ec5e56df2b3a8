//! What a procedure's frames travel in: a snapshot's memory file, or a socket to another VMM.
//!
//! Each frame follows its length, a little-endian `u64`. With [`IMAGE`] set in that, it is a zygote
//! image, which only the VMM reads.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::mem;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use hushfire_protocol::Digest;
use vm_memory::{ReadVolatile, VolatileMemoryError, VolatileSlice, WriteVolatile};

use super::write_behind::WriteBehind;
use crate::metrics::Counter;
use crate::monitor::cpu_time::Meter;
use crate::monitor::zygotes::{Image, Zygotes};
use crate::output;

const IMAGE: u64 = 1 << 63;
/// How long the other VMM may be silent. It may be waiting for a broker, or for a call to end.
const PATIENCE: Duration = Duration::from_secs(120);
/// The same, while callers are kept waiting.
const PATIENCE_IN_PAUSE: Duration = Duration::from_secs(10);

pub struct Stream {
    /// A socket too, since both are read and written alike.
    file: File,
    socket: Option<UnixStream>,
    writer: Option<WriteBehind>,
    images_sent: BTreeSet<Digest>,
    /// Of the file's last image, while the monitor reads on.
    checking: Option<JoinHandle<io::Result<()>>>,
    /// Until a broker has spoken for the other end, it gets no room on the disk.
    pub(crate) is_cleared: bool,
    /// How many bytes have passed, either way.
    pub len: u64,
    /// The longest that it has kept callers waiting.
    pub longest_pause: Duration,
}

impl Stream {
    /// From the file's present position on.
    pub fn of_file(file: File) -> Self {
        let (socket, writer, images_sent, checking, is_cleared, len, longest_pause) =
            Default::default();
        Self { file, socket, writer, images_sent, checking, is_cleared, len, longest_pause }
    }

    /// The same, to be written and then finished.
    pub fn to_file(mut file: File) -> io::Result<Self> {
        let (len, writer) = (file.stream_position()?, Some(WriteBehind::start(file.try_clone()?)?));
        Ok(Self { writer, len, ..Self::of_file(file) })
    }

    /// Gives the file's length, once all of it has been written, or has been checked.
    pub fn finish(mut self) -> io::Result<u64> {
        self.finish_check()?;
        self.writer.map_or(Ok(()), WriteBehind::finish).map(|()| self.len)
    }

    fn finish_check(&mut self) -> io::Result<()> {
        self.checking
            .take()
            .map_or(Ok(()), |it| it.join().expect("checking an image does not panic"))
    }

    pub fn connect(path: &Path) -> io::Result<Self> {
        Self::of_socket(UnixStream::connect(path)?)
    }

    /// Makes a socket, which is removed when its one connection has come.
    pub fn accept(path: &Path) -> io::Result<Self> {
        let listener = UnixListener::bind(path)?;
        // The timeout of a socket applies to `accept` too, but `std` sets it only on a stream.
        let accept = || {
            set_patience(&OwnedFd::from(listener.try_clone()?).into(), PATIENCE)?;
            listener.accept().map_err(explain)
        };
        let accepted = accept();
        fs::remove_file(path)?;
        Self::of_socket(accepted?.0)
    }

    fn of_socket(socket: UnixStream) -> io::Result<Self> {
        set_patience(&socket, PATIENCE)?;
        let file = OwnedFd::from(socket.try_clone()?).into();
        Ok(Self { socket: Some(socket), ..Self::of_file(file) })
    }

    pub(super) fn set_hurry(&self, is_paused: bool) -> io::Result<()> {
        let patience = if is_paused { PATIENCE_IN_PAUSE } else { PATIENCE };
        self.socket.iter().try_for_each(|socket| set_patience(socket, patience))
    }

    /// What other threads have used for it since the last time.
    pub(super) fn take_cpu_time(&mut self) -> Duration {
        self.writer.as_mut().map_or(Duration::ZERO, |writer| mem::take(&mut writer.cpu_time))
    }

    pub(super) fn note_pause(&mut self, held: Duration) {
        self.longest_pause = self.longest_pause.max(held);
    }

    pub(super) fn send(&mut self, frame: VolatileSlice) -> io::Result<()> {
        let head = self.head(0, frame.len() as u64)?;
        let Some(writer) = &mut self.writer else {
            self.write(&head)?;
            return self.file.write_all_volatile(&frame).map_err(explain_volatile);
        };
        writer.write(head.len() + frame.len(), |buffer| {
            buffer[..head.len()].copy_from_slice(&head);
            frame.copy_to(&mut buffer[head.len()..]);
        })
    }

    pub(super) fn send_image(&mut self, digest: &Digest, zygotes: &Zygotes) -> io::Result<()> {
        let image = zygotes.get(digest).ok_or(io::Error::other("a zygote's image is not open"))?;
        if self.images_sent.insert(*digest) {
            self.head(IMAGE, image.len).and_then(|head| self.write(&head))?;
            image.check(|bytes| self.write(bytes))?;
        }
        Ok(())
    }

    fn head(&mut self, kind: u64, len: u64) -> io::Result<[u8; 8]> {
        self.len += size_of::<u64>() as u64 + len;
        if self.writer.is_some() {
            output::check_file_size(self.len)?;
        }
        Ok((kind | len).to_le_bytes())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.writer {
            Some(writer) => writer.write(bytes.len(), |buffer| buffer.copy_from_slice(bytes)),
            None => self.file.write_all(bytes).map_err(explain),
        }
    }

    /// Fills `room` with the next frame, and gives its length. That is zero at a file's end.
    pub(crate) fn receive(
        &mut self,
        room: VolatileSlice,
        zygotes: &Zygotes,
        has_spare_cpu: bool,
    ) -> io::Result<usize> {
        loop {
            if self.socket.is_none() && self.file.stream_position()? == self.file.metadata()?.len()
            {
                return Ok(0);
            }
            let mut head = [0; size_of::<u64>()];
            self.file.read_exact(&mut head).map_err(explain)?;
            let (head, len) = (u64::from_le_bytes(head), u64::from_le_bytes(head) & !IMAGE);
            self.len = self.len.saturating_add(size_of::<u64>() as u64 + len);
            if head & IMAGE != 0 {
                let image = Arc::new(self.receive_image(len)?);
                self.check(image.clone(), has_spare_cpu)?;
                zygotes.insert(image);
                continue;
            }
            let frame = room.subslice(0, len as usize).ok().filter(|frame| !frame.is_empty());
            let mut frame = frame.ok_or(io::Error::other("a frame's length is damaged"))?;
            self.file.read_exact_volatile(&mut frame).map_err(explain_volatile)?;
            return Ok(frame.len());
        }
    }

    /// The monitor checks each block at its first use, which may be long after the source has gone.
    fn check(&mut self, image: Arc<Image>, has_spare_cpu: bool) -> io::Result<()> {
        // A migration has to know before the hand-over, and a load only at its end.
        if self.socket.is_some() || !has_spare_cpu {
            return image.check(|_| Ok(()));
        }
        self.finish_check()?;
        let check = move || {
            let _meter = Meter::start(Counter::MaintenanceCpuTime);
            image.check(|_| Ok(()))
        };
        self.checking = Some(thread::Builder::new().name("fc_snapshot".into()).spawn(check)?);
        Ok(())
    }

    fn receive_image(&mut self, len: u64) -> io::Result<Image> {
        if !self.is_cleared {
            return Err(io::Error::other("a zygote image comes before any deployment"));
        }
        Image::check_size(len)?;
        let (file, offset) = if self.socket.is_some() {
            output::check_file_size(len)?;
            // A jail has no /tmp, and its root, where the VMM works, is the VMM's own.
            let mut copy = tempfile::tempfile_in(".")?;
            let mut part = vec![0; 1 << 20];
            for start in (0..len).step_by(part.len()) {
                part.truncate((len - start) as usize);
                self.file.read_exact(&mut part).map_err(explain)?;
                copy.write_all(&part)?;
            }
            (copy, 0)
        } else {
            (self.file.try_clone()?, self.file.seek(SeekFrom::Current(len as i64))? - len)
        };
        Image::within(file, offset, len)
    }
}

pub fn set_patience(socket: &UnixStream, patience: Duration) -> io::Result<()> {
    socket.set_read_timeout(Some(patience))?;
    socket.set_write_timeout(Some(patience))
}

fn explain(error: io::Error) -> io::Error {
    match error.kind() {
        ErrorKind::UnexpectedEof => io::Error::other("the stream is cut short"),
        ErrorKind::BrokenPipe | ErrorKind::ConnectionReset => {
            io::Error::other("the other end has gone, and its VMM's answer says why")
        }
        ErrorKind::WouldBlock => io::Error::other("the other end has been silent for too long"),
        _ => error,
    }
}

fn explain_volatile(error: VolatileMemoryError) -> io::Error {
    match error {
        VolatileMemoryError::IOError(error) => explain(error),
        other => io::Error::other(other),
    }
}
