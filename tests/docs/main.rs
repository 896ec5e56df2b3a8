//! The manual: its commands work, and what it names exists.

mod commands;
mod manual;
mod references;
