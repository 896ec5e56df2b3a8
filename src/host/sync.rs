//! Locks that outlive a panic. None of ours guards anything that one could leave half changed,
//! and a server is to lose only the connection that panicked.

use std::sync::{LockResult, Mutex, MutexGuard, PoisonError};

/// Waits for `mutex`.
pub fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    unpoisoned(mutex.lock())
}

/// What any other lock, or a wait, has given.
pub fn unpoisoned<Guard>(result: LockResult<Guard>) -> Guard {
    result.unwrap_or_else(PoisonError::into_inner)
}
