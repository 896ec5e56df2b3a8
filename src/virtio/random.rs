//! Secrets from the host's kernel.
//!
//! In a static program the `getrandom` crate opens `/dev/random`, which a jail lacks.

use std::io;

/// `N` random bytes.
pub fn bytes<const N: usize>() -> io::Result<[u8; N]> {
    const { assert!(N <= 256, "the kernel may cut a longer request short") };
    let mut bytes = [0; N];
    // SAFETY: The kernel writes only within `bytes`.
    let filled = unsafe { libc::getrandom(bytes.as_mut_ptr().cast(), N, 0) };
    if filled == N as isize { Ok(bytes) } else { Err(io::Error::last_os_error()) }
}
