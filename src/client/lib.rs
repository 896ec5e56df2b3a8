//! The trusted side of a call.
