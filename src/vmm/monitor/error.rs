//! Why the monitor gives no reply.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use hushfire_protocol::mailbox::MAX_MESSAGE_SIZE;
use hushfire_sev::RunError;

use crate::input::FileError;

/// Why a request has no reply.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The monitor declined, in these words. It serves further requests.
    #[error("{0}")]
    Refused(String),
    /// The VM has stopped, during this request or an earlier one.
    #[error("The microVM has stopped: {0}")]
    Stopped(Arc<Fault>),
    /// The request is beyond the mailbox's limit.
    #[error("the request is larger than the limit of {MAX_MESSAGE_SIZE} bytes")]
    TooLarge,
    /// A zygote image cannot be used.
    #[error(transparent)]
    Zygote(#[from] FileError),
    /// A second gateway was named.
    #[error("the monitor has a gateway already")]
    GatewayIsSet,
    /// The request could not be given a deadline, and was not sent.
    #[error("cannot set a timer for the deadline: {0}")]
    Timer(io::Error),
    /// The operator has paused the VM.
    #[error("The microVM is paused: resume it with PATCH /vm.")]
    Paused,
    /// The monitor has handed over to another.
    #[error("The microVM has migrated, and has not run this request: send it to the new one.")]
    Moved,
    /// The host could not do its part in a maintenance procedure.
    #[error("{0}")]
    Cancelled(io::Error),
    /// A migration has failed past the point of no return.
    #[error(
        "this microVM has handed over and serves no more, but the other has not confirmed that it does: {0}"
    )]
    Unconfirmed(Box<Error>),
    /// The operator's bounds on the workers are impossible.
    #[error(
        "the ceiling ({ceiling}) must be from 1 to the VM's {maximum} vCPUs, and at least the floor ({floor})"
    )]
    #[allow(missing_docs, reason = "the message says it")]
    Bounds { floor: usize, ceiling: usize, maximum: usize },
    /// So is the budget for maintenance.
    #[error("`cpu_percent` must be from 1 to 200")]
    Budget,
    /// No tenant has that key.
    #[error("no such tenant is attached")]
    NoTenant,
    /// A tenant has all the connections that it may have.
    #[error("a tenant has at most {0} threads")]
    Threads(usize),
    /// A thread that tenants need cannot be made.
    #[error("cannot start a thread: {0}")]
    Thread(io::Error),
}

/// Why the VM stopped.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The guest ended it, or broke a rule of SEV-SNP, or KVM failed.
    #[error(transparent)]
    Vcpu(#[from] RunError),
    /// The guest does not keep to the mailbox's protocol.
    #[error("the monitor broke the mailbox's protocol: {0}")]
    Protocol(&'static str),
    /// The guest never answered.
    #[error("the monitor had not answered {0:?} after the request's deadline")]
    Unresponsive(Duration),
}
