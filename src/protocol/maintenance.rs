//! Maintenance procedures, as the host calls them and serves them.
//!
//! A request is a procedure's name, a zero byte and its argument. The procedure runs to its end in
//! that one request, and takes a [`Turn`] whenever it needs the host. The host answers a turn with
//! data, or cancels the procedure by marking the request as expired.

use zerocopy::{Immutable, KnownLayout, TryFromBytes};

/// Gives free memory back to the host.
pub const RECLAIM: &str = "reclaim";
/// Hands out sealed logs.
pub const LOG: &str = "log";
/// Writes or reads a sealed snapshot.
pub const SNAPSHOT: &str = "snapshot";
/// Moves all that a monitor holds to another.
pub const MIGRATION: &str = "migration";
/// The names that a deployment can allow.
pub const PROCEDURES: &[&str] = &[RECLAIM, LOG, SNAPSHOT, MIGRATION];

/// The argument of a snapshot or a migration in which state leaves the monitor.
pub const EXPORT: &[u8] = b"export";
/// The argument of one in which it enters.
pub const IMPORT: &[u8] = b"import";

/// What a procedure asks of the host, with the data in the mailbox.
///
/// It holds no lock meanwhile, so the host may keep it waiting without holding up a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, Immutable, KnownLayout)]
#[repr(u64)]
pub enum Turn {
    /// Add the data, as one frame, to the snapshot or to what the other monitor receives.
    Send = 1,
    /// Answer the next frame, or nothing at the snapshot's end.
    Receive,
    /// Have the zygote image with this digest travel along.
    Image,
    /// Post the data to the broker, and answer what that says.
    AskBroker,
    /// Hold new requests back, and answer once no session is in a call.
    Pause,
    /// The sessions are erased, and this monitor serves no more.
    HandOver,
    /// Let the requests go on.
    Resume,
    /// Free these pages, which are not valid any more: pairs of a start and an end, as `u64`s.
    Discard,
}
