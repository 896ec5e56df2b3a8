//! Packs the monitor as an LZ4 bzImage (Linux's x86 boot protocol, version 2.15).

use hushfire_nucleus::MONITOR;
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{MONITOR_LOAD_ADDRESS, MONITOR_VERSION_PREFIX};

const LZ4_LEGACY_MAGIC: u32 = 0x184c_2102;
/// The boot sector and one setup sector.
const SETUP_SIZE: usize = 1024;
const VERSION_STRING: usize = 0x300;

/// A bzImage whose protected-mode part is `nucleus` followed by the compressed `payload`.
pub fn pack(nucleus: &[u8], payload: &[u8]) -> Vec<u8> {
    let word = |value: usize| u32::try_from(value).expect("the monitor is small").to_le_bytes();
    let block = lz4_flex::block::compress(payload);
    let magic = LZ4_LEGACY_MAGIC.to_le_bytes();
    let frame = [&magic[..], &word(block.len()), &block, &word(payload.len())].concat();

    let room = (MONITOR - MONITOR_LOAD_ADDRESS) as usize;
    let size = (nucleus.len() + frame.len()).next_multiple_of(16);
    assert!(size + PAGE_SIZE <= room, "the packed monitor leaves the unpacker no stack");
    let version = format!("{MONITOR_VERSION_PREFIX} {}", env!("CARGO_PKG_VERSION"));

    let fields: [(usize, &[u8]); 16] = [
        (0x1f1, &[1]),                                                      // setup_sects
        (0x1f4, &word(size / 16)),                                          // syssize
        (0x1fe, &[0x55, 0xaa]),                                             // boot_flag
        (0x200, &[0xeb, 0x6a]),   // jump, which gives the header's length
        (0x202, b"HdrS\x0f\x02"), // header, version
        (0x20e, &(VERSION_STRING as u16 - 0x200).to_le_bytes()), // kernel_version
        (0x211, &[1]),            // loadflags: LOADED_HIGH
        (0x214, &word(MONITOR_LOAD_ADDRESS as usize)), // code32_start
        (0x22c, &word(0x7fff_ffff)), // initrd_addr_max
        (0x236, &[1, 0]),         // xloadflags: XLF_KERNEL_64
        (0x238, &word(2047)),     // cmdline_size
        (0x248, &word(nucleus.len())), // payload_offset
        (0x24c, &word(frame.len())), // payload_length
        (0x258, &MONITOR_LOAD_ADDRESS.to_le_bytes()), // pref_address
        (0x260, &word((room + payload.len()).next_multiple_of(PAGE_SIZE))), // init_size
        (VERSION_STRING, version.as_bytes()),
    ];
    let mut image = [&[0; SETUP_SIZE], nucleus, &frame].concat();
    image.resize(SETUP_SIZE + size, 0);
    for (offset, bytes) in fields {
        image[offset..][..bytes.len()].copy_from_slice(bytes);
    }
    image
}
