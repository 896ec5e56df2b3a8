//! Why a message is refused.

use super::Realm;
use super::wire::VERSION;

/// Why a message is refused. The host may read the text, so it never quotes anything sealed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TrustError {
    /// The bytes are not in the named format.
    #[error("this is not a well-formed {0}")]
    Malformed(&'static str),
    /// The named stream has no end.
    #[error("the {0} is cut short")]
    CutShort(&'static str),
    /// Another release wrote it.
    #[error("the {0} has format version {1}, and this release reads version {VERSION}")]
    Version(&'static str, u8),
    /// The named thing is past its limit.
    #[error("the {0} is larger than the limit of {1} bytes")]
    TooLarge(&'static str, usize),
    /// There is no room for a message.
    #[error("there is not enough memory for the message")]
    OutOfMemory,
    /// The monitor's table of these is full.
    #[error("the monitor already holds its limit of {1} {0}")]
    Full(&'static str, usize),
    /// Decryption failed.
    #[error("the {0} was changed, or was sealed under another key")]
    Unsealing(&'static str),
    /// A signature does not hold.
    #[error("the {0} was changed, or was signed by another key")]
    Signature(&'static str),
    /// A public key is not on the curve, or has small order.
    #[error("a public key is not valid")]
    BadKey,
    /// Simulated and real things were mixed.
    #[error("the deployment is {deployment}, but the {other} is {found}")]
    Realm {
        /// The deployment's realm.
        deployment: Realm,
        /// What it was used with.
        other: &'static str,
        /// The realm of that.
        found: Realm,
    },
    /// A guest has pinned a broker of the other realm.
    #[error("this guest is {guest}, but the broker's key that it has pinned is {broker}")]
    BrokerRealm {
        /// The guest's realm.
        guest: Realm,
        /// The broker's.
        broker: Realm,
    },
    /// A secret fails to open.
    #[error("the answer is not the pinned broker's answer to this request")]
    OtherBroker,
    /// A private key does not belong to the deployment.
    #[error("the {0} is not the one that the deployment names")]
    WrongKey(&'static str),
    /// A deployment contradicts itself.
    #[error("the deployment lists {0}")]
    Inconsistent(&'static str),
    /// A deployment that is not shared is brought to a VM with others, or by a tenant.
    #[error("the deployment is not `shared`, so it needs a VM that no other provider has used")]
    NotShared,
    /// A deployment is brought to a VM that is another provider's alone.
    #[error("this VM is another provider's, whose deployment is not `shared`")]
    Occupied,
    /// A tenant brings another provider's deployment.
    #[error("the deployment is not signed by this tenant's key")]
    OtherTenant,
    /// A tenant asks what only the host may.
    #[error("a tenant may not ask this of the monitor")]
    NotForTenants,
    /// No deployment has that hash.
    #[error("the monitor holds no deployment with this hash")]
    UnknownDeployment,
    /// The deployment has no function of that name and digest.
    #[error("the deployment does not list this function")]
    UnlistedFunction,
    /// The function is listed, but not for callers.
    #[error("the deployment lets this function run only as a stage of a chain")]
    NotCallable,
    /// A chain is called in a session.
    #[error("a session is with one function, not with a chain")]
    ChainInSession,
    /// A function's file name cannot be used as one.
    #[error("a function's file name has 1 to 255 bytes, none of them '/' or zero")]
    FileName,
    /// A handshake names another monitor's report.
    #[error("the session was asked of another monitor")]
    OtherMonitor,
    /// No open session has that identifier.
    #[error("there is no such session, or it has ended")]
    UnknownSession,
    /// A session's call was replayed, or an earlier one was dropped.
    #[error("this is call {found} of its session, which expects call {expected}")]
    OutOfTurn {
        /// The number that is due.
        expected: u64,
        /// The number that came.
        found: u64,
    },
    /// A deployment's provider has not allowed this maintenance procedure.
    #[error("the deployment does not allow the maintenance procedure `{0}`")]
    NotAllowed(&'static str),
    /// A signed statement is about something else than what the caller sent and pinned.
    #[error("the monitor signed for another {0}")]
    Mismatch(&'static str),
}
