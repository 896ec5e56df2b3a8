//! The CPUID page (SEV-SNP firmware ABI, section 8.17.2.6).
//!
//! The AMD-SP checks that it claims no feature that the processor lacks. The host may still leave
//! any out, so nothing that guards a secret depends on it unchecked.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The most leaves that the page holds.
pub const MAX_LEAVES: usize = 64;

/// The leaf whose EAX is the last of the extended leaves.
pub const EXTENDED: u32 = 0x8000_0000;
/// The leaf that describes memory encryption. EBX holds the C-bit's position in its low six bits.
pub const ENCRYPTION: u32 = 0x8000_001f;

/// One leaf or subleaf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Leaf {
    /// EAX on input.
    pub leaf: u32,
    /// ECX on input.
    pub subleaf: u32,
    /// The XCR0 that leaf 0xD's sizes assume.
    pub xcr0: u64,
    /// The XSS that leaf 0xD's sizes assume.
    pub xss: u64,
    /// EAX, EBX, ECX and EDX on output.
    pub output: [u32; 4],
    /// Zero.
    pub reserved: u64,
}

/// The start of the page, whose remainder is zero.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct CpuidPage {
    /// How many leaves are in use.
    pub count: u32,
    /// Zero.
    pub reserved: [u32; 3],
    /// The leaves.
    pub leaves: [Leaf; MAX_LEAVES],
}

impl CpuidPage {
    /// EAX, EBX, ECX and EDX for exactly this leaf and subleaf. One that is left out reads as zero.
    pub fn get(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let mut used = self.leaves.iter().take(self.count as usize);
        used.find(|entry| (entry.leaf, entry.subleaf) == (leaf, subleaf))
            .map_or([0; 4], |entry| entry.output)
    }

    /// Whether it starts with the two leaves by which Linux knows that it has to encrypt.
    ///
    /// Without them a `vmlinux` would carry on in shared memory, under the same launch digest. They
    /// must come first, since Linux takes a leaf's first entry whatever its subleaf.
    pub fn announces_sev(&self) -> bool {
        let [extended, encryption, ..] = &self.leaves;
        self.count >= 2
            && (extended.leaf, extended.output[0]) == (EXTENDED, ENCRYPTION)
            && encryption.leaf == ENCRYPTION
            && encryption.output[0] & 1 << 1 != 0
    }

    /// Whether the processor has the SHA extensions.
    pub fn has_sha(&self) -> bool {
        self.get(7, 0)[1] & 1 << 29 != 0
    }
}

/// A register with these bits set.
pub const fn bits(positions: &[u32]) -> u32 {
    match positions {
        [] => 0,
        [first, rest @ ..] => 1 << *first | bits(rest),
    }
}
