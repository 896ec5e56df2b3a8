//! Places the kernel and all that it is handed, and lists them in the manifest.

use std::borrow::Cow;
use std::ops::Range;

use hushfire_protocol::Digest;
use hushfire_protocol::layout::{self, BOOT_DATA, BOOT_TABLE, HOLE, STAGING, WINDOW};
use hushfire_protocol::manifest::{Manifest, Part, Span};
use sha2::{Digest as _, Sha256};
use zerocopy::FromZeros;

use super::bzimage::BzImage;
use super::{LaunchSpec, PlanError, boot_data};
use crate::PAGE;

/// How many bytes the kernel and initrd may take in the shared window, beside the boot data.
pub const STAGING_SIZE: u64 = WINDOW.end - STAGING - (boot_data::END - BOOT_DATA);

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
    pub is_monitor: bool,
    /// The protected-mode part, before and after its compressed data.
    pub code: [Range<u64>; 2],
}

impl<'a> Payload<'a> {
    pub fn place(spec: &LaunchSpec<'a>, ram: &[Range<u64>]) -> Result<Self, PlanError> {
        let BzImage { header, setup_size, compressed, is_monitor } = BzImage::parse(spec.kernel)?;
        let kernel_len = spec.kernel.len() as u64;
        let initrd_len = spec.initrd.map_or(0, <[u8]>::len) as u64;
        let staged = kernel_len.next_multiple_of(PAGE) + initrd_len.next_multiple_of(PAGE);
        if staged > STAGING_SIZE {
            return Err(PlanError::TooMuchToStage(staged));
        }

        // The whole file is one part, so that its hash is the one that `sha256sum` prints.
        let load = header.pref_address;
        if !(boot_data::END + setup_size..HOLE.start).contains(&load) {
            return Err(PlanError::LoadAddress(load));
        }
        let kernel = load - setup_size..load - setup_size + kernel_len;
        let initrd_start =
            kernel.end.max(load + u64::from(header.init_size)).next_multiple_of(PAGE);
        let end = (initrd_start + initrd_len).next_multiple_of(PAGE);
        if end > HOLE.start {
            return Err(PlanError::LoadAddress(load));
        }
        let [low_ram, high_ram @ ..] = ram else { return Err(PlanError::TooLittleMemory(end)) };
        if end > low_ram.end {
            return Err(PlanError::TooLittleMemory(end));
        }

        let top = if is_monitor { end } else { high_ram.last().unwrap_or(low_ram).end };
        let scratch_end = layout::scratch_end(top);
        let spans = if is_monitor {
            vec![BOOT_DATA..boot_data::END, kernel.start / PAGE * PAGE..end]
        } else {
            [&[0..BOOT_TABLE, scratch_end..low_ram.end], high_ram].concat()
        };

        let mut manifest = Manifest::new_zeroed();
        manifest.entry = load + BzImage::ENTRY_OFFSET;
        manifest.zero_page = boot_data::ZERO_PAGE;
        for (span, Range { start, end }) in manifest.spans.iter_mut().zip(spans) {
            *span = Span { start, end };
        }
        let code = [load..load + compressed.start, load + compressed.end..kernel.end];
        let mut payload = Self { manifest, parts: Vec::new(), scratch_end, is_monitor, code };

        let command_line = boot_data::command_line(spec.command_line, &header)?;
        let initrd = spec.initrd.map_or(0..0, |_| initrd_start..initrd_start + initrd_len);
        let zero_page = boot_data::zero_page(header, ram, &initrd);
        payload.add("kernel", kernel.start, spec.kernel.into(), spec.kernel_sha256);
        if let Some(bytes) = spec.initrd {
            payload.add("initrd", initrd.start, bytes.into(), spec.initrd_sha256);
        }
        payload.add("command line", boot_data::COMMAND_LINE, command_line.into(), None);
        payload.add("zero page", boot_data::ZERO_PAGE, zero_page.into(), None);
        payload.add("CC blob", boot_data::CC_BLOB, boot_data::cc_blob().into(), None);
        Ok(payload)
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
