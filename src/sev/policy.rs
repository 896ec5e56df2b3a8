//! The guest policy (SEV-SNP firmware ABI, section 4.3).

const MINIMUM_ABI: u64 = 0xffff;
const SMT: u64 = 1 << 16;
const MUST_BE_ONE: u64 = 1 << 17;
const MIGRATION_AGENT: u64 = 1 << 18;
const DEBUG: u64 = 1 << 19;
/// One socket, AES-256-XTS, no power readings (RAPL), hidden ciphertext, and no moving of pages.
const DEMANDS: u64 = 1 << 20 | 0b1111 << 22;

/// The one that every host takes.
pub const DEFAULT_POLICY: u64 = SMT | MUST_BE_ONE;

/// Why a guest policy is refused.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PolicyError {
    /// Bit 19 is set.
    #[error("the policy {0:#x} allows debugging (bit 19), which lets the host read guest memory")]
    Debug(u64),
    /// Bit 18 is set.
    #[error("the policy {0:#x} allows a migration agent (bit 18), which can export guest memory")]
    MigrationAgent(u64),
    /// It is malformed, or allows more than the default.
    #[error(
        "no SEV-SNP VM is launched with the policy {0:#x}: leave `policy` out, or make it \
         {DEFAULT_POLICY} ({DEFAULT_POLICY:#x}) plus an ABI version in bits 0 to 15 and any \
         demands in bits 20 and 22 to 25"
    )]
    Unsupported(u64),
    /// The host's kernel is too old for it.
    #[error(
        "this host's KVM refuses the policy {0:#x}: clearing bit 16, or setting one above 19, takes \
         a newer Linux or newer firmware"
    )]
    UnknownToKvm(u64),
    /// The AMD-SP refused it.
    #[error("this host's firmware or its settings do not meet the policy {0:#x}")]
    NotMet(u64),
}

/// Checks that `policy` is well-formed, and at least as strict as the default.
pub fn check_policy(policy: u64) -> Result<(), PolicyError> {
    check_confidential(policy)?;
    if policy & !(MINIMUM_ABI | SMT | DEMANDS) != MUST_BE_ONE {
        return Err(PolicyError::Unsupported(policy));
    }
    Ok(())
}

/// Checks that `policy` gives nobody else the guest's memory.
pub(crate) fn check_confidential(policy: u64) -> Result<(), PolicyError> {
    if policy & DEBUG != 0 {
        Err(PolicyError::Debug(policy))
    } else if policy & MIGRATION_AGENT != 0 {
        Err(PolicyError::MigrationAgent(policy))
    } else {
        Ok(())
    }
}
