//! A sealed snapshot's memory file, as the VMM parts it into frames and images. Each frame must be
//! in the file after its length.

use std::io::{Seek, Write};

use hushfire_protocol::zygote::Header;
use memchr::memmem;
use zerocopy::IntoBytes;

use crate::support::tagged;

/// Set in the length of a zygote image.
const IMAGE: u64 = 1 << 63;

pub fn seeds() -> Vec<Vec<u8>> {
    let header = Header::new(0).unwrap();
    let mut image = header.as_bytes().to_vec();
    image.resize(header.block_offset(0) as usize, 0);
    let image = tagged((IMAGE | image.len() as u64).as_bytes(), &image);
    vec![[framed(b"one"), framed(b"two")].concat(), [image, framed(b"last")].concat()]
}

pub fn run(input: &[u8]) -> bool {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).and_then(|()| file.rewind()).unwrap();
    let Some(frames) = hushfire_vmm::fuzzing::receive_frames(file) else { return false };
    let mut rest = input;
    for frame in frames.iter().map(|it| framed(it)) {
        rest = &rest[memmem::find(rest, &frame).unwrap() + frame.len()..];
    }
    true
}

fn framed(frame: &[u8]) -> Vec<u8> {
    tagged((frame.len() as u64).as_bytes(), frame)
}
