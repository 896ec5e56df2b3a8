//! A function that is itself the program. It has no shim, so the library OS takes the steps.
//!
//! Loading only maps the program, and each call runs it from its first instruction. So nothing that
//! it draws or derives can be common to two calls.

use alloc::format;
use core::mem;

use hushfire_protocol::tree::{EXECUTABLE, FUNCTION_FOLDER};
use hushfire_protocol::trustlet::Outcome;

use crate::descriptors::{Descriptors, Object};
use crate::fs::FIRST_UMASK;
use crate::loader::{Elf, Loaded};
use crate::signals::Signals;
use crate::threads::Threads;
use crate::{Context, PROGRAM_SPACE, Process, Result};

pub struct Executable {
    /// As it was sealed, whatever a call does to the file.
    elf: &'static [u8],
    /// Set when the program exits.
    pub status: Option<u8>,
}

impl Process {
    /// Goes through the zygote's step and the function's, and returns in a call.
    pub(crate) fn start_executable(&mut self) -> Result<Context> {
        self.finish_with(Outcome::Success, &[]);
        let tree = self.unpack_function();
        let Some(file) = tree.root().and_then(|root| tree.find(root, EXECUTABLE.as_bytes())) else {
            self.exit("the zygote image is for executables, and the function is not one");
        };
        let elf = tree.data(file);
        self.executable = Some(Executable { elf, status: None });
        let loaded = self.load_program(Elf::Sealed(elf))?;
        self.finish_with(Outcome::Success, &[]);
        self.begin_call(&loaded)
    }

    /// If the program has exited, ends the call. In a session, returns in the next one.
    pub(crate) fn restart_if_exited(&mut self) -> Option<Context> {
        let executable = self.executable.as_mut()?;
        let (status, elf) = (executable.status.take()?, executable.elf);
        // Closes its connections.
        self.descriptors = Descriptors::standard();
        let output = mem::take(&mut self.output);
        if status == 0 {
            self.finish_with(Outcome::RawSuccess, &output);
        } else {
            self.log.append(&*self.memory.machine, &output);
            let why = format!("the program exited with status {status}");
            self.finish_with(Outcome::Failure, why.as_bytes());
        }
        let started = self.clear().and_then(|()| {
            let loaded = self.load_program(Elf::Sealed(elf))?;
            self.begin_call(&loaded)
        });
        Some(started.unwrap_or_else(|errno| self.cannot_start(errno)))
    }

    fn begin_call(&mut self, loaded: &Loaded) -> Result<Context> {
        self.descriptors = Descriptors::with([Object::Input, Object::Output, Object::Log]);
        self.first_context(loaded)
    }

    /// Leaves of the last run only its files.
    fn clear(&mut self) -> Result<()> {
        self.mirrors.remove(&self.memory, &PROGRAM_SPACE)?;
        self.memory.unmap(PROGRAM_SPACE)?;
        (self.threads, self.signals) = (Threads::new(), Signals::new());
        self.files.umask = FIRST_UMASK;
        self.files.working_directory =
            self.files.resolve(&self.files.root, FUNCTION_FOLDER.as_bytes(), true)?;
        Ok(())
    }
}
