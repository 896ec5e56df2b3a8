//! Why a request is refused.

use alloc::string::String;

use hushfire_protocol::layout::MAX_VCPUS;
use hushfire_protocol::trust::TrustError;
use hushfire_protocol::zygote::IndexError;

use crate::ledger::MAX_TENANTS;
use crate::mailbox;
use crate::memory::OutOfMemory;

/// The host reads this, so it never tells of a function or a call.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Mailbox(#[from] mailbox::Error),
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Index(#[from] IndexError),
    #[error(transparent)]
    Memory(#[from] OutOfMemory),
    #[error("the monitor runs on at most {MAX_VCPUS} vCPUs")]
    VcpuCount,
    #[error("the AMD-SP derived no key from its VCEK, so no deployment can be persistent here")]
    ChipKey,
    #[error("the zygote did not start: {0}")]
    Start(String),
    #[error("the zygote that the deployment lists for this function has not been loaded")]
    NoZygote,
    #[error("the function has not been loaded")]
    NoFunction,
    #[error("the input is the progress of a chain, and does not fit what is called")]
    Progress,
    #[error("the function is a service or may open connections, so it runs only in a session")]
    NeedsSession,
    #[error("the function is a service, and the call does not have its pass")]
    Pass,
    #[error("the chain's functions are from several snapshots or migrations")]
    Origins,
    #[error("the monitor has handed over to another, and serves no more")]
    Retired,
    #[error("there is no such maintenance procedure")]
    NoProcedure,
    #[error("the procedure's argument has to be {0}")]
    Argument(&'static str),
    #[error("deployment {0:?} does not allow the maintenance procedure `{1}`")]
    NotAllowed(String, &'static str),
    #[error("the state that was sent is not well-formed")]
    State,
    #[error("no such tenant is attached")]
    NoTenant,
    #[error("a tenant needs a key that is not zero, and a quota of at least 1 MiB")]
    Attachment,
    #[error(
        "the quota is less than the tenant holds, or more than the VM has left, or the VM has its \
         {MAX_TENANTS} tenants"
    )]
    Quota,
    #[error("no suspended request has this ticket")]
    Ticket,
    #[error("the monitor holds no deployment")]
    NoDeployment,
    #[error("a deployment was withdrawn meanwhile")]
    Withdrawn,
    #[error(
        "the current deployment {0:?} lists none of the snapshot's functions, with the same code \
         on the same zygote image"
    )]
    Outdated(String),
}
