//! The versions of a chip's trusted firmware (SEV-SNP firmware ABI, section 2.2).

use std::fmt;

use hushfire_protocol::trust::TcbFloor;

/// A generation of EPYC processors. Each has its own root key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Product {
    /// EPYC 7003.
    Milan,
    /// EPYC 9004 and 8004, Bergamo and Siena among them.
    Genoa,
    /// EPYC 9005.
    Turin,
}

impl Product {
    pub(super) const ALL: [Self; 3] = [Self::Milan, Self::Genoa, Self::Turin];

    pub(super) fn chip_id_size(self) -> usize {
        if self == Self::Turin { 8 } else { 64 }
    }
}

impl fmt::Display for Product {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// The security version of each part of the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tcb {
    /// The first mutable code. It is zero before Turin.
    pub fmc: u8,
    /// The AMD-SP's boot loader.
    pub boot_loader: u8,
    /// The AMD-SP's operating system.
    pub tee: u8,
    /// The SNP firmware.
    pub snp: u8,
    /// The cores' microcode.
    pub microcode: u8,
}

impl Tcb {
    pub(super) fn decode(bytes: [u8; 8], product: Product) -> Self {
        match (product, bytes) {
            (Product::Milan | Product::Genoa, [boot_loader, tee, .., snp, microcode]) => {
                Self { fmc: 0, boot_loader, tee, snp, microcode }
            }
            (Product::Turin, [fmc, boot_loader, tee, snp, .., microcode]) => {
                Self { fmc, boot_loader, tee, snp, microcode }
            }
        }
    }

    /// Whether every part is at least as new as in `floor`.
    pub(super) fn meets(self, floor: Self) -> bool {
        let parts = |tcb: Self| [tcb.fmc, tcb.boot_loader, tcb.tee, tcb.snp, tcb.microcode];
        parts(self).into_iter().zip(parts(floor)).all(|(part, floor)| part >= floor)
    }
}

impl From<TcbFloor> for Tcb {
    fn from(TcbFloor { fmc, boot_loader, tee, snp, microcode }: TcbFloor) -> Self {
        Self { fmc, boot_loader, tee, snp, microcode }
    }
}

impl fmt::Display for Tcb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { fmc, boot_loader, tee, snp, microcode } = self;
        write!(
            f,
            "FMC {fmc}, boot loader {boot_loader}, TEE {tee}, SNP {snp}, microcode {microcode}"
        )
    }
}
