//! Guest code.
#![no_std]
