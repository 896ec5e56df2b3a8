//! AMD SEV-SNP on the host's side: what to launch, how to launch it, and how to check it.
//!
//! A [`LaunchPlan`] is a pure function of a [`LaunchSpec`]. [`ConfidentialVm::launch`] hands it to
//! the hardware or to the simulator, and [`Report::verify`] compares a report with its digest.

mod counters;
mod cpuid;
mod error;
mod hardware;
mod instructions;
mod plan;
mod policy;
mod ram;
mod report;
mod simulator;
mod vcpu;
mod vm;
mod window;

pub use counters::Counters;
pub use error::{KvmError, LaunchError, RunError, Termination};
pub use hardware::{DEFAULT_C_BIT, Unavailable, c_bit, probe};
pub use plan::{
    ACPI_TABLES, BzImage, DEFAULT_COMMAND_LINE, LaunchDigest, LaunchPage, LaunchPlan, LaunchSpec,
    PageKind, PlanError, StagedPart, VcpuState, header_for_elf,
};
pub use policy::{DEFAULT_POLICY, PolicyError, check_policy};
pub use ram::ram_ranges;
#[cfg(feature = "fuzzing")]
pub use report::x509::from_der;
pub use report::{
    Certificate, CertificateError, ClaimedKey, Endorsement, Expected, KeyKind, Product, Report,
    ReportError, RevocationList, Roots, Signer, Tcb,
};
pub use simulator::Rule;
#[cfg(feature = "hostile")]
pub use simulator::hostile::{HostileVcpu, StalePage, Step};
pub use vcpu::{Exit, Vcpu};
pub use vm::{ConfidentialVm, Launch, Settings};
pub use window::{OutsideWindow, SharedWindow};

/// The size of a page, for arithmetic on guest-physical addresses.
const PAGE: u64 = hushfire_protocol::PAGE_SIZE as u64;
