//! Why a confidential VM did not start, or stopped.

use std::{fmt, io};

use hushfire_protocol::ghcb::msr;
use hushfire_protocol::stop::Stop;

use crate::{PolicyError, Rule, Unavailable};

/// A request that the host's kernel refused.
#[derive(Debug, thiserror::Error)]
#[error("{request} failed: {cause}")]
pub struct KvmError {
    request: &'static str,
    cause: kvm_ioctls::Error,
}

/// Names the request behind an error number, for `map_err`.
pub(crate) fn failed(request: &'static str) -> impl FnOnce(kvm_ioctls::Error) -> KvmError {
    move |cause| KvmError { request, cause }
}

/// Why a VM could not be launched.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// The policy is unsafe or unsupported.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// Hardware was asked for, and this host has none.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    /// The plan was made for another machine.
    #[error("the launch plan has the C-bit at position {planned}, but this VM has it at {actual}")]
    WrongCBit {
        /// The position in the plan.
        planned: u8,
        /// The position that the hardware or the simulator uses.
        actual: u8,
    },
    /// The simulator's C-bit is not an address bit on this processor.
    #[error("simulating SEV-SNP needs 39 physical address bits, and this processor has {0}")]
    TooFewAddressBits(u8),
    /// The host would not map the VM's memory.
    #[error("cannot map the VM's memory: {0}")]
    Memory(io::Error),
    /// The host gave no random numbers.
    #[error("cannot make the simulated AMD-SP's key: {0}")]
    Randomness(io::Error),
    /// Each guest takes one of the processor's encryption keys, by its ASID.
    #[error(
        "this host has no ASID left for another SEV-SNP VM: stop one, or raise the SEV-ES ASID \
         limit in the BIOS, or `sev_es` in the cgroup's `misc.max`"
    )]
    NoAsid,
    /// The AMD-SP refused a command.
    #[error("{failure}; the AMD-SP's status is {status:#x}")]
    Firmware {
        /// The command.
        failure: KvmError,
        /// A status code of the SEV-SNP firmware ABI.
        status: u32,
    },
    /// KVM refused a request.
    #[error(transparent)]
    Kvm(#[from] KvmError),
}

/// Why a vCPU cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// The guest asked for the VM's end.
    #[error(transparent)]
    Terminated(Termination),
    /// The simulator saw what hardware would refuse.
    #[error("the guest broke an SEV-SNP rule: {0}")]
    Rule(#[from] Rule),
    /// The guest took a fault that it had no handler for.
    #[error("the guest shut down after a triple fault")]
    Shutdown,
    /// The guest asked to convert memory that is not RAM.
    #[error("the guest asked to change the state of memory at {0:#x}, which is not RAM")]
    NotRam(u64),
    /// The host's RAM behind a private page has failed.
    #[error("the host's memory behind the guest's page at {0:#x} has an uncorrectable error")]
    FaultyMemory(u64),
    /// KVM returned for a reason that our guests never give it.
    #[error("the vCPU stopped with an unexpected exit: {0}")]
    UnexpectedExit(String),
    /// KVM refused a request.
    #[error(transparent)]
    Kvm(#[from] KvmError),
}

/// A guest's termination request.
#[derive(Debug, thiserror::Error)]
pub struct Termination {
    /// The reason, if the guest is ours.
    pub stop: Option<Stop>,
    /// The name of the part that a [`Stop::Part`] refers to.
    pub part: Option<&'static str>,
    /// The value of the GHCB MSR.
    pub request: u64,
}

/// The reasons in the GHCB specification's set 0, and in Linux's set 1 (`asm/sev-common.h`).
const REASONS: [&[&str]; 2] = [
    &[
        "it took a #VC that it could not handle, or got a wrong answer from the host",
        "it does not speak the host's version of the GHCB protocol",
        "it lacks an SEV-SNP feature that the VM has, or the reverse",
    ],
    &[
        "Linux could not register its GHCB",
        "Linux could not change a page's state",
        "Linux could not validate a page, or found it valid already",
        "Linux does not run at VMPL 0",
        "Linux refused the CPUID page",
        "Linux got no CPUID leaf from the host",
    ],
];

impl RunError {
    pub(crate) fn terminated(request: u64, part_names: &[&'static str]) -> Self {
        let stop = Stop::from_request(request);
        let part = match stop {
            Some(Stop::Part(index)) => part_names.get(usize::from(index)).copied(),
            _ => None,
        };
        Self::Terminated(Termination { stop, part, request })
    }
}

impl fmt::Display for Termination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the guest ended the VM: ")?;
        match (self.part, self.stop) {
            (Some(part @ ("kernel" | "initrd")), _) => write!(
                f,
                "the {part} does not match its hash; is the file at `{part}_hash_path` stale?"
            ),
            (Some(part), _) => write!(f, "the {part} does not match its hash"),
            (None, Some(stop)) => stop.fmt(f),
            (None, None) if self.request & msr::CODE_MASK != msr::TERMINATE => {
                f.write_str("its reason is in its GHCB, and KVM has put it in the host's log")
            }
            (None, None) => {
                let (set, reason) = (self.request >> 12 & 0xf, self.request >> 16 & 0xff);
                let meaning = REASONS.get(set as usize).and_then(|set| set.get(reason as usize));
                write!(f, "{} (reason {reason} of set {set})", meaning.unwrap_or(&"it gave up"))
            }
        }
    }
}

/// The same, for a system call that gives zero on success.
pub(crate) fn check(call: &'static str, result: libc::c_int) -> Result<(), KvmError> {
    if result == 0 { Ok(()) } else { Err(failed(call)(kvm_ioctls::Error::last())) }
}
