//! An ordinary VM, which the host can read: Firecracker's kind.
//!
//! Its [`board()`] gets `memory`. To [`boot()`] it is to load the `kernel`, write what a PC's firmware
//! would (ACPI's tables, `mp_table`, `boot_data`), and set each vCPU's `registers`. Its
//! `identifiers` and `dirty_pages` serve snapshots.

mod boot;
mod boot_data;
pub mod dirty_pages;
pub mod identifiers;
mod image_file;
pub mod kernel;
mod layout;
pub mod memory;
mod mp_table;
mod registers;
mod vcpu;

use std::io;

use vm_memory::GuestMemoryError;

pub use self::boot::{board, boot};
pub use self::vcpu::Vcpu;
use crate::input::FileError;
use crate::{board, config, virtio};

/// An ordinary VM once it runs.
pub struct PlainVm {
    /// First, so that they are closed before the machine's memory is unmapped.
    pub vcpus: Vec<Vcpu>,
    pub machine: board::Machine,
    pub devices: virtio::Devices,
}

/// Why an ordinary VM cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Board(#[from] board::Error),
    #[error("cannot map {0} MiB of guest memory: {1}")]
    Map(u32, io::Error),
    #[error("cannot take {0} MiB from the host's pool of 2 MiB pages (vm.nr_hugepages): {1}")]
    HugePages(u32, io::Error),
    #[error("the {0} does not fit in the guest's memory: raise `mem_size_mib`")]
    DoesNotFit(&'static str),
    #[error("the command line has {len} bytes, but this kernel takes at most {limit}")]
    CommandLine { len: usize, limit: u32 },
    #[error("cannot write to the guest's memory: {0}")]
    Write(#[from] GuestMemoryError),
    #[error("the guest shut its vCPU down with a triple fault")]
    TripleFault,
    #[error("KVM cannot run the guest any further: it exited with {0}")]
    Exit(String),
}

/// Words for what failed, for `map_err`.
fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |cause| board::cannot(action)(cause).into()
}
