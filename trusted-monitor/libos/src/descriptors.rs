//! Open files, and the table of descriptors that name them.

use alloc::collections::BTreeMap;
use alloc::rc::{Rc, Weak};
use alloc::vec::Vec;
use core::cell::{Cell, RefCell};

use linux_raw_sys::general::*;

use crate::abi::EpollEvent;
use crate::fs::Node;
use crate::stream::Stream;
use crate::{Errno, Result};

pub const MAX_DESCRIPTORS: u64 = 1024;
pub const MAX_EVENT_COUNT: u64 = u64::MAX - 1;

pub enum Object {
    Node {
        node: Node,
        position: Cell<u64>,
        /// A directory's entries as `getdents64` gives them, made when it is read from the start.
        listing: RefCell<Vec<u8>>,
    },
    /// Standard output or error.
    Log,
    /// An executable's standard input: the call's.
    Input,
    /// An executable's standard output: the call's result.
    Output,
    Stream(Stream),
    Event {
        count: Cell<u64>,
        semaphore: bool,
    },
    /// Interests by descriptor.
    Epoll(RefCell<BTreeMap<u32, Interest>>),
}

impl From<Node> for Object {
    fn from(node: Node) -> Self {
        Self::Node { node, position: Cell::new(0), listing: RefCell::default() }
    }
}

pub struct OpenFile {
    pub object: Object,
    pub flags: Cell<u32>,
}

impl OpenFile {
    pub fn has(&self, flag: u32) -> bool {
        self.flags.get() & flag != 0
    }

    pub fn is_readable(&self) -> bool {
        !self.has(O_WRONLY | O_PATH)
    }

    pub fn is_writable(&self) -> bool {
        self.has(O_ACCMODE)
    }

    pub fn node(&self) -> Option<&Node> {
        match &self.object {
            Object::Node { node, .. } => Some(node),
            _ => None,
        }
    }

    /// That of its node, or else one that no other file has.
    pub fn number(self: &Rc<Self>) -> u64 {
        self.node().map_or((Rc::as_ptr(self).addr() / size_of::<Self>()) as u64, Node::number)
    }

    pub fn stream(&self) -> Option<&Stream> {
        match &self.object {
            Object::Stream(stream) => Some(stream),
            _ => None,
        }
    }

    /// The `poll` events that hold now.
    pub fn events(&self) -> u32 {
        match &self.object {
            Object::Node { .. } => POLLIN | POLLOUT,
            Object::Input => POLLIN,
            Object::Log | Object::Output => POLLOUT,
            Object::Stream(stream) => stream.events(),
            Object::Event { count, .. } => match count.get() {
                0 => POLLOUT,
                MAX_EVENT_COUNT => POLLIN,
                _ => POLLIN | POLLOUT,
            },
            Object::Epoll(interests) => {
                if interests.borrow().values().any(|it| it.ready() != 0) {
                    POLLIN
                } else {
                    0
                }
            }
        }
    }

    /// Those of its events that someone who asks for `wanted` is told of.
    pub fn events_among(&self, wanted: u32) -> u32 {
        self.events() & (wanted | POLLERR | POLLHUP)
    }
}

/// What an `epoll` watches. Closing the file ends it.
pub struct Interest {
    pub file: Weak<OpenFile>,
    /// Only `EPOLLONESHOT` is left of its events once that has spent it.
    pub event: EpollEvent,
    /// If it is edge-triggered: its stream's activity when it was last reported.
    pub reported: Option<u64>,
}

impl Interest {
    /// The events to report. Only streams have edges: other files report by level.
    pub fn ready(&self) -> u32 {
        let file = self.file.upgrade().filter(|_| self.event.events != EPOLLONESHOT);
        let is_news = self.reported.is_none() || self.reported != self.activity();
        file.filter(|_| is_news).map_or(0, |file| file.events_among(self.event.events))
    }

    pub fn mark_reported(&mut self) {
        if self.event.events & EPOLLONESHOT != 0 {
            self.event.events = EPOLLONESHOT;
        } else if self.event.events & EPOLLET != 0 {
            self.reported = self.activity();
        }
    }

    fn activity(&self) -> Option<u64> {
        self.file.upgrade()?.stream().map(Stream::activity)
    }
}

#[derive(Clone)]
pub struct Descriptor {
    pub file: Rc<OpenFile>,
    pub close_on_exec: bool,
}

#[derive(Clone, Default)]
pub struct Descriptors(BTreeMap<u32, Descriptor>);

impl Descriptors {
    /// An empty standard input, and two outputs that go to the log.
    pub fn standard() -> Self {
        let [input, _] = Stream::pipe();
        Self::with([Object::Stream(input), Object::Log, Object::Log])
    }

    /// Standard input, output and error.
    pub fn with(objects: [Object; 3]) -> Self {
        let mut table = Self(BTreeMap::new());
        for (object, flags) in objects.into_iter().zip([O_RDONLY, O_WRONLY, O_WRONLY]) {
            table.open(object, flags).expect("the table has room");
        }
        table
    }

    pub fn open(&mut self, object: Object, flags: u32) -> Result {
        const ONLY_FOR_OPENING: u32 = O_CLOEXEC | O_CREAT | O_EXCL | O_TRUNC;
        let file = Rc::new(OpenFile { object, flags: Cell::new(flags & !ONLY_FOR_OPENING) });
        self.insert(0, Descriptor { file, close_on_exec: flags & O_CLOEXEC != 0 })
    }

    /// Gives `descriptor` the lowest free number from `lowest` on.
    pub fn insert(&mut self, lowest: u32, descriptor: Descriptor) -> Result {
        let free = (lowest..MAX_DESCRIPTORS as u32).find(|number| !self.0.contains_key(number));
        self.replace(free.ok_or(Errno::EMFILE)?, descriptor)
    }

    pub fn replace(&mut self, number: u32, descriptor: Descriptor) -> Result {
        if u64::from(number) >= MAX_DESCRIPTORS {
            return Err(Errno::EBADF);
        }
        self.0.insert(number, descriptor);
        Ok(number.into())
    }

    pub fn entry(&mut self, number: u64) -> Result<&mut Descriptor> {
        self.0.get_mut(&(number as u32)).ok_or(Errno::EBADF)
    }

    pub fn file(&self, number: u64) -> Result<Rc<OpenFile>> {
        self.0.get(&(number as u32)).map(|it| it.file.clone()).ok_or(Errno::EBADF)
    }

    pub fn close(&mut self, number: u64) -> Result {
        self.0.remove(&(number as u32)).map(|_| 0).ok_or(Errno::EBADF)
    }

    pub fn close_for_exec(&mut self) {
        self.0.retain(|_, descriptor| !descriptor.close_on_exec);
    }

    pub fn close_range(&mut self, first: u32, last: u32) {
        self.0.retain(|number, _| !(first..=last).contains(number));
    }
}
