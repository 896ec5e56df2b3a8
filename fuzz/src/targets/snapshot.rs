//! A snapshot's state file. What is read must be written and read again without a change.

use std::fs;

use hushfire_vmm::fuzzing::rewrite_snapshot;
use sha2::{Digest, Sha256};

use crate::support::tagged;

const HEADER_SIZE: usize = 48;

const FILE: u8 = 0;
/// It gets a header with the right checksum.
const RECORD: u8 = 1;

fn with_header(record: &[u8]) -> Vec<u8> {
    let len = (record.len() as u32).to_le_bytes();
    [&b"HUSHSNAP\x01\0\0\0"[..], &len, &Sha256::digest(record), record].concat()
}

fn rewrite(bytes: &[u8]) -> Option<Vec<u8>> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    rewrite_snapshot(file.path())
}

/// Real states come from KVM. In these, all after the configuration and one vCPU is zero.
pub fn seeds() -> Vec<Vec<u8>> {
    let plain = &include_bytes!("../../../configs/linux-drive.json")[..];
    let sealed = &include_bytes!("../../../configs/monitor.json")[..];
    let plain = postcard::to_allocvec(&(0_u8, [0_u8; 16], plain, 1_u8)).unwrap();
    let sealed = postcard::to_allocvec(&(1_u8, [0_u8; 16], 0_u8, sealed)).unwrap();
    let [plain, sealed] = [plain, sealed].map(|start| tagged(&start, &[0; 100]));
    let file = rewrite(&with_header(&sealed)).unwrap();
    let record = tagged(&[RECORD], &file[HEADER_SIZE..]);
    vec![tagged(&[RECORD], &plain), record, tagged(&[FILE], &file.repeat(2))]
}

pub fn run(input: &[u8]) -> bool {
    let written = match *input {
        [FILE, ref file @ ..] => rewrite(file),
        [RECORD, ref record @ ..] => rewrite(&with_header(record)),
        _ => None,
    };
    written.inspect(|written| assert!(rewrite(written).as_ref() == Some(written))).is_some()
}
