//! Snapshots of the monitor. Their memory file is a stamp, and then the [`Stream`] that it seals.

use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use hushfire_protocol::maintenance::{EXPORT, SNAPSHOT};
use hushfire_virtio::random;
use serde::{Deserialize, Serialize};

use super::request::{CreateRequest, SnapshotType};
use super::staged::Places;
use super::{Error, Record, Stamp, format};
use crate::board::cannot;
use crate::config::VmConfig;
use crate::input::Input;
use crate::monitor::SharedMonitor;
use crate::monitor::maintenance::Stream;

/// What the host needs to launch a fresh monitor. No trust rests on it.
#[derive(Serialize, Deserialize)]
pub struct State {
    stamp: Stamp,
    /// That of the memory file.
    len: u64,
    #[serde(with = "format::config_file")]
    pub config: VmConfig,
    pub brokers: Vec<PathBuf>,
}

pub struct Opened {
    pub state: State,
    pub stream: Stream,
}

pub fn create(
    monitor: &SharedMonitor,
    (config, brokers): (&VmConfig, Vec<PathBuf>),
    request: &CreateRequest,
) -> Result<(), Error> {
    if request.snapshot_type == SnapshotType::Diff {
        return Err(Error::Request("a sealed snapshot is always `Full`"));
    }
    let (places, stamp) =
        (Places::new(request)?, random::bytes().map_err(cannot("get random bytes"))?);
    let (mut refusal, mut len) = (None, 0);
    let memory_file = places.memory.stage(size_of::<Stamp>() as u64, |file| {
        file.write_all(&stamp)?;
        let mut stream = Stream::to_file(file.try_clone()?)?;
        refusal = monitor.maintain((SNAPSHOT, EXPORT), Some(&mut stream)).err();
        len = stream.finish()?;
        refusal.is_none().then_some(()).ok_or(io::ErrorKind::Interrupted.into())
    });
    let memory_file = memory_file.map_err(|error| refusal.map_or(error, Error::Sealing))?;
    let state = State { stamp, len, config: config.clone(), brokers };
    places.publish(&Record::Sealed(state.into()), memory_file)
}

/// The one of `states` that the memory file at `path` belongs to, if any.
pub(super) fn open(states: Vec<State>, path: &Path) -> Result<Option<Opened>, Error> {
    let input = Input::new("memory file", path);
    let ((mut file, len), mut stamp) = (input.open()?, Stamp::default());
    let has_stamp = file.read_exact(&mut stamp).is_ok();
    let Some(state) = states.into_iter().find(|it| !has_stamp || it.stamp == stamp) else {
        return Ok(None);
    };
    if len != state.len {
        return Err(super::wrong_size(input, len, state.len));
    }
    Ok(Some(Opened { state, stream: Stream::of_file(file) }))
}
