//! Sees that no vCPU keeps a translation of a page that has been rescinded.
//!
//! Such a translation could outlive the page's next validation, and reach its old backing page. No
//! vCPU can signal another, so each flushes for itself as it comes back to the monitor's code.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::SeqCst;

use hushfire_protocol::layout::MAX_VCPUS;

use super::nucleus;

/// A bit for each vCPU that is neither in a trustlet nor with the host.
static INSIDE: AtomicU64 = AtomicU64::new(0);
/// A bit for each that has to flush before it touches the heap again.
static STALE: AtomicU64 = AtomicU64::new(0);

const _: () = assert!(MAX_VCPUS <= u64::BITS as usize);

/// Lets the vCPU with this index run a trustlet, or exit.
pub fn away<T>(index: usize, leave: impl FnOnce() -> T) -> T {
    let bit = 1 << index;
    INSIDE.fetch_and(!bit, SeqCst);
    let result = leave();
    INSIDE.fetch_or(bit, SeqCst);
    if STALE.load(SeqCst) & bit != 0 {
        STALE.fetch_and(!bit, SeqCst);
        nucleus::flush();
    }
    result
}

/// To be called once pages have been rescinded.
pub fn mark_all_stale() {
    STALE.store(u64::MAX, SeqCst);
}

/// Whether a vCPU may still use a translation from before that.
pub fn is_any_in_use() -> bool {
    STALE.load(SeqCst) & INSIDE.load(SeqCst) != 0
}
