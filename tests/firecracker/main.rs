//! The `firecracker` binary, as an operator meets it.

mod api;
mod command_line;
mod confidential;
mod devices;
mod differential;
mod guests;
mod harness;
mod metadata;
mod observing;
mod openapi;
mod plain;
mod porting;
mod process;
mod relay;
mod requests;
mod schema;
