//! Why our guest code ended the VM: the reason in its GHCB termination request.

use core::fmt;

/// The reason set of the boot verifier's mismatches. Sets 0 and 1 are the GHCB's and Linux's.
const MISMATCH_SET: u8 = 4;
/// The reason set of everything else.
const FAULT_SET: u8 = 5;

/// Assembly that writes the [request](Stop::request) in EDI to the GHCB MSR, and exits to the host.
///
/// A hostile host may run the vCPU again, so what follows it must lead nowhere.
#[macro_export]
macro_rules! terminate {
    () => {
        "
        mov ecx, 0xc0010130
        mov eax, edi
        xor edx, edx
        wrmsr
        rep vmmcall
        "
    };
}

/// A reason to end the VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The staged manifest is not the measured one.
    Manifest,
    /// The manifest's part with this index does not match its hash.
    Part(u8),
    /// Trusted code took a trap that it did not cause.
    Trap,
    /// PVALIDATE failed, or found the page in that state already.
    Validation,
    /// The host gave a wrong answer to a GHCB request.
    Ghcb,
    /// The AMD-SP gave no attestation report.
    Attestation,
    /// The processor gave no random numbers.
    Randomness,
    /// The VM has too little memory for the monitor.
    Memory,
    /// The monitor found a bug in itself.
    Panic,
    /// The CPUID page does not say that memory is encrypted.
    Cpuid,
}

impl Stop {
    const FAULTS: [Self; 8] = [
        Self::Trap,
        Self::Validation,
        Self::Ghcb,
        Self::Attestation,
        Self::Randomness,
        Self::Memory,
        Self::Panic,
        Self::Cpuid,
    ];

    /// The value of the GHCB MSR that asks for termination for this reason.
    pub const fn request(self) -> u64 {
        let (set, code) = match self {
            Self::Manifest => (MISMATCH_SET, u8::MAX),
            Self::Part(index) => (MISMATCH_SET, index),
            Self::Trap => (FAULT_SET, 0),
            Self::Validation => (FAULT_SET, 1),
            Self::Ghcb => (FAULT_SET, 2),
            Self::Attestation => (FAULT_SET, 3),
            Self::Randomness => (FAULT_SET, 4),
            Self::Memory => (FAULT_SET, 5),
            Self::Panic => (FAULT_SET, 6),
            Self::Cpuid => (FAULT_SET, 7),
        };
        crate::ghcb::msr::TERMINATE | (set as u64) << 12 | (code as u64) << 16
    }

    /// The reason in a termination request, if our guest code made it.
    pub fn from_request(request: u64) -> Option<Self> {
        let mismatches = [Self::Manifest, Self::Part((request >> 16) as u8)];
        mismatches.into_iter().chain(Self::FAULTS).find(|stop| stop.request() == request)
    }
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Manifest => "the manifest does not match its measured hash",
            Self::Part(index) => return write!(f, "part {index} does not match its hash"),
            Self::Trap => "trusted code took a trap that it did not cause",
            Self::Validation => "a page could not be validated or rescinded, or was so already",
            Self::Ghcb => "the host gave a wrong answer to a GHCB request",
            Self::Attestation => "the AMD-SP gave no attestation report",
            Self::Randomness => "the processor gave no random numbers",
            Self::Memory => "the VM has too little memory for the monitor",
            Self::Panic => "the monitor found a bug in itself",
            Self::Cpuid => "the CPUID page does not say that memory is encrypted",
        })
    }
}
