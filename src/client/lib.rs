//! The trusted side of a call.

pub mod zygote;
