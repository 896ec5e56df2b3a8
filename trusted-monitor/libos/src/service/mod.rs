//! A service: a program that runs on from call to call, and listens on a port.
//!
//! Each call is a turn of a [tunnel](hushfire_protocol::tunnel). It brings what clients have sent,
//! and ends with what the program has answered: when every thread waits, or after a moment. So a
//! service that is idle holds no vCPU, and its tunnel says when it next runs.

mod catalogue;
mod files;
mod links;
mod saving;
mod volume;

use alloc::boxed::Box;
use alloc::format;
use alloc::rc::Weak;
use alloc::vec::Vec;
use core::mem;

use hushfire_protocol::tree::Tree;
use hushfire_protocol::trustlet::Outcome;
use hushfire_protocol::tunnel::{
    DATA_FOLDER, ENDED, LISTENING, Report, SAVING, SETTINGS_FILE, STARTING, Settings,
};
use rand_core::Rng;
use zerocopy::FromBytes;

use self::links::Links;
use self::saving::POLL;
use self::volume::Volume;
use crate::abi::NANOS_PER_SECOND;
use crate::fs::{Node, WHOLE_FILE};
use crate::socket::Key;
use crate::{Errno, Result, System};

/// How long a call goes on while the program has work, in nanoseconds. Its clients wait meanwhile.
const CALL_LENGTH: u64 = 10_000_000;
/// How long its last output waits for them, once it has exited.
const LAST_WORDS: u64 = 30 * NANOS_PER_SECOND;

pub struct Service {
    port: Key,
    links: Links,
    volume: Volume,
    call_end: u64,
}

impl Service {
    /// Opens the volume, if the function with these files is a service.
    pub fn mount(system: &mut System, tree: &Tree) -> Result<Option<Box<Self>>> {
        let file = tree.root().and_then(|root| tree.find(root, SETTINGS_FILE.as_bytes()));
        let Some(file) = file else { return Ok(None) };
        let settings = Settings::read_from_bytes(tree.data(file)).or(Err(Errno::EINVAL))?;
        let folder = system.files.resolve(&system.files.root, DATA_FOLDER.as_bytes(), true)?;
        let mut volume =
            Volume::new(settings.volume_key, system.random.next_u64(), folder.scratch()?);
        if let Err(errno) = volume.load(&mut *system.memory.machine, &system.files) {
            system.exit(&format!("the service's volume cannot be opened: {errno}"));
        }
        let (port, links) = (Key::Port(settings.port), Links::default());
        Ok(Some(Box::new(Self { port, links, volume, call_end: 0 })))
    }

    pub fn folder(&self) -> Node {
        Node::Scratch(self.volume.root.clone())
    }
}

/// Each of these does nothing for a function that is no service.
impl System {
    /// Takes in the call that has just begun.
    pub(crate) fn take_call(&mut self) {
        let Some(service) = &mut self.service else { return };
        let now = self.clock.monotonic();
        service.links.receive(&self.memory.machine.input(), now);
        service.links.connect(&self.listeners, &service.port);
        service.call_end = now.saturating_add(CALL_LENGTH);
        if !self.identity.is_first() {
            self.end_slice();
        }
    }

    /// Does what is due between two system calls. Says whether a thread may have something new to do.
    pub(crate) fn tend_service(&mut self) -> bool {
        let Some(service) = &mut self.service else { return false };
        let now = self.clock.monotonic();
        if service.volume.is_due(now) {
            for file in service.volume.pinned.values().filter_map(Weak::upgrade) {
                // Another process's fixed mapping is saved when that is served.
                self.mirrors.save(&mut self.memory, &file, &WHOLE_FILE).ok();
            }
        }
        let has_saved = service.volume.tend(&mut *self.memory.machine, now);
        (now >= service.call_end && self.rest_service(0)) | has_saved
    }

    /// Ends the call, and asks for the next in `nanos` at the latest. Returns true once that has begun.
    pub(crate) fn rest_service(&mut self, nanos: u64) -> bool {
        let Some(service) = &mut self.service else { return false };
        let state = match self.listeners.is_listening(&service.port) {
            _ if service.volume.is_busy() || !self.family.others.is_empty() => SAVING,
            true => LISTENING,
            false => STARTING,
        };
        let has_connected = service.links.connect(&self.listeners, &service.port);
        let rest = if has_connected { 0 } else { service.volume.rest(self.clock.monotonic()) };
        let reply = service.links.reply(Report { rest: rest.min(nanos), state });
        self.finish_with(Outcome::RawSuccess, &reply);
        self.take_call();
        true
    }

    /// Saves the volume of a service that has exited, and gives its last reply.
    pub(crate) fn stop_service(&mut self) -> Option<Vec<u8>> {
        let service = self.service.as_mut()?;
        if let Err(errno) = service.volume.save_now(&mut *self.memory.machine) {
            self.exit(&format!("the service has exited, but its volume cannot be saved: {errno}"));
        }
        // Its clients get all that it has said, unless they are slow to take it.
        let end = self.clock.monotonic().saturating_add(LAST_WORDS);
        while self.service.as_ref()?.links.has_output() && self.clock.monotonic() < end {
            let reply = self.service.as_mut()?.links.reply(Report { rest: POLL, state: SAVING });
            self.finish_with(Outcome::RawSuccess, &reply);
            self.take_call();
        }
        let service = self.service.as_mut()?;
        Some(mem::take(&mut service.links).reply(Report { rest: u64::MAX, state: ENDED }))
    }
}
