//! An ordinary VM, which the host can read: Firecracker's kind.
//!
//! A [`Board`] gets its `memory` and devices. Starting it loads the `kernel`, writes what a PC's
//! firmware would (`acpi`, `mp_table`, `boot_data`), sets each vCPU's `cpuid` and `registers`, and
//! leaves a running [`Machine`].

mod acpi;
mod board;
mod boot_data;
mod cpuid;
mod gate;
mod image_file;
mod kernel;
mod layout;
mod machine;
mod memory;
mod mp_table;
mod registers;
mod vcpu;

use std::io;

use vm_memory::GuestMemoryError;

pub use self::board::Board;
pub use self::machine::Machine;
use crate::config;
use crate::devices::i8042;
use crate::input::FileError;

/// Why an ordinary VM cannot start, or cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    File(#[from] FileError),
    #[error("cannot {0}: {1}")]
    Host(&'static str, io::Error),
    #[error("cannot map {0} MiB of guest memory: {1}")]
    Map(u32, io::Error),
    #[error("cannot take {0} MiB from the host's pool of 2 MiB pages (vm.nr_hugepages): {1}")]
    HugePages(u32, io::Error),
    #[error("the {0} does not fit in the guest's memory: raise `mem_size_mib`")]
    DoesNotFit(&'static str),
    #[error("cannot write to the guest's memory: {0}")]
    Write(#[from] GuestMemoryError),
    #[error("there are more devices than the {} interrupt lines", layout::VIRTIO_IRQS.len())]
    TooManyDevices,
    #[error(transparent)]
    Keyboard(#[from] i8042::Full),
    #[error("a vCPU did not pause, so the microVM runs on: is its console being read?")]
    Pause,
    #[error("the guest shut its vCPU down with a triple fault")]
    TripleFault,
    #[error("KVM cannot run the guest any further: it exited with {0}")]
    Exit(String),
}

/// Words for what failed, for `map_err`.
fn cannot<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Error {
    move |cause| Error::Host(action, cause.into())
}
