//! The bare machine: everything in the monitor that touches an address or a register directly.

mod balloon;
mod boot;
mod heap;
mod identity;
mod machine;
mod nucleus;
mod slabs;
mod stack;
mod switch;
mod tlb;
mod vcpus;

pub use boot::{Booted, boot};
pub use nucleus::stop;
pub use stack::{RESERVED, serve};
