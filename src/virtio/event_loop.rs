//! The one thread's worth of work that serves all of a VM's devices.
//!
//! Every file is watched by its edges. So a doorbell is never read, which saves a system call a
//! request, and a device remembers by itself that a file has input which it cannot take yet.

use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Instant;

use vm_memory::GuestMemoryMmap;
use vm_memory::bitmap::AtomicBitmap;
use vmm_sys_util::epoll::{ControlOperation, Epoll, EpollEvent, EventSet};

use crate::control::Control;
use crate::device::Device;
use crate::mmio::Mmio;
use crate::queue::Queue;

const EVENTS_A_WAIT: usize = 32;

/// A VM's devices, and the means to wait for all of them at once.
pub struct EventLoop {
    epoll: Arc<Epoll>,
    control: Arc<Control>,
    dirty_pages: Option<Arc<AtomicBitmap>>,
    /// The earliest of the members'.
    deadline: Option<Instant>,
}

pub(crate) struct Member {
    pub device: Arc<Mmio>,
    pub watcher: Watcher,
    deadline: Option<Instant>,
}

impl EventLoop {
    /// A loop with no devices.
    pub fn new() -> io::Result<Self> {
        let epoll = Arc::new(Epoll::new()?);
        Ok(Self { epoll, control: Arc::default(), dirty_pages: None, deadline: None })
    }

    /// Has the devices that are added from now on mark the guest's pages that they may write.
    pub fn marking(self, dirty_pages: Option<Arc<AtomicBitmap>>) -> Self {
        Self { dirty_pages, ..self }
    }

    /// The means to pause the devices.
    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// Puts a device on the transport, with access to `memory`.
    pub fn add<D: Device>(
        &mut self,
        device: D,
        memory: &GuestMemoryMmap,
    ) -> io::Result<Arc<Mmio<D>>> {
        let mut members = self.control.members();
        let watcher = Watcher { epoll: Arc::clone(&self.epoll), member: members.len() as u64 };
        device.identity().source.iter().try_for_each(|source| watcher.watch(source))?;
        let device = Arc::new(Mmio::new(device, || Queue::new(memory, &self.dirty_pages))?);
        watcher.watch(device.doorbell())?;
        members.push(Member { device: device.clone(), watcher, deadline: None });
        Ok(device)
    }

    /// Serves the devices. It returns only if the host cannot wait for events any more.
    pub fn run(mut self) -> io::Error {
        loop {
            let timeout_ms = self.deadline.map_or(-1, |deadline| {
                let rest = deadline.saturating_duration_since(Instant::now());
                rest.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(i32::MAX)
            });
            match self.step(timeout_ms, Instant::now) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => return error,
                _ => {}
            }
        }
    }

    /// Waits once, gives a turn for each event and each deadline that is due, and counts them.
    pub fn step(&mut self, timeout_ms: i32, clock: impl FnOnce() -> Instant) -> io::Result<usize> {
        let mut events = [EpollEvent::default(); EVENTS_A_WAIT];
        let mut turns = self.epoll.wait(timeout_ms, &mut events)?;
        let mut members = self.control.members_once_resumed();
        let now = clock();
        for event in &events[..turns] {
            members[(event.data() >> 32) as usize].serve(now, Some(event.fd()));
        }
        for member in members.iter_mut() {
            if member.deadline.is_some_and(|deadline| deadline <= now) {
                member.serve(now, None);
                turns += 1;
            }
        }
        self.deadline = members.iter().filter_map(|member| member.deadline).min();
        Ok(turns)
    }
}

impl Member {
    fn serve(&mut self, now: Instant, ready: Option<RawFd>) {
        self.deadline = self.device.serve(now, ready, &self.watcher);
    }
}

/// Has a device's files give it turns, until they are closed.
pub struct Watcher {
    epoll: Arc<Epoll>,
    member: u64,
}

impl Watcher {
    /// Gives a turn whenever input arrives, or the other end closes.
    pub fn watch(&self, file: &impl AsRawFd) -> io::Result<()> {
        self.control(ControlOperation::Add, file.as_raw_fd(), EventSet::IN)
    }

    /// Says whether room for output in a watched file gives a turn too.
    pub fn watch_output(&self, file: &impl AsRawFd, wanted: bool) -> io::Result<()> {
        let events = if wanted { EventSet::IN | EventSet::OUT } else { EventSet::IN };
        self.control(ControlOperation::Modify, file.as_raw_fd(), events)
    }

    fn control(&self, operation: ControlOperation, fd: RawFd, events: EventSet) -> io::Result<()> {
        let data = self.member << 32 | fd as u64;
        self.epoll.ctl(operation, fd, EpollEvent::new(events | EventSet::EDGE_TRIGGERED, data))
    }
}
