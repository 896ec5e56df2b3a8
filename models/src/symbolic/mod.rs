//! Perfect cryptography, and a Dolev-Yao host.

mod host;
mod term;

pub use self::host::{Host, product};
pub use self::term::*;
