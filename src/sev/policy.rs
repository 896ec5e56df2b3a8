//! The guest policy (SEV-SNP firmware ABI, section 4.3).

const MINIMUM_ABI: u64 = 0xffff;
const SMT: u64 = 1 << 16;
const MUST_BE_ONE: u64 = 1 << 17;
const MIGRATION_AGENT: u64 = 1 << 18;
const DEBUG: u64 = 1 << 19;

/// The bits that KVM demands, and no others.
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
    /// KVM would refuse it.
    #[error(
        "KVM refuses the policy {0:#x} under SEV-SNP: leave `policy` out, or make it \
         {DEFAULT_POLICY} ({DEFAULT_POLICY:#x}) plus an ABI version in bits 0 to 15"
    )]
    Unsupported(u64),
}

/// Checks that a VM can be launched under `policy`, and is confidential under it.
pub fn check_policy(policy: u64) -> Result<(), PolicyError> {
    check_confidential(policy)?;
    if policy & !MINIMUM_ABI != DEFAULT_POLICY {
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
