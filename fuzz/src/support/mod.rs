//! What the targets share.

mod allocator;
pub mod amd;
pub mod drivers;
pub mod forgery;
pub mod kernels;
pub mod machine;
pub mod parties;
pub mod trustlet;
pub mod vm;

use std::io::Write;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;

use rand_chacha::ChaCha8Rng;
use rand_core::SeedableRng;

/// Parts an input. Unlike a length, it stays right when the fuzzer inserts or erases bytes.
const MARK: &[u8] = b"\xa5CUT";
/// Bounds the time that one input takes.
const MAX_PARTS: usize = 32;

pub fn parts(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    let ends = memchr::memmem::find_iter(input, MARK).chain([input.len()]).take(MAX_PARTS);
    ends.map(move |end| &input[std::mem::replace(&mut start, end + MARK.len())..end])
}

pub fn join(parts: &[Vec<u8>]) -> Vec<u8> {
    parts.join(MARK)
}

/// `body`, after the bytes that say what to do with it.
pub fn tagged(tags: &[u8], body: &[u8]) -> Vec<u8> {
    [tags, body].concat()
}

/// One of the `bases`, plus a 16-bit number that is shifted left. Random words would all be far off.
pub fn operand(bases: &[u64], [base, shift, low, high]: [u8; 4]) -> u64 {
    let offset = i64::from(i16::from_le_bytes([low, high])) << (shift % 64);
    bases[usize::from(base) % bases.len()].wrapping_add_signed(offset)
}

/// The two ends of a connection. The first has sent `bytes`, and will send no more.
pub fn connection(bytes: &[u8]) -> (UnixStream, UnixStream) {
    let (mut client, server) = UnixStream::pair().unwrap();
    // One thread is at both ends, so neither may wait for room.
    [&client, &server].iter().for_each(|end| end.set_nonblocking(true).unwrap());
    let _ = client.write_all(bytes);
    client.shutdown(Shutdown::Write).unwrap();
    (client, server)
}

/// Every run has the same keys, so that a corpus stays valid.
pub fn rng(seed: u64) -> ChaCha8Rng {
    ChaCha8Rng::seed_from_u64(seed)
}
