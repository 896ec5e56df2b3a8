//! Snapshots: a state file in our own `format`, and a `memory_file`. The monitor's are `sealed`.
//!
//! For an ordinary VM, [`create()`] gathers the state of each `vcpu`, of the `chipset` and of the devices, and puts
//! both files in place as `staged` files. [`load()`] builds a new VM around them, whose memory is
//! that file's or, through `uffd`, another process's to fill.
//!
//! A random stamp, in the state and in the guest's BIOS area, tells which two belong together.

mod chipset;
mod create;
pub(crate) mod format;
mod load;
mod memory_file;
mod msrs;
mod request;
pub(crate) mod sealed;
mod staged;
mod uffd;
mod vcpu;

use std::io;
use std::path::PathBuf;

use hushfire_virtio::{RestoreError, SavedDevice};
use serde::{Deserialize, Serialize};

pub(crate) use self::create::create;
pub use self::format::{VERSION, Version, describe};
pub(crate) use self::load::load;
use self::request::BackendType;
pub(crate) use self::request::{CreateRequest, LoadRequest, SnapshotType};
use crate::config::{self, VmConfig};
use crate::devices::SavedPorts;
use crate::input::{FileError, Input};
use crate::{board, monitor, plain, virtio};

/// Why a snapshot cannot be created or loaded.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The host cannot read the VM.
    #[error("Snapshots are not supported on a confidential microVM that runs Linux.")]
    Confidential,
    /// Loading it would boot a plain VM in the place of the one that is configured.
    #[error("the snapshot is a plain VM's, and this microVM is configured as confidential")]
    NotSealed,
    /// The monitor has not written it.
    #[error("cannot seal the snapshot: {0}")]
    Sealing(monitor::Error),
    /// The VM runs.
    #[error("the microVM must be paused first, with PATCH /vm")]
    NotPaused,
    /// The VM has a configuration that the snapshot's would replace.
    #[error("a snapshot cannot be loaded once the machine, its kernel or a device is configured")]
    Configured,
    /// The request contradicts itself, or the snapshot.
    #[error("{0}")]
    Request(&'static str),
    /// A file cannot be read, or is not what it should be.
    #[error(transparent)]
    Read(#[from] FileError),
    /// A file cannot be written.
    #[error("cannot write the {0} {1:?}: {2}")]
    Write(&'static str, PathBuf, io::Error),
    /// The memory does not have the state's stamp.
    #[error(
        "the memory at {0:?} belongs to another snapshot: was it replaced, or is a diff still to \
         be merged into it?"
    )]
    ForeignMemory(PathBuf),
    /// The guest has learnt another processor's ways.
    #[error("the snapshot was made on a {0:?} processor, and this host's is a {1:?}")]
    ForeignProcessor(String, String),
    /// The page-fault handler cannot be given the memory.
    #[error("cannot reach the page-fault handler at {0:?}: {1}")]
    Handler(PathBuf, io::Error),
    /// A device's state is impossible.
    #[error("the snapshot is damaged: {0}")]
    Device(#[from] RestoreError),
    /// The request makes the configuration wrong.
    #[error(transparent)]
    Config(#[from] config::Error),
    /// The host refuses a step.
    #[error(transparent)]
    Board(#[from] board::Error),
    /// The memory cannot be had.
    #[error(transparent)]
    Plain(#[from] plain::Error),
    /// A device cannot be made.
    #[error(transparent)]
    Virtio(#[from] virtio::Error),
}

/// What a state file holds. A change to it, at any depth, needs a new [`VERSION`].
#[derive(Serialize, Deserialize)]
pub(crate) enum Record {
    Plain(Box<State>),
    Sealed(Box<sealed::State>),
}

/// What a request asks to load.
pub(crate) enum Snapshot {
    /// Only its memory tells which of these it is.
    Plain(Vec<State>),
    Sealed(Box<sealed::Opened>),
}

impl Snapshot {
    pub fn read(request: &LoadRequest) -> Result<Self, Error> {
        let ((backend, path), mut plain, mut sealed) = (request.backend()?, Vec::new(), Vec::new());
        for record in format::read(&request.snapshot_path)? {
            match record {
                Record::Plain(state) => plain.push(*state),
                Record::Sealed(state) => sealed.push(*state),
            }
        }
        let may_be_sealed = backend == BackendType::File && !sealed.is_empty();
        match may_be_sealed.then(|| sealed::open(sealed, path)).transpose()? {
            Some(Some(mut opened)) => {
                request.apply(&mut opened.state.config).map(|()| Self::Sealed(opened.into()))
            }
            _ if !plain.is_empty() => Ok(Self::Plain(plain)),
            Some(None) => Err(Error::ForeignMemory(path.into())),
            None => Err(Error::Request("a sealed snapshot needs the `File` back end")),
        }
    }
}

fn wrong_size(memory_file: Input, len: u64, expected: u64) -> Error {
    let flaw = if len < expected { "is cut short" } else { "is too long" };
    let why = format_args!("it {flaw}: it has {len} bytes, and the snapshot {expected}");
    memory_file.invalid(why).into()
}

/// All of an ordinary VM but its memory.
#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    stamp: Stamp,
    #[serde(with = "format::config_file")]
    config: VmConfig,
    vcpus: Vec<vcpu::SavedVcpu>,
    chipset: chipset::SavedChipset,
    ports: SavedPorts,
    devices: Vec<SavedDevice>,
}

type Stamp = [u8; 16];
