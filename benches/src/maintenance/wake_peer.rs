//! The least that a guest can do to start a task: a trap, a new CR3, and a return to ring 3.

use anyhow::{Result, ensure};
use hushfire_protocol::layout::segment::{KERNEL_CODE, TASK, USER_CODE, USER_DATA};
use hushfire_protocol::layout::{CR0, EFER, LARGE_PAGE, pte};
use kvm_bindings::{kvm_dtable, kvm_regs, kvm_segment, kvm_sregs, kvm_userspace_memory_region};
use kvm_ioctls::{Kvm, VcpuExit, VcpuFd};
use memmap2::MmapMut;

const ROOTS: [u64; 2] = [0x1000, 0x2000];
const PDPT: u64 = 0x3000;
const DIRECTORY: u64 = 0x4000;
const GDT: u64 = 0x5000;
const IDT: u64 = 0x6000;
const TSS: u64 = 0x7000;
const STACK: u64 = 0x9000;
const TASK_CODE: u64 = 0xa000;
const HANDLER: u64 = 0xb000;
const CR4_PAE: u64 = 1 << 5;
/// Ring 3 may use ports.
const RFLAGS: u64 = 3 << 12 | 2;

const IN_RING_3: [u8; 6] = [
    0x0f, 0x0b, // ud2
    0xe6, 0x80, // out 0x80, al
    0xeb, 0xfa, // jmp to the ud2
];
const IN_RING_0: [u8; 12] = [
    0x48, 0x93, // xchg rax, rbx
    0x0f, 0x22, 0xd8, // mov cr3, rax
    0x48, 0x83, 0x04, 0x24, 0x02, // add qword ptr [rsp], 2
    0x48, 0xcf, // iretq
];

pub struct BareGuest {
    vcpu: VcpuFd,
    _memory: MmapMut,
}

impl BareGuest {
    pub fn new(kvm: &Kvm) -> Result<Self> {
        let mut memory = MmapMut::map_anon(LARGE_PAGE as usize)?;
        let mut put =
            |at: u64, bytes: &[u8]| memory[at as usize..][..bytes.len()].copy_from_slice(bytes);
        put(TASK_CODE, &IN_RING_3);
        put(HANDLER, &IN_RING_0);
        for (at, word) in [
            (ROOTS[0], PDPT | pte::TABLE),
            (ROOTS[1], PDPT | pte::TABLE),
            (PDPT, DIRECTORY | pte::TABLE),
            (DIRECTORY, pte::TABLE | pte::LARGE | pte::DIRTY),
            (GDT + u64::from(KERNEL_CODE), 0xaf_9b00_0000_ffff),
            (GDT + u64::from(USER_DATA & !3), 0xcf_f300_0000_ffff),
            (GDT + u64::from(USER_CODE & !3), 0xaf_fb00_0000_ffff),
            // An interrupt gate for #UD, and the stack for it.
            (IDT + 6 * 16, 0x8e00 << 32 | u64::from(KERNEL_CODE) << 16 | HANDLER),
            (TSS + 4, STACK),
        ] {
            put(at, &word.to_le_bytes());
        }

        let (vm, userspace_addr) = (kvm.create_vm()?, memory.as_mut_ptr() as u64);
        let slot = kvm_userspace_memory_region {
            memory_size: LARGE_PAGE,
            userspace_addr,
            ..<_>::default()
        };
        // SAFETY: The mapping outlives the vCPU, and nothing else touches it from here on.
        unsafe { vm.set_user_memory_region(slot) }?;
        let vcpu = vm.create_vcpu(0)?;
        vcpu.set_cpuid2(&kvm.get_supported_cpuid(kvm_bindings::KVM_MAX_CPUID_ENTRIES)?)?;
        let flat = kvm_segment { limit: !0, present: 1, dpl: 3, s: 1, g: 1, ..<_>::default() };
        let table = |base| kvm_dtable { base, limit: 0xff, ..<_>::default() };
        vcpu.set_sregs(&kvm_sregs {
            cs: kvm_segment { selector: USER_CODE, type_: 0xb, l: 1, ..flat },
            ss: kvm_segment { selector: USER_DATA, type_: 3, db: 1, ..flat },
            tr: kvm_segment {
                selector: TASK,
                base: TSS,
                limit: 0x67,
                type_: 0xb,
                present: 1,
                ..<_>::default()
            },
            gdt: table(GDT),
            idt: table(IDT),
            cr0: CR0,
            cr3: ROOTS[0],
            cr4: CR4_PAE,
            efer: EFER,
            ..vcpu.get_sregs()?
        })?;
        let [rax, rbx] = ROOTS;
        vcpu.set_regs(&kvm_regs { rip: TASK_CODE, rflags: RFLAGS, rax, rbx, ..<_>::default() })?;
        Ok(Self { vcpu, _memory: memory })
    }

    /// Runs it until it is in the other address space.
    pub fn enter(&mut self) -> Result<()> {
        let exit = self.vcpu.run()?;
        ensure!(matches!(exit, VcpuExit::IoOut(0x80, _)), "the peer's guest has stopped: {exit:?}");
        Ok(())
    }
}
