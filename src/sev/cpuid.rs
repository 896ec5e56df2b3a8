//! What the guest is told about the processor.
//!
//! The leaves come from the processor itself, since software KVM lists fewer features than work.
//! Only features that need no state beyond [`XCR0`] are passed on.

use std::arch::x86_64::__cpuid_count;

use hushfire_protocol::cpuid::{CpuidPage, ENCRYPTION, EXTENDED, Leaf, bits};
use hushfire_protocol::layout::XCR0;
use kvm_bindings::{
    CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2,
};
use kvm_ioctls::Kvm;
use zerocopy::FromZeros;

use crate::error::{KvmError, failed};

const FEATURES: u32 = 1;
const INTEL_CACHES: u32 = 4;
const MORE_FEATURES: u32 = 7;
const XSAVE: u32 = 0xd;
const KVM_SIGNATURE: u32 = 0x4000_0000;
const KVM_FEATURES: u32 = 0x4000_0001;
const ADDRESS_SIZES: u32 = 0x8000_0008;
const AMD_CACHES: u32 = 0x8000_001d;
const AMD_APIC_ID: u32 = 0x8000_001e;

const ALL: u32 = u32::MAX;
/// The legacy area, the XSAVE header and the upper halves of the AVX registers.
const XSAVE_SIZE: u32 = X87_SIZE + 256;
/// The legacy area and the header.
const X87_SIZE: u32 = 512 + 64;
const AVX512_STATES: [u32; 3] = [5, 6, 7];
const HYPERVISOR: u32 = 1 << 31;
/// SEV, SEV-ES and SEV-SNP.
const SNP: u32 = bits(&[1, 3, 4]);

/// What Linux gets as well, as far as KVM supports it: each leaf, and bits of EAX to EDX.
const FOR_LINUX: [(u32, [u32; 4]); 5] = [
    // The x2APIC.
    (FEATURES, [0, 0, 1 << 21, 0]),
    (KVM_SIGNATURE, [ALL; 4]),
    // No delays through port 0x80, and kvmclock. The others would give the host more to steer.
    (KVM_FEATURES, [bits(&[1, 3, 24]), 0, 0, 0]),
    // The controls against speculation: IBPB, IBRS, STIBP and SSBD.
    (ADDRESS_SIZES, [0, bits(&[12, 14, 15, 17, 24]), 0, 0]),
    (AMD_APIC_ID, [0; 4]),
];

/// Each leaf that is passed on, how many subleaves it has, and which bits of EAX to EDX are kept.
const PASSED_ON: [(u32, u32, [u32; 4]); 12] = [
    (0, 1, [0, ALL, ALL, ALL]),
    // EBX: the cache line's size, without the APIC ID of the core that we happen to run on.
    // ECX: SSE3 to SSE4.2, PCLMULQDQ, FMA, CX16, MOVBE, POPCNT, AES, XSAVE, AVX, F16C, RDRAND.
    // EDX: the features that every x86-64 processor has.
    (
        FEATURES,
        1,
        [ALL, 0xff00, bits(&[0, 1, 9, 12, 13, 19, 20, 22, 23]) | 0x3f << 25, 0x078b_fbff],
    ),
    (2, 1, [ALL; 4]),
    (INTEL_CACHES, 4, [0x3ff, ALL, ALL, ALL]),
    // EBX: FSGSBASE, BMI1, AVX2, SMEP, BMI2, ERMS, RDSEED, ADX, SMAP, CLFLUSHOPT, CLWB, SHA.
    // ECX: GFNI, VAES, VPCLMULQDQ. EDX: FSRM.
    (MORE_FEATURES, 1, [0, bits(&[0, 3, 5, 7, 8, 9, 18, 19, 20, 23, 24, 29]), 7 << 8, 1 << 4]),
    // ECX: LAHF, LZCNT, SSE4A, PREFETCHW, and that `AMD_CACHES` exists. EDX: SYSCALL, NX, LM.
    (EXTENDED + 1, 1, [ALL, 0, bits(&[0, 5, 6, 8, 22]), bits(&[11, 20, 29])]),
    // The brand string, then the sizes of the caches.
    (EXTENDED + 2, 1, [ALL; 4]),
    (EXTENDED + 3, 1, [ALL; 4]),
    (EXTENDED + 4, 1, [ALL; 4]),
    (EXTENDED + 5, 1, [ALL; 4]),
    (EXTENDED + 6, 1, [ALL; 4]),
    (AMD_CACHES, 4, [0x3ff, ALL, ALL, ALL]),
];

/// The CPUID page for a guest on this processor, whose C-bit is at `c_bit`.
pub fn page(c_bit: u8) -> CpuidPage {
    let mut page = CpuidPage::new_zeroed();
    let mut add = |leaf, subleaf, output| add(&mut page, leaf, subleaf, output);
    // The verifier demands these two first.
    add(EXTENDED, 0, [ENCRYPTION, 0, 0, 0]);
    add(ENCRYPTION, 0, [SNP, c_bit.into(), 0, 0]);

    let last = [host(0, 0)[0], host(EXTENDED, 0)[0]];
    let exists = |leaf: u32| leaf <= last[usize::from(leaf >= EXTENDED)];
    for (leaf, subleaves, kept) in PASSED_ON.into_iter().filter(|(leaf, ..)| exists(*leaf)) {
        for subleaf in 0..subleaves {
            let offered = host(leaf, subleaf);
            let mut output = std::array::from_fn(|register| offered[register] & kept[register]);
            match leaf {
                0 => output[0] = XSAVE,
                FEATURES => output[2] |= HYPERVISOR,
                _ if output == [0; 4] => break,
                _ => {}
            }
            add(leaf, subleaf, output);
        }
    }
    add(XSAVE, 0, [XCR0 as u32, X87_SIZE, XSAVE_SIZE, 0]);
    // XSAVEOPT and XSAVEC.
    add(XSAVE, 1, [host(XSAVE, 1)[0] & 0b11, X87_SIZE, 0, 0]);
    add(XSAVE, 2, [256, X87_SIZE, 0, 0]);
    add(ADDRESS_SIZES, 0, [host(ADDRESS_SIZES, 0)[0] & 0xffff, 0, 0, 0]);
    page
}

/// Adds what a kernel with interrupts, a clock and user processes needs.
pub fn add_for_linux(page: &mut CpuidPage, kvm: &Kvm) -> Result<(), KvmError> {
    let supported = kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES);
    let supported = supported.map_err(failed("KVM_GET_SUPPORTED_CPUID"))?;
    for (leaf, kept) in FOR_LINUX {
        let offered = supported.as_slice().iter().find(|entry| entry.function == leaf);
        let offered = offered.map_or([0; 4], |entry| [entry.eax, entry.ebx, entry.ecx, entry.edx]);
        add(page, leaf, 0, std::array::from_fn(|register| offered[register] & kept[register]));
    }
    Ok(())
}

/// Sets these bits in a leaf, which is appended if it is new.
fn add(page: &mut CpuidPage, leaf: u32, subleaf: u32, bits: [u32; 4]) {
    let used = &page.leaves[..page.count as usize];
    let index = used.iter().position(|entry| (entry.leaf, entry.subleaf) == (leaf, subleaf));
    let entry = &mut page.leaves[index.unwrap_or(page.count as usize)];
    page.count += u32::from(index.is_none());
    // Linux takes these two only with sizes for x87 alone, and adds the other states itself.
    let xcr0 = if leaf == XSAVE && subleaf < 2 { 1 } else { 0 };
    let output = std::array::from_fn(|register| entry.output[register] | bits[register]);
    *entry = Leaf { leaf, subleaf, xcr0, output, ..Leaf::new_zeroed() };
}

/// How many bits a guest-physical address has.
pub fn physical_address_bits(page: &CpuidPage) -> u8 {
    page.get(ADDRESS_SIZES, 0)[0] as u8
}

/// The same leaves for KVM, which checks a vCPU's control registers against them.
///
/// One page serves every vCPU, so Linux asks KVM for the APIC ID. Each vCPU is a package of its own.
pub fn for_kvm(page: &CpuidPage, apic_id: u32) -> CpuId {
    let entry = |&Leaf { leaf, subleaf, output: [mut eax, mut ebx, ecx, edx], .. }| {
        match leaf {
            FEATURES => ebx |= apic_id << 24,
            AMD_APIC_ID => eax = apic_id,
            _ => {}
        }
        let indexed = matches!(leaf, INTEL_CACHES | MORE_FEATURES | XSAVE | AMD_CACHES);
        let flags = if indexed { KVM_CPUID_FLAG_SIGNIFCANT_INDEX } else { 0 };
        kvm_cpuid_entry2 {
            function: leaf,
            index: subleaf,
            flags,
            eax,
            ebx,
            ecx,
            edx,
            padding: [0; 3],
        }
    };
    // Software KVM leaves the host's XCR0 on, so the C library's XSAVEC stores the AVX-512 state
    // too. It sizes its buffer by these subleaves, which mean nothing where XCR0 is obeyed.
    let beyond_xcr0 = AVX512_STATES.map(|subleaf| Leaf {
        leaf: XSAVE,
        subleaf,
        output: host(XSAVE, subleaf),
        ..Leaf::new_zeroed()
    });
    let leaves = page.leaves.iter().take(page.count as usize).chain(&beyond_xcr0);
    let entries: Vec<_> = leaves.map(entry).collect();
    CpuId::from_entries(&entries).expect("KVM takes more leaves than the page holds")
}

fn host(leaf: u32, subleaf: u32) -> [u32; 4] {
    let result = __cpuid_count(leaf, subleaf);
    [result.eax, result.ebx, result.ecx, result.edx]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_what_the_processor_has_within_xcr0() {
        let page = page(51);
        assert_eq!(page.has_sha(), is_x86_feature_detected!("sha"));
        assert_eq!(page.get(FEATURES, 0)[2] >> 25 & 1 == 1, is_x86_feature_detected!("aes"));
        assert_eq!(page.get(FEATURES, 0)[2] >> 28 & 1 == 1, is_x86_feature_detected!("avx"));
        let [_, ebx, ecx, edx] = page.get(MORE_FEATURES, 0);
        let (avx512, protection_keys, amx) = (ebx >> 16 & 1, ecx >> 3 & 3, edx >> 24 & 1);
        assert_eq!((avx512, protection_keys, amx), (0, 0, 0));
        assert_eq!(page.get(XSAVE, 0), [7, 0x240, 0x340, 0]);
        assert_eq!(page.get(ENCRYPTION, 0)[1], 51);
    }
}
