//! The `firecracker` binary, as an operator meets it.

mod api;
mod command_line;
mod confidential;
mod devices;
mod guests;
mod harness;
mod observing;
mod plain;
mod process;
mod relay;
