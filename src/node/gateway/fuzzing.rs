//! The way in for a fuzz target, which has to run a stream's errands on its own thread.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;

use super::Outside;
use crate::Store;

/// Runs the errands in `stream` on a new store, until it ends.
///
/// # Panics
/// If the store then holds more than it has counted against the quota.
pub fn serve(stream: &UnixStream, quota: u64) {
    let directory = tempfile::tempdir().unwrap();
    let store = Arc::new(Store::open(directory.path(), quota).unwrap());
    let outside =
        Outside { store: Some(store.clone()), owner: "owner".into(), private_networks: false };
    super::serve(stream, &{ outside }).unwrap_err();
    // The scribe's thread has it until all is written.
    while Arc::strong_count(&store) > 1 {
        thread::yield_now();
    }
    assert!(Store::open(directory.path(), quota).unwrap().used() <= store.used());
}
