//! Places the kernel and all that it is handed, and lists them in the manifest.

use std::borrow::Cow;
use std::ops::Range;

use hushfire_protocol::Digest;
use hushfire_protocol::layout::{self, BOOT_DATA, BOOT_TABLE, HOLE, STAGING, WINDOW};
use hushfire_protocol::manifest::{Manifest, Part, Span};
use sha2::{Digest as _, Sha256};
use zerocopy::FromZeros;

use super::kernel::{Format, Kernel};
use super::{LaunchSpec, PlanError, boot_data};
use crate::PAGE;

/// How many bytes the kernel and initrd may take in the shared window, beside the boot data.
pub const STAGING_SIZE: u64 = WINDOW.end - STAGING - (boot_data::end(Format::Elf) - BOOT_DATA);

/// The bytes of one of the manifest's parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedPart<'a> {
    /// What to call it when it does not match its hash.
    pub name: &'static str,
    /// What the host leaves in the shared window.
    pub bytes: Cow<'a, [u8]>,
}

pub struct Payload<'a> {
    pub manifest: Manifest,
    pub parts: Vec<StagedPart<'a>>,
    pub scratch_end: u64,
    pub kernel: Kernel<'a>,
    /// Empty if there is none.
    pub initrd: Range<u64>,
}

impl<'a> Payload<'a> {
    pub fn place(spec: &LaunchSpec<'a>, ram: &[Range<u64>]) -> Result<Self, PlanError> {
        let kernel = Kernel::parse(spec.kernel)?;
        let files = kernel.pieces.iter().map(|piece| piece.1).chain(spec.initrd);
        let staged = files.map(|bytes| (bytes.len() as u64).next_multiple_of(PAGE)).sum();
        if staged > STAGING_SIZE {
            return Err(PlanError::TooMuchToStage(staged));
        }

        let initrd_start = kernel.extent.end.next_multiple_of(PAGE);
        let initrd_end = initrd_start + spec.initrd.map_or(0, <[u8]>::len) as u64;
        let end = initrd_end.next_multiple_of(PAGE);
        if end > HOLE.start {
            return Err(PlanError::LoadAddress(kernel.extent.start));
        }
        let initrd_limit = u64::from(kernel.header.initrd_addr_max) + 1;
        if spec.initrd.is_some() && kernel.format != Format::Elf && initrd_end > initrd_limit {
            return Err(PlanError::InitrdTooHigh(initrd_limit));
        }
        let [low_ram, high_ram @ ..] = ram else { return Err(PlanError::TooLittleMemory(end)) };
        if end > low_ram.end {
            return Err(PlanError::TooLittleMemory(end));
        }

        let is_monitor = kernel.format == Format::Monitor;
        let top = if is_monitor { end } else { high_ram.last().unwrap_or(low_ram).end };
        let scratch_end = layout::scratch_end(top);
        let (spans, memory_map) = if is_monitor {
            let boot_data = BOOT_DATA..boot_data::end(Format::Monitor);
            (vec![boot_data, kernel.extent.start / PAGE * PAGE..end], boot_data::all_free(ram))
        } else {
            let spans = [&[0..BOOT_TABLE, scratch_end..low_ram.end], high_ram].concat();
            (spans, boot_data::linux_memory_map(low_ram, high_ram, scratch_end))
        };

        let mut manifest = Manifest::new_zeroed();
        (manifest.entry, manifest.zero_page) = (kernel.entry, boot_data::ZERO_PAGE);
        for (span, Range { start, end }) in manifest.spans.iter_mut().zip(spans) {
            *span = Span { start, end };
        }
        let initrd = spec.initrd.map_or(0..0, |_| initrd_start..initrd_end);
        let acpi_tables = spec.acpi_tables.filter(|_| !is_monitor);
        let command_line = boot_data::command_line(spec.command_line, &kernel.header)?;
        let zero_page =
            boot_data::zero_page(kernel.header, &memory_map, &initrd, acpi_tables.is_some());

        let mut payload = Self { manifest, parts: Vec::new(), scratch_end, kernel, initrd };
        payload.add_kernel(spec)?;
        if let Some(bytes) = spec.initrd {
            payload.add("initrd", initrd_start, bytes.into(), spec.initrd_sha256);
        }
        payload.add("command line", boot_data::COMMAND_LINE, command_line.into(), None);
        payload.add("zero page", boot_data::ZERO_PAGE, zero_page.into(), None);
        payload.add("CC blob", boot_data::CC_BLOB, boot_data::cc_blob().into(), None);
        if let Some(bytes) = acpi_tables {
            payload.add("set of ACPI tables", boot_data::ACPI_TABLES, bytes.into(), None);
        }
        Ok(payload)
    }

    fn add_kernel(&mut self, spec: &LaunchSpec) -> Result<(), PlanError> {
        let mut hash = spec.kernel_sha256;
        // The verifier checks each segment, and never sees the file that this hash is of.
        if let Some(hash) = hash.take_if(|_| self.kernel.format == Format::Elf)
            && Sha256::digest(spec.kernel) != hash
        {
            return Err(PlanError::StaleElfHash);
        }
        for (address, bytes) in self.kernel.pieces.clone() {
            self.add("kernel", address, bytes.into(), hash);
        }
        Ok(())
    }

    /// Adds a part that goes to `address`, and stages it on the next free page of the window.
    fn add(
        &mut self,
        name: &'static str,
        address: u64,
        bytes: Cow<'a, [u8]>,
        hash: Option<Digest>,
    ) {
        let free = self.manifest.parts().last().map_or(STAGING, |last| last.staged_at + last.len);
        self.manifest.parts[self.parts.len()] = Part {
            staged_at: free.next_multiple_of(PAGE),
            address,
            len: bytes.len() as u64,
            sha256: hash.unwrap_or_else(|| Sha256::digest(&bytes).into()),
        };
        self.parts.push(StagedPart { name, bytes });
    }
}
