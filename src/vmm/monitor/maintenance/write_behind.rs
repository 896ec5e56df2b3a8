//! Writes a snapshot's file on a thread of its own, which takes about as long as sealing does.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::metrics::Counter;
use crate::monitor::cpu_time::Meter;

/// How many buffers may wait.
const DEPTH: usize = 4;
/// The disk is set to work after this many bytes, and not only by the `fsync` at the end.
const WRITEBACK_SIZE: usize = 8 << 20;

pub struct WriteBehind {
    full: SyncSender<Vec<u8>>,
    /// Each with the CPU time that it took.
    written: Receiver<(Vec<u8>, Duration)>,
    thread: Option<JoinHandle<io::Result<()>>>,
    /// What its thread has used, since this was last taken.
    pub cpu_time: Duration,
}

impl WriteBehind {
    pub fn start(mut file: File) -> io::Result<Self> {
        let ((full, inbox), (outbox, written)) = (sync_channel::<Vec<u8>>(DEPTH), channel());
        let write = move || {
            let (mut meter, mut unsynced) = (Meter::start(Counter::MaintenanceCpuTime), 0);
            inbox.iter().try_for_each(|buffer| {
                file.write_all(&buffer)?;
                unsynced += buffer.len();
                if unsynced >= WRITEBACK_SIZE {
                    // SAFETY: The call takes only numbers. It is a hint, so it may fail.
                    unsafe {
                        libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE)
                    };
                    unsynced = 0;
                }
                // Nobody wants the last ones back.
                let _ = outbox.send((buffer, meter.lap()));
                Ok(())
            })
        };
        let thread = Some(thread::Builder::new().name("fc_snapshot".into()).spawn(write)?);
        Ok(Self { full, written, thread, cpu_time: Duration::ZERO })
    }

    /// Has `fill` make the next `len` bytes.
    pub fn write(&mut self, len: usize, fill: impl FnOnce(&mut [u8])) -> io::Result<()> {
        let (mut buffer, taken) = self.written.try_recv().unwrap_or_default();
        self.cpu_time += taken;
        buffer.resize(len, 0);
        fill(&mut buffer);
        // The thread ends early only for an error.
        self.full.send(buffer).or_else(|_| join(self.thread.take()))
    }

    /// Returns once all has been written.
    pub fn finish(self) -> io::Result<()> {
        drop(self.full);
        join(self.thread)
    }
}

fn join(thread: Option<JoinHandle<io::Result<()>>>) -> io::Result<()> {
    let ended = thread.and_then(|thread| thread.join().ok());
    ended.unwrap_or_else(|| Err(io::Error::other("an earlier write has failed")))
}
