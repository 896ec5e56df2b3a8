//! What the simulator refuses.

/// A rule of SEV-SNP that a guest broke. Addresses are guest-physical, without the C-bit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Rule {
    /// KVM does not always say which page it was, so this names the instruction.
    #[error("it touched a page that it had not validated or not shared, at RIP {rip:#x}")]
    TouchedUnvalidated { rip: u64 },
    #[error("it reached the private page at {0:#x} without the C-bit")]
    PrivateAsShared(u64),
    #[error("it reached the shared page at {0:#x} with the C-bit")]
    SharedAsPrivate(u64),
    #[error("it reached {0:#x}, which is not memory, with the C-bit")]
    DeviceAsPrivate(u64),

    #[error("it validated the page at {0:#x} twice")]
    ValidatedTwice(u64),
    #[error("it validated the shared page at {0:#x}")]
    ValidatedShared(u64),
    #[error("it validated {0:#x}, which is not RAM")]
    ValidatedNoRam(u64),
    #[error("it validated the virtual address {0:#x}, which is not mapped")]
    ValidatedUnmapped(u64),
    #[error("it rescinded the validation of the page at {0:#x}, which was not valid")]
    RescindedInvalid(u64),
    #[error("it shared the page at {0:#x} without rescinding its validation")]
    SharedWhileValid(u64),
    #[error("it gave the page at {0:#x} back without rescinding its validation")]
    DiscardedValid(u64),

    #[error("it used a GHCB at {0:#x} that it had not registered")]
    UnregisteredGhcb(u64),
    #[error("its GHCB does not mark {0} as valid")]
    MissingGhcbField(&'static str),
    #[error("its GHCB has a bad {0}")]
    BadGhcbField(&'static str),
    #[error("it made the GHCB request {0:#x}, which the simulator does not serve")]
    UnknownGhcbRequest(u64),
    #[error("it had the host read or write {0:#x}, which is not a shared page")]
    HostTouchedPrivate(u64),
    #[error("it asked for a vCPU to be started, but {0}")]
    BadApCreation(&'static str),

    #[error("its message to the AMD-SP is malformed, or not sealed under VMPCK0")]
    BadMessage,
    #[error("it reused or skipped a sequence number: the AMD-SP got {got} in place of {expected}")]
    SequenceNumber { got: u64, expected: u64 },

    #[error("it used I/O port {0:#x} without the GHCB, which raises #VC on hardware")]
    RawPortIo(u16),
    #[error("it touched {0:#x}, which is not memory and raises #VC on hardware")]
    RawMmio(u64),
    #[error("it used MSR {0:#x} without the GHCB, which raises #VC on hardware")]
    RawMsr(u32),
}
