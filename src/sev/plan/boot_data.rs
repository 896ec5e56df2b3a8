//! The three small parts that the Linux boot protocol hands to a kernel.

use std::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{BOOT_DATA, CPUID, SECRETS};
use linux_loader::loader::bootparam::{boot_e820_entry, boot_params, setup_header};
use vm_memory::ByteValued;
use zerocopy::{FromZeros, Immutable, IntoBytes};

use super::PlanError;
use crate::PAGE;

pub const ZERO_PAGE: u64 = BOOT_DATA;
pub const COMMAND_LINE: u64 = ZERO_PAGE + PAGE;
pub const CC_BLOB: u64 = COMMAND_LINE + PAGE;
pub const END: u64 = CC_BLOB + PAGE;

const E820_RAM: u32 = 1;
const SETUP_CC_BLOB: u32 = 7;
const UNREGISTERED_LOADER: u8 = 0xff;

/// The command line with its terminator.
pub fn command_line(text: &str, header: &setup_header) -> Result<Vec<u8>, PlanError> {
    let limit = (header.cmdline_size as usize).min(PAGE_SIZE - 1);
    if text.len() > limit {
        return Err(PlanError::CommandLineTooLong { len: text.len(), limit });
    }
    let text = std::ffi::CString::new(text).map_err(|_| PlanError::NulInCommandLine)?;
    Ok(text.into_bytes_with_nul())
}

/// The zero page. `initrd` lies below 4 GiB, and is `0..0` if there is none.
pub fn zero_page(header: setup_header, ram: &[Range<u64>], initrd: &Range<u64>) -> Vec<u8> {
    let hdr = setup_header {
        type_of_loader: UNREGISTERED_LOADER,
        cmd_line_ptr: COMMAND_LINE as u32,
        ramdisk_image: initrd.start as u32,
        ramdisk_size: (initrd.end - initrd.start) as u32,
        setup_data: CC_BLOB,
        ..header
    };
    let mut params = boot_params { hdr, e820_entries: ram.len() as u8, ..Default::default() };
    for (index, range) in ram.iter().enumerate() {
        params.e820_table[index] =
            boot_e820_entry { addr: range.start, size: range.end - range.start, r#type: E820_RAM };
    }
    params.as_slice().to_vec()
}

/// Linux's `cc_setup_data`, followed by the `cc_blob_sev_info` that it points to.
#[derive(FromZeros, IntoBytes, Immutable)]
#[repr(C)]
struct CcBlob {
    next: u64,
    kind: u32,
    len: u32,
    info_address: u32,
    padding: u32,

    magic: [u8; 4],
    version: u16,
    reserved: u16,
    secrets: [u64; 2],
    cpuid: [u64; 2],
}

/// Tells a kernel where the secrets page and the CPUID page are.
pub fn cc_blob() -> Vec<u8> {
    let blob = CcBlob {
        kind: SETUP_CC_BLOB,
        len: size_of::<u32>() as u32,
        info_address: CC_BLOB as u32 + std::mem::offset_of!(CcBlob, magic) as u32,
        magic: *b"AMDE",
        version: 1,
        secrets: [SECRETS, PAGE],
        cpuid: [CPUID, PAGE],
        ..CcBlob::new_zeroed()
    };
    blob.as_bytes().to_vec()
}
