//! Makes small bzImage files.

use hushfire_protocol::layout::{MONITOR_LOAD_ADDRESS, MONITOR_VERSION_PREFIX};
use linux_loader::loader::bootparam::setup_header;
use vm_memory::ByteValued;

pub const MIB: u64 = 1 << 20;
pub const SETUP_SIZE: usize = 0x400;
/// Where the "compressed" bytes lie in the protected-mode part.
pub const COMPRESSED: std::ops::Range<usize> = 0x800..0x900;

pub const PVALIDATE: [u8; 4] = [0xf2, 0x0f, 0x01, 0xff];

pub fn header() -> setup_header {
    setup_header {
        setup_sects: 1,
        boot_flag: 0xaa55,
        header: u32::from_le_bytes(*b"HdrS"),
        version: 0x20f,
        kernel_version: 0x100,
        xloadflags: 1,
        cmdline_size: 2047,
        initrd_addr_max: u32::MAX,
        payload_offset: COMPRESSED.start as u32,
        payload_length: COMPRESSED.len() as u32,
        pref_address: MONITOR_LOAD_ADDRESS,
        init_size: MIB as u32,
        ..Default::default()
    }
}

/// A file with one page of protected-mode part, all zero.
pub fn bzimage(header: setup_header, version: &str) -> Vec<u8> {
    let mut file = vec![0; SETUP_SIZE + 4096];
    file[0x1f1..][..size_of_val(&header)].copy_from_slice(header.as_slice());
    file[0x300..][..version.len()].copy_from_slice(version.as_bytes());
    file
}

pub fn monitor() -> Vec<u8> {
    bzimage(header(), MONITOR_VERSION_PREFIX)
}

/// It has a PVALIDATE, and so passes for a Linux with SEV-SNP support.
pub fn linux() -> Vec<u8> {
    let mut file = bzimage(header(), "6.12.0");
    file[SETUP_SIZE..][..PVALIDATE.len()].copy_from_slice(&PVALIDATE);
    file
}
