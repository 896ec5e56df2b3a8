//! The way to a monitor. All of it is untrusted, and carries only sealed or public bytes.

use std::io;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use hushfire_protocol::Digest;
use hushfire_protocol::trust::{Evidence, SessionId};

use crate::Error;

/// How long a runtime may take to start. It is generous, since the machine may be emulated.
pub const ZYGOTE_TIMEOUT: Duration = Duration::from_secs(300);

/// What a client can ask of a monitor.
#[derive(Clone, Copy, Debug)]
pub enum Message<'a> {
    /// Give the keys and the report that binds them.
    Attest,
    /// Take this sealed deployment.
    Deploy(&'a [u8]),
    /// Take back what an earlier `Deploy` answered.
    Restore(&'a [u8]),
    /// Have the gateway at this socket run errands.
    Gateway(&'a Path),
    /// End the sessions that have been idle since the last such message.
    ExpireSessions,
    /// Forget the deployment with this hash, its functions and its sessions.
    Withdraw(Digest),
    /// Start a runtime.
    LoadZygote {
        /// Its image, on the monitor's host.
        path: &'a Path,
        /// When the host gives up.
        timeout: Duration,
    },
    /// Take this sealed function.
    LoadFunction(&'a [u8]),
    /// Answer this hello.
    OpenSession(&'a [u8]),
    /// End this session.
    CloseSession(SessionId),
    /// Run a maintenance procedure that needs no file and no other VMM.
    Maintain {
        /// Its name.
        procedure: &'a str,
        /// Its argument.
        argument: &'a [u8],
    },
    /// Run a call.
    Call {
        /// The sealed request.
        sealed: &'a [u8],
        /// When the host aborts it.
        timeout: Duration,
    },
}

/// Why a message got no answer. It is the host's word, and proves nothing.
#[derive(Debug, thiserror::Error)]
pub enum TransportError {
    /// The host or the monitor said no.
    #[error("{0}")]
    Refused(String),
    /// The node has no room for the request, and has not run it.
    #[error("{0}")]
    Busy(String),
    /// The node, or a load balancer before it, cannot serve the request now. It may have run.
    #[error("{0}")]
    Unavailable(String),
    /// The request has reached a node of a fleet that lacks its monitor, and has not run.
    #[error("the session's node is gone, or the load balancer does not lead back to it")]
    Misdirected,
    /// The node has replaced the monitor that the request is for, and has not run it.
    #[error("the node has replaced the monitor, whose sessions have ended with it")]
    Replaced,
    /// The broker has taken another change to the provider's lineup first.
    #[error("the provider's lineup keeps changing")]
    Overtaken,
    /// The monitor has handed over to another, and has not run the request.
    #[error("the monitor has migrated, and has not run the request")]
    Moved,
    /// The answer breaks HTTP, or a limit.
    #[error("the host's answer is not understood: {0}")]
    Garbled(String),
    /// A path has no JSON form.
    #[error("the API cannot name {0:?}, which is not UTF-8")]
    Path(Box<Path>),
    /// The connection failed.
    #[error("the connection to the host failed: {0}")]
    Connection(#[from] io::Error),
    /// The VMM's process is gone.
    #[error("firecracker ended unexpectedly ({status})\n{said}")]
    Ended {
        /// How it ended.
        status: ExitStatus,
        /// What it wrote to its standard error.
        said: String,
    },
}

impl TransportError {
    pub(crate) fn garbled(cause: impl ToString) -> Self {
        Self::Garbled(cause.to_string())
    }
}

/// Carries messages to one monitor.
pub trait Transport {
    /// Sends `message` and waits for the answer, which is empty if there is nothing to say.
    fn exchange(&mut self, message: Message) -> Result<Vec<u8>, TransportError>;

    /// What the monitor claims about itself, for a [`Verifier`](crate::Verifier) to check.
    fn evidence(&mut self) -> Result<Evidence, Error> {
        Ok(Evidence::parse(&self.exchange(Message::Attest)?)?)
    }

    /// Starts the runtime in the image at `path`. Images are public, so this needs no trust.
    fn load_zygote(&mut self, path: &Path) -> Result<(), Error> {
        self.exchange(Message::LoadZygote { path, timeout: ZYGOTE_TIMEOUT })?;
        Ok(())
    }
}
