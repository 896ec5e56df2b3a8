//! Asking a command that runs for long to end in good order.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use signal_hook::flag;

use crate::failure::Failure;

/// A flag that the first of these signals sets. A second one does not wait.
pub fn stop_flag(signals: &[c_int]) -> Result<Arc<AtomicBool>, Failure> {
    let must_stop = Arc::new(AtomicBool::new(false));
    for &signal in signals {
        flag::register_conditional_default(signal, must_stop.clone())
            .and_then(|_| flag::register(signal, must_stop.clone()))
            .map_err(Failure::usage)?;
    }
    Ok(must_stop)
}
