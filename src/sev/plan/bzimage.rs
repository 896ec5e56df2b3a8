//! A bzImage's setup header (Linux, Documentation/arch/x86/boot.rst).

use std::ops::Range;

use hushfire_protocol::layout::MONITOR_VERSION_PREFIX;
use linux_loader::loader::bootparam::{XLF_KERNEL_64, setup_header};
use vm_memory::ByteValued;

use super::PlanError;

const HEADER_OFFSET: usize = 0x1f1;
const SECTOR: usize = 512;
/// The first boot protocol with `xloadflags`.
const MIN_PROTOCOL: u16 = 0x20c;
/// The first whose header goes on to `kernel_info_offset`.
const KERNEL_INFO_PROTOCOL: u16 = 0x20f;
/// The unit of `syssize`.
const PARAGRAPH: u64 = 16;

/// What a loader needs to know of a bzImage file.
pub struct BzImage {
    /// The setup header. Fields that its protocol lacks are zero.
    pub header: setup_header,
    /// The size of the real-mode part, which precedes the protected-mode part.
    pub setup_size: u64,
    /// Where the compressed data lies within the protected-mode part.
    pub compressed: Range<u64>,
    /// Whether it is the trusted monitor.
    pub is_monitor: bool,
}

impl BzImage {
    /// How far into the protected-mode part the 64-bit entry point lies.
    pub const ENTRY_OFFSET: u64 = 0x200;

    /// Checks that `file` is a whole bzImage with a 64-bit entry point.
    pub fn parse(file: &[u8]) -> Result<Self, PlanError> {
        let refuse = |why| Err(PlanError::NotBzImage(why));
        let header = file.get(HEADER_OFFSET..HEADER_OFFSET + size_of::<setup_header>());
        let Some(mut header) = header.and_then(setup_header::from_slice).copied() else {
            return refuse("it is too short to have a setup header");
        };
        if header.boot_flag != 0xaa55 || header.header.to_le_bytes() != *b"HdrS" {
            return refuse("it has no setup header");
        }
        if header.version < MIN_PROTOCOL || header.xloadflags & XLF_KERNEL_64 == 0 {
            return refuse("it has no 64-bit entry point");
        }

        if header.version < KERNEL_INFO_PROTOCOL {
            header.kernel_info_offset = 0;
        }

        let setup_sectors = if header.setup_sects == 0 { 4 } else { header.setup_sects.into() };
        let setup_size = (1 + setup_sectors) * SECTOR;
        let compressed_start = u64::from(header.payload_offset);
        let compressed = compressed_start..compressed_start + u64::from(header.payload_length);
        let len = file.len().saturating_sub(setup_size) as u64;
        // The code that unpacks the data follows it, so only `syssize` shows that to be whole.
        if len < compressed.end.max(Self::ENTRY_OFFSET + 1)
            || len.div_ceil(PARAGRAPH) < header.syssize.into()
        {
            return refuse("it is shorter than its setup header says");
        }

        let version = file.get(SECTOR + usize::from(header.kernel_version)..);
        let is_monitor = version.is_some_and(|v| v.starts_with(MONITOR_VERSION_PREFIX.as_bytes()));
        Ok(Self { header, setup_size: setup_size as u64, compressed, is_monitor })
    }

    /// The end of the memory that it unpacks itself in, if it is loaded at `load`.
    pub fn unpacked_end(&self, load: u64) -> u64 {
        let setup_header { pref_address, kernel_alignment, init_size, .. } = self.header;
        let start = match self.header.relocatable_kernel {
            0 => Some(pref_address),
            _ => load.max(pref_address).checked_next_multiple_of(kernel_alignment.max(1).into()),
        };
        start.map_or(u64::MAX, |start| start.saturating_add(init_size.into()))
    }
}
