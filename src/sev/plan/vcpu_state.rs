//! The state in which a vCPU starts: as KVM is given it, and as the AMD-SP then measures it.

use hushfire_protocol::layout::{BOOT_TABLE, CR0, CR4, EFER, VERIFIER, XCR0};
use hushfire_protocol::{Digest, PAGE_SIZE};
use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment, kvm_sregs, kvm_xcrs};
use kvm_ioctls::VcpuFd;

use crate::error::{KvmError, failed};

/// A segment register as a VMSA holds it. Every base is zero.
#[derive(Clone, Copy)]
struct Segment {
    selector: u16,
    /// Bits 40 to 47 and 52 to 55 of a descriptor, side by side.
    attributes: u16,
    limit: u32,
}

const CODE: Segment = Segment { selector: 0x10, attributes: 0xa9b, limit: u32::MAX };
const DATA: Segment = Segment { selector: 0x18, attributes: 0xc93, limit: u32::MAX };
const LDT: Segment = Segment { selector: 0, attributes: 0x82, limit: 0 };
const TASK: Segment = Segment { selector: 0, attributes: 0x8b, limit: 0 };
const EMPTY_TABLE: Segment = Segment { selector: 0, attributes: 0, limit: 0 };

const RFLAGS: u64 = 2;
const EFER_SVME: u64 = 1 << 12;

impl From<Segment> for kvm_segment {
    fn from(Segment { selector, attributes, limit }: Segment) -> Self {
        let bits = |from: u16, count: u16| (attributes >> from & ((1 << count) - 1)) as u8;
        Self {
            selector,
            limit,
            type_: bits(0, 4),
            s: bits(4, 1),
            dpl: bits(5, 2),
            present: bits(7, 1),
            l: bits(9, 1),
            db: bits(10, 1),
            g: bits(11, 1),
            ..Self::default()
        }
    }
}

/// The registers that differ between launches; see [`VERIFIER`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct VcpuState {
    cr3: u64,
    rdx: u64,
    rdi: u64,
    r8_to_r11: [u64; 4],
}

impl VcpuState {
    pub(super) fn new(index: u8, c_bit: u8, scratch_end: u64, manifest_hash: &Digest) -> Self {
        Self {
            cr3: BOOT_TABLE | 1 << c_bit,
            rdx: index.into(),
            rdi: scratch_end,
            r8_to_r11: zerocopy::transmute!(*manifest_hash),
        }
    }

    /// Gives this state to a vCPU that is fresh from reset.
    pub(crate) fn load_into(&self, vcpu: &VcpuFd) -> Result<(), KvmError> {
        let Self { cr3, rdx, rdi, r8_to_r11: [r8, r9, r10, r11] } = *self;
        let data = DATA.into();
        let sregs = kvm_sregs {
            cs: CODE.into(),
            ds: data,
            es: data,
            fs: data,
            gs: data,
            ss: data,
            tr: TASK.into(),
            ldt: LDT.into(),
            gdt: kvm_dtable::default(),
            idt: kvm_dtable::default(),
            cr0: CR0,
            cr3,
            cr4: CR4,
            efer: EFER,
            ..vcpu.get_sregs().map_err(failed("KVM_GET_SREGS"))?
        };
        vcpu.set_sregs(&sregs).map_err(failed("KVM_SET_SREGS"))?;

        let mut xcrs = kvm_xcrs { nr_xcrs: 1, ..kvm_xcrs::default() };
        xcrs.xcrs[0].value = XCR0;
        vcpu.set_xcrs(&xcrs).map_err(failed("KVM_SET_XCRS"))?;

        let (rip, rflags) = (VERIFIER, RFLAGS);
        let regs = kvm_regs { rip, rflags, rdx, rdi, r8, r9, r10, r11, ..kvm_regs::default() };
        vcpu.set_regs(&regs).map_err(failed("KVM_SET_REGS"))
    }

    /// The save area that KVM builds from this state (Linux, `struct sev_es_save_area`).
    pub fn vmsa(&self) -> [u8; PAGE_SIZE] {
        let mut vmsa = [0; PAGE_SIZE];
        let mut put = |offset: usize, value: u64| {
            vmsa[offset..offset + 8].copy_from_slice(&value.to_le_bytes());
        };

        // ES, CS, SS, DS, FS, GS, GDTR, LDTR, IDTR, TR.
        let segments = [DATA, CODE, DATA, DATA, DATA, DATA, EMPTY_TABLE, LDT, EMPTY_TABLE, TASK];
        for (index, Segment { selector, attributes, limit }) in segments.into_iter().enumerate() {
            let low = u32::from(selector) | u32::from(attributes) << 16;
            put(16 * index, u64::from(low) | u64::from(limit) << 32);
        }
        put(0xd0, EFER | EFER_SVME);
        // KVM adds the host's CR4.MCE, so ours has it too and the digest suits every host.
        put(0x148, CR4);
        put(0x150, self.cr3);
        put(0x158, CR0);
        put(0x170, RFLAGS);
        put(0x178, VERIFIER);
        put(0x310, self.rdx);
        put(0x338, self.rdi);
        for (index, &value) in self.r8_to_r11.iter().enumerate() {
            put(0x340 + 8 * index, value);
        }
        put(0x3e8, XCR0);

        // What KVM leaves from reset: DR7, DR6, PAT, the SNP feature bit, MXCSR and FCW.
        put(0x160, 0x400);
        put(0x168, 0xffff_0ff0);
        put(0x268, 0x0007_0406_0007_0406);
        put(0x3b0, 1);
        put(0x408, 0x1f80);
        put(0x410, 0x37f);
        vmsa
    }
}
