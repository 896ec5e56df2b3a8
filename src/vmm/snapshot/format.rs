//! The state file: records, each a [`Header`] and a [`Record`] in postcard's encoding.
//!
//! There is one record, except while a snapshot replaces another. Then the newest comes first.

use std::fmt;
use std::path::Path;

use sha2::{Digest, Sha256};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::Record;
use crate::input::{FileError, Input};

/// The version of the state files that this release writes and reads.
pub const VERSION: Version = Version(1);
const MAGIC: [u8; 8] = *b"HUSHSNAP";
/// The part of Firecracker's magic number that all of its x86 releases have near the start.
const FIRECRACKER_MAGIC: [u8; 6] = [0x64, 0x86, 0x84, 0x19, 0x10, 0x07];
/// A vCPU takes about 10 KiB.
const MAX_FILE_SIZE: u64 = 16 << 20;

/// A state file's version, which is shown as Firecracker shows its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Version(u32);

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "v{}.0.0", self.0)
    }
}

/// The same in every version.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: U32,
    len: U32,
    sha256: [u8; 32],
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("it is Firecracker's, and Hushfire loads only its own snapshots")]
    Firecracker,
    #[error("it is not a snapshot's state file")]
    Foreign,
    #[error("it is cut short")]
    Truncated,
    #[error("it is damaged: its contents do not match their checksum")]
    Checksum,
    #[error("its version is {0}, and this release loads only {VERSION}")]
    Version(Version),
    #[error("it is damaged: {0}")]
    Malformed(#[from] postcard::Error),
    #[error("it is damaged: its state does not match its configuration")]
    Inconsistent,
}

pub(crate) fn encode(record: &Record) -> postcard::Result<Vec<u8>> {
    let body = postcard::to_allocvec(record)?;
    let (version, len) = (VERSION.0.into(), (body.len() as u32).into());
    let header = Header { magic: MAGIC, version, len, sha256: Sha256::digest(&body).into() };
    Ok([header.as_bytes(), &body].concat())
}

/// The states in a file, of which there is at least one.
pub(crate) fn read(path: &Path) -> Result<Vec<Record>, FileError> {
    with_contents(path, |file| records(file)?.into_iter().map(decode).collect())
}

/// The bytes of a file that [`read`] accepts.
pub(super) fn read_raw(path: &Path) -> Result<Vec<u8>, FileError> {
    with_contents(path, |file| {
        records(file)?.into_iter().try_for_each(|record| decode(record).map(drop))?;
        Ok(file.to_vec())
    })
}

/// The version of a whole state file, which may be one that this release cannot load.
pub fn describe(path: &Path) -> Result<Version, FileError> {
    with_contents(path, |file| Ok(records(file)?[0].0))
}

fn with_contents<T>(path: &Path, parse: fn(&[u8]) -> Result<T, Flaw>) -> Result<T, FileError> {
    let input = Input::new("snapshot", path);
    parse(&input.read(MAX_FILE_SIZE)?).map_err(|flaw| input.invalid(flaw))
}

fn records(mut file: &[u8]) -> Result<Vec<(Version, &[u8])>, Flaw> {
    let mut records = Vec::new();
    while records.is_empty() || !file.is_empty() {
        if file.iter().zip(MAGIC).any(|(&found, expected)| found != expected) {
            let mut start = file.windows(FIRECRACKER_MAGIC.len()).take(16);
            let is_firecracker = start.any(|bytes| bytes == FIRECRACKER_MAGIC);
            return Err(if is_firecracker { Flaw::Firecracker } else { Flaw::Foreign });
        }
        let (header, rest) = Header::read_from_prefix(file).map_err(|_| Flaw::Truncated)?;
        let body;
        (body, file) = rest.split_at_checked(header.len.get() as usize).ok_or(Flaw::Truncated)?;
        if Sha256::digest(body)[..] != header.sha256 {
            return Err(Flaw::Checksum);
        }
        records.push((Version(header.version.get()), body));
    }
    Ok(records)
}

fn decode((version, body): (Version, &[u8])) -> Result<Record, Flaw> {
    if version != VERSION {
        return Err(Flaw::Version(version));
    }
    let record = postcard::from_bytes(body)?;
    let is_consistent = match &record {
        Record::Plain(state) => {
            let vcpu_count = usize::from(state.config.machine_config.vcpu_count);
            state.vcpus.len() == vcpu_count && state.config.snp().is_none()
        }
        Record::Sealed(state) => state.config.snp().is_some(),
    };
    is_consistent.then_some(record).ok_or(Flaw::Inconsistent)
}

/// Keeps the configuration as a config file, so that it is checked like any other.
pub(super) mod config_file {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use crate::config::VmConfig;

    pub fn serialize<S: Serializer>(config: &VmConfig, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(&serde_json::to_vec(config).map_err(ser::Error::custom)?)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<VmConfig, D::Error> {
        VmConfig::from_json(<&[u8]>::deserialize(input)?).map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// It is not loaded, which needs a processor like the one that it was made on.
    #[test]
    fn each_release_s_sample_of_a_plain_vm_is_read() {
        let samples = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples"));
        let paths = samples.unwrap().map(|entry| entry.unwrap().path().join("plain.state"));
        let paths: Vec<_> = paths.filter(|path| path.exists()).collect();
        assert!(!paths.is_empty());
        for path in paths {
            let [Record::Plain(state)] = &read(&path).unwrap()[..] else { panic!("{path:?}") };
            assert_eq!(state.config.machine_config.mem_size_mib, 16);
        }
    }
}
