"""A launch digest, calculated with `sev-snp-measure` and none of Hushfire's code.

That package chains the pages, lays out each VMSA, and supplies what KVM leaves in one from reset.
The rest is the entry state as `src/protocol/layout.rs` documents it.
"""

import hashlib
import struct
import sys
from pathlib import Path

from sevsnpmeasure.gctx import GCTX
from sevsnpmeasure.vmsa import VMSA, VmcbSeg

PAGE = 4096
BOOT_TABLE, SECRETS, CPUID, VERIFIER = range(0x200000, 0x204000, PAGE)
IDENTITY_TABLES = 0x208000
SNP_ACTIVE = 1


def whole_pages(data: bytes) -> bytes:
    return data + bytes(-len(data) % PAGE)


def boot_table(c_bit: int) -> bytes:
    table = BOOT_TABLE | 1 << c_bit | 0x27  # Present, writable, user, accessed.
    return whole_pages(struct.pack("<2Q", table, table | 0xC0))  # Dirty and large, too.


def save_area(index: int, c_bit: int, mapped_gib: int, manifest: bytes) -> bytes:
    area = VMSA.build_save_area(eip=0, sev_features=SNP_ACTIVE, vcpu_sig=0)
    area.cs = VmcbSeg(0x10, 0xA9B, 0xFFFFFFFF, 0)
    area.ds = area.es = area.fs = area.gs = area.ss = VmcbSeg(0x18, 0xC93, 0xFFFFFFFF, 0)
    area.gdtr.limit = area.idtr.limit = area.ldtr.limit = area.tr.limit = 0
    # These keep the package's own bits: SVME, MCE and ET.
    area.efer |= bits(8, 10, 11)  # LME, LMA, NXE
    area.cr4 |= bits(5, 9, 10, 16, 18)  # PAE, OSFXSR, OSXMMEXCPT, FSGSBASE, OSXSAVE
    area.cr0 |= bits(0, 1, 5, 16, 31)  # PE, MP, NE, WP, PG
    area.xcr0 |= bits(1, 2)  # SSE, AVX
    area.cr3 = BOOT_TABLE | 1 << c_bit
    area.rip = VERIFIER
    area.rdx = index
    area.rdi = IDENTITY_TABLES + (2 + mapped_gib) * PAGE
    area.r8, area.r9, area.r10, area.r11 = struct.unpack("<4Q", hashlib.sha256(manifest).digest())
    return bytes(area)


def bits(*positions: int) -> int:
    return sum(1 << position for position in positions)


def main() -> None:
    verifier, manifest = (Path(path).read_bytes() for path in sys.argv[1:3])
    vcpus, mapped_gib, c_bit = map(int, sys.argv[3:])
    context = GCTX()
    context.update_normal_pages(BOOT_TABLE, boot_table(c_bit))
    context.update_secrets_page(SECRETS)
    context.update_cpuid_page(CPUID)
    context.update_normal_pages(VERIFIER, whole_pages(verifier))
    for index in range(vcpus):
        context.update_vmsa_page(save_area(index, c_bit, mapped_gib, manifest))
    print(context.hex_ld())


if __name__ == "__main__":
    main()
