//! The state in which a vCPU starts: as KVM is given it, and as the AMD-SP then measures it.

use hushfire_protocol::layout::{BOOT_TABLE, CR0, CR4, EFER, VERIFIER, XCR0};
use hushfire_protocol::{Digest, PAGE_SIZE};

use super::vmsa::{EFER_SVME, SEV_FEATURES, Segment, Vmsa, at};

const CODE: Segment = Segment { selector: 0x10, attributes: 0xa9b, limit: u32::MAX, base: 0 };
const DATA: Segment = Segment { selector: 0x18, attributes: 0xc93, ..CODE };
const EMPTY_TABLE: Segment = Segment { selector: 0, attributes: 0, limit: 0, base: 0 };
const LDT: Segment = Segment { attributes: 0x82, ..EMPTY_TABLE };
const TASK: Segment = Segment { attributes: 0x8b, ..EMPTY_TABLE };

const RFLAGS: u64 = 2;

/// The registers that differ between launches; see [`VERIFIER`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VcpuState {
    cr3: u64,
    rdx: u64,
    rdi: u64,
    r8_to_r11: Digest,
}

impl VcpuState {
    pub(super) fn new(index: u8, c_bit: u8, scratch_end: u64, manifest_hash: &Digest) -> Self {
        Self {
            cr3: BOOT_TABLE | 1 << c_bit,
            rdx: index.into(),
            rdi: scratch_end,
            r8_to_r11: *manifest_hash,
        }
    }

    /// The save area that KVM builds from this state (Linux, `struct sev_es_save_area`).
    pub fn vmsa(&self) -> [u8; PAGE_SIZE] {
        let mut vmsa = Vmsa([0; PAGE_SIZE]);
        let segments = [DATA, CODE, DATA, DATA, DATA, DATA, EMPTY_TABLE, LDT, EMPTY_TABLE, TASK];
        vmsa.put(at::SEGMENTS, segments);
        vmsa.put(at::R8, self.r8_to_r11);
        for (offset, value) in [
            (at::EFER, EFER | EFER_SVME),
            // KVM adds the host's CR4.MCE, so ours has it too and the digest suits every host.
            (at::CR4, CR4),
            (at::CR3, self.cr3),
            (at::CR0, CR0),
            (at::RFLAGS, RFLAGS),
            (at::RIP, VERIFIER),
            (at::RDX, self.rdx),
            (at::RDI, self.rdi),
            (at::XCR0, XCR0),
            // What KVM leaves from reset.
            (at::DR7, 0x400),
            (at::DR6, 0xffff_0ff0),
            (at::PAT, 0x0007_0406_0007_0406),
            (at::SEV_FEATURES, SEV_FEATURES),
            (at::MXCSR, 0x1f80),
            (at::FCW, 0x37f),
        ] {
            vmsa.put(offset, value);
        }
        vmsa.0
    }
}
