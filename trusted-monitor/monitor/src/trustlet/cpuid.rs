//! Answers a trustlet's CPUID, which under SEV-SNP traps.

use hushfire_protocol::cpuid::CpuidPage;
use hushfire_protocol::layout::XCR0;

use super::registers::XSAVE_SIZE;

const XSAVE_LEAF: u32 = 0xd;
/// The leaves that have subleaves. The others ignore ECX.
const INDEXED: [u32; 6] = [4, 7, 0xb, XSAVE_LEAF, 0x1f, 0x8000_001d];
const OSXSAVE: u32 = 1 << 27;
const AVX_STATE: (u32, u32) = (256, 576);

/// EAX, EBX, ECX and EDX.
///
/// The layout of an XSAVE area never comes from the page: a C library sizes its buffers by it, so a
/// host that shrank it would corrupt the function's stack.
pub fn answer(page: &CpuidPage, leaf: u32, subleaf: u32) -> [u32; 4] {
    let subleaf = if INDEXED.contains(&leaf) { subleaf } else { 0 };
    let [eax, ebx, ecx, edx] = page.get(leaf, subleaf);
    let size = XSAVE_SIZE as u32;
    match (leaf, subleaf) {
        (0, _) => [eax.max(XSAVE_LEAF), ebx, ecx, edx],
        (1, _) => [eax, ebx, ecx | OSXSAVE, edx],
        (XSAVE_LEAF, 0) => [XCR0 as u32, size, size, 0],
        (XSAVE_LEAF, 1) => [eax, size, 0, 0],
        (XSAVE_LEAF, 2) => [AVX_STATE.0, AVX_STATE.1, 0, 0],
        (XSAVE_LEAF, _) => [0; 4],
        _ => [eax, ebx, ecx, edx],
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    #[test]
    fn the_host_cannot_shrink_the_xsave_area() {
        let mut page = CpuidPage::new_zeroed();
        assert_eq!(answer(&page, XSAVE_LEAF, 0), [7, 832, 832, 0]);
        page.count = u32::MAX;
        page.leaves[0].leaf = XSAVE_LEAF;
        page.leaves[0].output = [3, 576, 576, 0];
        assert_eq!(answer(&page, XSAVE_LEAF, 0), [7, 832, 832, 0]);
        assert_eq!(answer(&page, XSAVE_LEAF, 2), [256, 576, 0, 0]);
    }

    #[test]
    fn only_some_leaves_look_at_ecx() {
        let mut page = CpuidPage::new_zeroed();
        page.count = 2;
        (page.leaves[0].leaf, page.leaves[0].output) = (7, [1, 2, 3, 4]);
        (page.leaves[1].leaf, page.leaves[1].output) = (0x8000_0001, [5, 6, 7, 8]);
        assert_eq!(answer(&page, 7, 0), [1, 2, 3, 4]);
        assert_eq!(answer(&page, 7, 1), [0; 4]);
        assert_eq!(answer(&page, 0x8000_0001, 99), [5, 6, 7, 8]);
    }
}
