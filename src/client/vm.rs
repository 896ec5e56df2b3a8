//! A monitor on this machine: our `firecracker`, started as a child and configured over REST.

use std::env;
use std::path::PathBuf;

use hushfire_host::child::{anonymous_file, path_of};

use crate::process::Process;
use crate::{Connection, Error, Message, Transport, TransportError};

/// How to start a [`Vm`].
#[derive(Clone, Debug)]
pub struct VmOptions {
    /// The `firecracker` program.
    pub firecracker: PathBuf,
    /// The VM's memory, in MiB.
    pub memory_mib: u32,
    /// Whether to simulate SEV-SNP, which protects nothing.
    pub simulate: bool,
}

impl VmOptions {
    /// The `firecracker` beside this program. One on `PATH` may be the stock one, without SNP.
    pub fn firecracker_beside_us() -> Result<PathBuf, Error> {
        let us = env::current_exe().map_err(|error| Error::Spawn("firecracker".into(), error))?;
        Ok(us.with_file_name("firecracker"))
    }
}

/// A VM that runs this release's monitor, until it is dropped or the thread that started it ends.
#[derive(Debug)]
pub struct Vm {
    process: Process,
    connection: Connection,
}

impl Vm {
    /// How many vCPUs it has.
    pub const VCPU_COUNT: u8 = 1;

    /// Returns once the monitor has booted.
    pub fn start(options: &VmOptions) -> Result<Self, Error> {
        let image = anonymous_file(hushfire_images::MONITOR).map_err(Error::Scratch)?;
        let (process, connection) = Process::start(&options.firecracker, &image)?;
        let mut vm = Self { process, connection };
        let size = (options.memory_mib, Self::VCPU_COUNT);
        let booted = vm.connection.boot_monitor(&path_of(&image), size, options.simulate);
        booted.map_err(|error| vm.explain(error))?;
        Ok(vm)
    }

    /// The process identifier of its `firecracker`.
    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A broken connection means that the process is ending, and it knows best why.
    fn explain(&mut self, error: TransportError) -> TransportError {
        match error {
            TransportError::Connection(_) => self.process.last_words(),
            other => other,
        }
    }
}

impl Transport for Vm {
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError> {
        self.connection.exchange(message).map_err(|error| self.explain(error))
    }
}
