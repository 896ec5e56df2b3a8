//! A function that is itself the program. It has no shim, so the library OS takes the steps.
//!
//! Loading only maps the program, and each call runs it from its first instruction. So nothing that
//! it draws or derives can be common to two calls. A [service](crate::service) runs on across calls.

use alloc::format;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::mem;

use hushfire_protocol::tree::{EXECUTABLE, FUNCTION_FOLDER};
use hushfire_protocol::trustlet::Outcome;

use crate::abi::Buffer;
use crate::descriptors::{Descriptors, Object};
use crate::fs::{Bearings, Body, Node};
use crate::loader::Loaded;
use crate::memory::Layout;
use crate::service::Service;
use crate::signals::Signals;
use crate::threads::{FIRST_THREAD, Threads};
use crate::{Context, Errno, Result, System};

pub struct Executable {
    /// As it was sealed, whatever a call does to the file in the folder.
    file: Node,
    arguments: Vec<u8>,
    /// What it has written of its result.
    output: Vec<u8>,
}

impl System {
    /// Goes through the zygote's step and the function's, and returns in a call.
    pub(crate) fn start_executable(&mut self) -> Result<Context> {
        self.finish_with(Outcome::Success, &[]);
        let tree = self.unpack_function();
        let further = tree.arguments().strip_prefix(EXECUTABLE.as_bytes());
        let Some((elf, further @ [0, ..])) = tree.program().zip(further) else {
            self.exit("the zygote image is for executables, and the function is not one");
        };
        let inode = self.files.new_inode(Body::File(RefCell::new(elf.into())), 0o555, 0);
        let (file, arguments) =
            (Node::Scratch(inode), [self.files.tree.arguments(), &further[1..]]);
        let loaded = self.load_program(&file)?;
        self.executable =
            Some(Executable { file, arguments: arguments.concat(), output: Vec::new() });
        self.finish_with(Outcome::Success, &[]);
        self.service = Service::mount(self, &tree)?;
        self.begin_run(&loaded)
    }

    /// `write` on standard output.
    pub(crate) fn write_output(&mut self, Buffer { address, len }: Buffer) -> Result {
        let output = &mut self.executable.as_mut().ok_or(Errno::EBADF)?.output;
        let total = (output.len() as u64).saturating_add(len);
        if total <= hushfire_protocol::trustlet::MAX_DATA_SIZE as u64 {
            output.extend_from_slice(self.memory.bytes(address, len)?);
        }
        self.limit_output(total);
        Ok(len)
    }

    /// Ends the call, now that the first process has exited. In a session, returns in the next one.
    pub(crate) fn run_again(&mut self, status: u8) -> Context {
        let Some(Executable { file, output, .. }) = &mut self.executable else {
            self.exit(&format!("the runtime exited with status {status}"));
        };
        let (file, output) = (file.clone(), mem::take(output));
        self.end_children();
        // Closes its connections.
        self.descriptors = Descriptors::default();
        self.locks = Default::default();
        if self.service.is_some() {
            self.replace_memory(Layout::default());
        }
        let output = self.stop_service().unwrap_or(output);
        if status == 0 {
            self.finish_with(Outcome::RawSuccess, &output);
        } else {
            if self.service.is_none() {
                self.log.append(&*self.memory.machine, &output);
            }
            let why = format!("the program exited with status {status}");
            self.finish_with(Outcome::Failure, why.as_bytes());
        }
        // Only the files are left of the last run.
        self.replace_memory(Layout::default());
        (self.threads, self.signals) = (Threads::new(FIRST_THREAD, 0), Signals::new());
        let started = self.load_program(&file).and_then(|loaded| self.begin_run(&loaded));
        started.unwrap_or_else(|errno| self.cannot_start(errno))
    }

    fn begin_run(&mut self, loaded: &Loaded) -> Result<Context> {
        let (folder, descriptors) = match &self.service {
            Some(service) => (service.folder(), Descriptors::standard()),
            None => (
                self.files.resolve(&self.files.root, FUNCTION_FOLDER.as_bytes(), true)?,
                Descriptors::with([Object::Input, Object::Output, Object::Log]),
            ),
        };
        (self.files.bearings, self.descriptors) = (Bearings::new(folder), descriptors);
        self.take_call();
        let arguments = self.executable.as_ref().ok_or(Errno::ENOEXEC)?.arguments.clone();
        self.first_context(loaded, &arguments, self.files.tree.environment())
    }
}
