//! Everything that a kernel would keep, and how the first process starts.

use alloc::boxed::Box;
use alloc::format;

use hushfire_protocol::tree::{EXECUTABLE_PATH, Tree};
use rand_chacha::ChaCha20Rng;
use rand_core::SeedableRng;

use crate::clock::Clock;
use crate::descriptors::Descriptors;
use crate::executable::Executable;
use crate::family::{Family, Fate, Identity};
use crate::fs::{FileSystem, Mirrors};
use crate::loader::first_string;
use crate::locks::Locks;
use crate::memory::Memory;
use crate::network::Network;
use crate::scheduler::Schedule;
use crate::service::Service;
use crate::signals::Signals;
use crate::socket::Listeners;
use crate::step::Log;
use crate::threads::{FIRST_THREAD, Threads};
use crate::{Context, Errno, Machine, Result};

/// The library OS's state. What belongs to one process is that of the one being served.
pub struct System {
    pub(crate) memory: Memory,
    pub(crate) files: FileSystem,
    pub(crate) mirrors: Mirrors,
    pub(crate) identity: Identity,
    pub(crate) descriptors: Descriptors,
    pub(crate) threads: Threads,
    pub(crate) signals: Signals,
    /// Set as the process ends.
    pub(crate) fate: Option<Fate>,

    pub(crate) family: Family,
    pub(crate) schedule: Schedule,
    pub(crate) locks: Locks,
    pub(crate) listeners: Listeners,
    pub(crate) network: Network,
    pub(crate) clock: Clock,
    pub(crate) random: ChaCha20Rng,
    pub(crate) log: Log,
    /// How much of the step's input the runtime has read.
    pub(crate) input_read: usize,
    pub(crate) executable: Option<Executable>,
    pub(crate) service: Option<Box<Service>>,
    pub(crate) vdso: u64,
}

impl System {
    /// Loads the program of the image with these `contents`, and returns its first registers.
    /// The program is told that its vDSO is at the address `vdso`.
    pub fn start(machine: Box<dyn Machine>, contents: &'static [u8], vdso: u64) -> (Self, Context) {
        let mut system = Self::new(machine, contents);
        system.vdso = vdso;
        let context = system.start_program().unwrap_or_else(|errno| system.cannot_start(errno));
        (system, context)
    }

    fn start_program(&mut self) -> Result<Context> {
        let (arguments, environment) = (self.files.tree.arguments(), self.files.tree.environment());
        let path = first_string(arguments)?;
        if path == EXECUTABLE_PATH.as_bytes() {
            return self.start_executable();
        }
        let loaded = self.load_program(&self.files.resolve(&self.files.root, path, true)?)?;
        self.first_context(&loaded, arguments, environment)
    }

    pub(crate) fn cannot_start(&self, errno: Errno) -> ! {
        self.exit(&format!("the program cannot be loaded: {errno}"))
    }

    pub(crate) fn new(machine: Box<dyn Machine>, contents: &'static [u8]) -> Self {
        let Some(files) = Tree::open(contents).and_then(FileSystem::new) else {
            machine.exit("the zygote image holds no file tree");
        };
        let mut system = Self {
            random: ChaCha20Rng::from_seed(machine.step().seed),
            memory: Memory::new(machine),
            files,
            mirrors: Mirrors::default(),
            identity: Identity::default(),
            descriptors: Descriptors::standard(),
            threads: Threads::new(FIRST_THREAD, 0),
            signals: Signals::new(),
            fate: None,
            family: Family::default(),
            schedule: Schedule::default(),
            locks: Locks::default(),
            listeners: Listeners::default(),
            network: Network::default(),
            clock: Clock::default(),
            log: Log::default(),
            input_read: 0,
            executable: None,
            service: None,
            vdso: 0,
        };
        system.begin_step();
        system
    }

    pub(crate) fn exit(&self, message: &str) -> ! {
        self.memory.machine.exit(message)
    }
}
