//! Answers a trustlet's CPUID, which under SEV-SNP traps.
//!
//! The answers are constants: the oldest processor with SEV-SNP, less what XCR0 leaves off. They do
//! not come from the CPUID page, where the host may clear any bit. It could then steer a function to
//! table-based AES, to other floating-point results, or to XSAVE buffers that are too small.

use hushfire_protocol::cpuid::bits;
use hushfire_protocol::layout::XCR0;

use super::registers::XSAVE_SIZE;

/// "AuthenticAMD", in the order EBX, ECX, EDX.
const VENDOR: [u32; 3] =
    [u32::from_le_bytes(*b"Auth"), u32::from_le_bytes(*b"cAMD"), u32::from_le_bytes(*b"enti")];
/// Family 19h, model 1, stepping 1.
const MILAN: u32 = 0x00a0_0f11;
const XSAVE: u32 = 0xd;
const CACHES: u32 = 0x8000_001d;

/// EAX, EBX, ECX and EDX (AMD APM volume 3, appendix E).
pub fn answer(leaf: u32, subleaf: u32, has_sha: bool) -> [u32; 4] {
    let [ebx, ecx, edx] = VENDOR;
    let size = XSAVE_SIZE as u32;
    match (leaf, subleaf) {
        (0, _) => [XSAVE, ebx, ecx, edx],
        (1, _) => [
            MILAN,
            // Cache lines are 8 words long.
            8 << 8,
            // SSE3, PCLMULQDQ, SSSE3, FMA, CMPXCHG16B, SSE4.1, SSE4.2, MOVBE, POPCNT, AES, XSAVE,
            // OSXSAVE, AVX, F16C, RDRAND
            bits(&[0, 1, 9, 12, 13, 19, 20, 22, 23, 25, 26, 27, 28, 29, 30]),
            // FPU, TSC, CMPXCHG8B, CMOV, CLFLUSH, MMX, FXSR, SSE, SSE2
            bits(&[0, 4, 8, 15, 19, 23, 24, 25, 26]),
        ],
        // FSGSBASE, BMI1, AVX2, BMI2, ERMS, ADX; and SHA, which changes nothing but speed.
        (7, 0) => [0, bits(&[0, 3, 5, 8, 9, 19]) | u32::from(has_sha) << 29, 0, 0],
        (XSAVE, 0) => [XCR0 as u32, size, size, 0],
        (XSAVE, 1) => [0, size, 0, 0],
        // The size and offset of the AVX state.
        (XSAVE, 2) => [256, size - 256, 0, 0],
        (0x8000_0000, _) => [CACHES, ebx, ecx, edx],
        // LAHF, LZCNT, PREFETCHW; SYSCALL, NX, long mode
        (0x8000_0001, _) => [MILAN, 0, bits(&[0, 5, 8]), bits(&[11, 20, 29])],
        // Caches of 32 KiB, 32 KiB, 512 KiB and 32 MiB, in both of the forms that libraries read.
        (0x8000_0005, _) => [0, 0, 0x2008_0140, 0x2008_0140],
        (0x8000_0006, _) => [0, 0, 0x0200_6140, 0x0100_8140],
        (CACHES, 0) => [0x121, 0x01c0_003f, 63, 0],
        (CACHES, 1) => [0x122, 0x01c0_003f, 63, 0],
        (CACHES, 2) => [0x143, 0x01c0_003f, 1023, 0],
        (CACHES, 3) => [0x163, 0x03c0_003f, 32_767, 0],
        _ => [0; 4],
    }
}

#[cfg(test)]
mod tests {
    use core::arch::x86_64::__cpuid_count;

    use super::*;

    #[test]
    fn the_avx_state_lies_where_this_processor_puts_it() {
        let real = __cpuid_count(XSAVE, 2);
        assert_eq!(answer(XSAVE, 2, false)[..2], [real.eax, real.ebx]);
    }

    #[test]
    fn both_descriptions_of_the_caches_agree() {
        let kibibytes = |subleaf| {
            let [_, geometry, sets, _] = answer(CACHES, subleaf, false);
            ((geometry >> 22) + 1) * ((geometry & 0xfff) + 1) * (sets + 1) / 1024
        };
        let ([.., data, code], [.., second, third]) =
            (answer(0x8000_0005, 9, false), answer(0x8000_0006, 9, false));
        let legacy = [data >> 24, code >> 24, second >> 16, (third >> 18) * 512];
        assert_eq!([0, 1, 2, 3].map(kibibytes), legacy);
    }
}
