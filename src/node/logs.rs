//! Each provider's secure log, as the node keeps it: sealed batches in two files, the older of
//! which goes when the newer is full.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Mutex;

use hushfire_client::Message;
use hushfire_host::sync::lock;
use hushfire_protocol::maintenance::LOG;

use crate::Error;
use crate::state::if_present;
use crate::vm::Vm;

const MAX_FILE_SIZE: u64 = 64 << 20;

pub struct Logs {
    /// Locked while it is changed or read.
    directory: Mutex<PathBuf>,
}

impl Logs {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory: directory.into() }
    }

    /// Takes what the monitor has.
    pub fn collect(&self, vm: &Vm, challenge: &[u8]) -> Result<(), Error> {
        vm.control_then(Message::Maintain { procedure: LOG, argument: challenge }, |batches| {
            if batches.is_empty() {
                return Ok(());
            }
            let path = lock(&self.directory);
            let path = &path.join(&vm.provider);
            if if_present(fs::metadata(path))?.is_some_and(|it| it.len() >= MAX_FILE_SIZE) {
                fs::rename(path, path.with_extension("old"))?;
            }
            let mut file = File::options().append(true).create(true).open(path)?;
            let len = file.metadata()?.len();
            // Half a batch would hide all that come after it.
            let written = file.write_all(&batches).and_then(|()| file.sync_data());
            Ok(written.or_else(|error| file.set_len(len).and(Err(error)))?)
        })
    }

    pub fn read(&self, provider: &str) -> Result<Vec<u8>, Error> {
        let directory = lock(&self.directory);
        let read =
            |extension| if_present(fs::read(directory.join(provider).with_extension(extension)));
        Ok([read("old")?, read("")?].into_iter().flatten().collect::<Vec<_>>().concat())
    }
}
