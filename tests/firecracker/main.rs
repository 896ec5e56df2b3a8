//! The `firecracker` binary, as an operator meets it.

mod api;
mod command_line;
mod confidential;
mod guests;
mod harness;
mod plain;
mod relay;
