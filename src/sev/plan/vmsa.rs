//! A vCPU's state as SEV-SNP keeps it (AMD APM volume 2, table B-4).

use hushfire_protocol::PAGE_SIZE;
use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment, kvm_sregs, kvm_xcrs};
use kvm_ioctls::VcpuFd;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::error::{KvmError, failed};

/// The offsets of the fields.
pub mod at {
    /// ES, CS, SS, DS, FS, GS, GDTR, LDTR, IDTR and TR.
    pub const SEGMENTS: usize = 0;
    pub const VMPL: usize = 0xca;
    pub const EFER: usize = 0xd0;
    pub const CR4: usize = 0x148;
    pub const CR3: usize = 0x150;
    pub const CR0: usize = 0x158;
    pub const DR7: usize = 0x160;
    pub const DR6: usize = 0x168;
    pub const RFLAGS: usize = 0x170;
    pub const RIP: usize = 0x178;
    pub const RSP: usize = 0x1d8;
    pub const RAX: usize = 0x1f8;
    pub const PAT: usize = 0x268;
    /// RCX, RDX, RBX, a gap, RBP, RSI, RDI, then R8 to R15.
    pub const RCX: usize = 0x308;
    pub const RDX: usize = 0x310;
    pub const RDI: usize = 0x338;
    pub const R8: usize = 0x340;
    pub const SEV_FEATURES: usize = 0x3b0;
    pub const XCR0: usize = 0x3e8;
    pub const MXCSR: usize = 0x408;
    pub const FCW: usize = 0x410;
}

pub const EFER_SVME: u64 = 1 << 12;
/// SEV-SNP, and no optional feature.
pub const SEV_FEATURES: u64 = 1;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Segment {
    pub selector: u16,
    /// Bits 40 to 47 and 52 to 55 of a descriptor, side by side.
    pub attributes: u16,
    pub limit: u32,
    pub base: u64,
}

pub struct Vmsa(pub [u8; PAGE_SIZE]);

impl Vmsa {
    pub fn put<T: IntoBytes + Immutable>(&mut self, offset: usize, value: T) {
        value.write_to_prefix(&mut self.0[offset..]).expect("every field lies within the page");
    }

    fn get<T: FromBytes>(&self, offset: usize) -> T {
        T::read_from_prefix(&self.0[offset..]).expect("every field lies within the page").0
    }

    /// Whether the processor would run it in this VM.
    pub fn is_runnable(&self) -> bool {
        self.get::<u64>(at::EFER) & EFER_SVME != 0
            && (self.get(at::VMPL), self.get(at::SEV_FEATURES)) == (0u8, SEV_FEATURES)
    }

    /// Sets a vCPU's segments, control registers and general registers. The rest stays as at reset.
    pub fn load_into(&self, vcpu: &VcpuFd) -> Result<(), KvmError> {
        let [es, cs, ss, ds, fs, gs, gdt, ldt, idt, tr] =
            self.get::<[Segment; 10]>(at::SEGMENTS).map(kvm_segment::from);
        let table = |kvm_segment { base, limit, .. }| kvm_dtable {
            base,
            limit: limit as u16,
            ..kvm_dtable::default()
        };
        let (gdt, idt) = (table(gdt), table(idt));
        let [cr4, cr3, cr0] = self.get(at::CR4);
        let efer = self.get::<u64>(at::EFER) & !EFER_SVME;
        let reset = vcpu.get_sregs().map_err(failed("KVM_GET_SREGS"))?;
        #[rustfmt::skip]
        let sregs = kvm_sregs { es, cs, ss, ds, fs, gs, gdt, ldt, idt, tr, cr0, cr3, cr4, efer, ..reset };
        vcpu.set_sregs(&sregs).map_err(failed("KVM_SET_SREGS"))?;

        let mut xcrs = kvm_xcrs { nr_xcrs: 1, ..kvm_xcrs::default() };
        xcrs.xcrs[0].value = self.get(at::XCR0);
        vcpu.set_xcrs(&xcrs).map_err(failed("KVM_SET_XCRS"))?;

        let [rax, rsp, rip, rflags] =
            [at::RAX, at::RSP, at::RIP, at::RFLAGS].map(|at| self.get(at));
        let [rcx, rdx, rbx, _, rbp, rsi, rdi] = self.get(at::RCX);
        let [r8, r9, r10, r11, r12, r13, r14, r15] = self.get(at::R8);
        #[rustfmt::skip]
        let regs = kvm_regs {
            rax, rbx, rcx, rdx, rsi, rdi, rsp, rbp, r8, r9, r10, r11, r12, r13, r14, r15, rip, rflags,
        };
        vcpu.set_regs(&regs).map_err(failed("KVM_SET_REGS"))
    }
}

impl From<Segment> for kvm_segment {
    fn from(Segment { selector, attributes, limit, base }: Segment) -> Self {
        let bits = |from: u16, count: u16| (attributes >> from & ((1 << count) - 1)) as u8;
        Self {
            selector,
            limit,
            base,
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
