//! The launch plan: every page and register that a confidential VM starts with.
//!
//! The hardware launch, the simulator and the expected digest all come from this one value.

mod boot_data;
mod bzimage;
mod digest;
mod kernel;
mod payload;
mod vcpu_state;
mod vmsa;

use std::ops::Range;

use hushfire_protocol::layout::{self, GIB, HOLE, SIMULATED_C_BIT, VERIFIER_MAX_SIZE};
use hushfire_protocol::manifest::Manifest;
use hushfire_protocol::{Digest, PAGE_SIZE};
use sha2::{Digest as _, Sha256};
use zerocopy::IntoBytes;

use self::boot_data::ACPI_TABLES_MAX_SIZE;
pub use self::boot_data::{ACPI_TABLES, header_for_elf};
pub use self::bzimage::BzImage;
pub use self::digest::LaunchDigest;
use self::kernel::Format;
use self::payload::Payload;
pub use self::payload::StagedPart;
pub use self::vcpu_state::VcpuState;
pub(crate) use self::vmsa::{Vmsa, at};
use crate::{PAGE, ram_ranges};

/// Firecracker's default command line with `pci=off`, so that the host can add no device, in place
/// of `swiotlb=noforce`: under SNP, virtio needs swiotlb.
pub const DEFAULT_COMMAND_LINE: &str =
    "reboot=k panic=1 nomodule 8250.nr_uarts=0 i8042.noaux i8042.nomux i8042.dumbkbd pci=off";

const MIB: u64 = 1 << 20;
/// All RAM lies below the lowest C-bit, so that a plan suits the simulator and hardware alike.
const MAX_MEMORY_SIZE: u64 = (1 << SIMULATED_C_BIT) - (HOLE.end - HOLE.start);
/// The highest address bit of a page-table entry.
const MAX_C_BIT: u8 = 51;

/// Everything that a [`LaunchPlan`] depends on.
#[derive(Clone, Copy)]
pub struct LaunchSpec<'a> {
    /// The boot verifier's image.
    pub verifier: &'a [u8],
    /// A bzImage or `vmlinux` file.
    pub kernel: &'a [u8],
    /// An initrd file.
    pub initrd: Option<&'a [u8]>,
    /// The kernel's hash, if it was made ahead of time. Only the verifier checks a bzImage's.
    pub kernel_sha256: Option<Digest>,
    /// The initrd's hash, likewise.
    pub initrd_sha256: Option<Digest>,
    /// The kernel's command line.
    pub command_line: &'a str,
    /// ACPI's tables, as they lie at [`ACPI_TABLES`] from the RSDP on. The monitor gets none.
    pub acpi_tables: Option<&'a [u8]>,
    /// The size of RAM in bytes.
    pub memory_size: u64,
    /// The number of vCPUs. The monitor gets one more, for maintenance.
    pub vcpu_count: u8,
    /// The C-bit's position; see [`c_bit`](crate::c_bit).
    pub c_bit: u8,
}

impl<'a> LaunchSpec<'a> {
    /// One vCPU, no initrd, and the default command line.
    pub fn new(verifier: &'a [u8], kernel: &'a [u8], memory_size: u64, c_bit: u8) -> Self {
        Self {
            verifier,
            kernel,
            initrd: None,
            kernel_sha256: None,
            initrd_sha256: None,
            command_line: DEFAULT_COMMAND_LINE,
            acpi_tables: None,
            memory_size,
            vcpu_count: 1,
            c_bit,
        }
    }

    fn check(&self) -> Result<(), PlanError> {
        if !(1..=VERIFIER_MAX_SIZE).contains(&(self.verifier.len() as u64)) {
            Err(PlanError::VerifierSize(self.verifier.len()))
        } else if self.memory_size > MAX_MEMORY_SIZE || !self.memory_size.is_multiple_of(PAGE) {
            Err(PlanError::MemorySize(self.memory_size))
        } else if self.vcpu_count == 0 {
            Err(PlanError::NoVcpu)
        } else if !(SIMULATED_C_BIT..=MAX_C_BIT).contains(&self.c_bit) {
            Err(PlanError::CBit(self.c_bit))
        } else if self.initrd.is_some_and(<[u8]>::is_empty) {
            Err(PlanError::EmptyInitrd)
        } else if self.initrd.is_none() && self.initrd_sha256.is_some() {
            Err(PlanError::HashWithoutInitrd)
        } else if self
            .acpi_tables
            .is_some_and(|tables| !(1..=ACPI_TABLES_MAX_SIZE).contains(&(tables.len() as u64)))
        {
            Err(PlanError::AcpiSize)
        } else {
            Ok(())
        }
    }
}

/// Why a [`LaunchSpec`] cannot be launched.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum PlanError {
    #[error("the boot verifier has {0} bytes, but must have 1 to {VERIFIER_MAX_SIZE}")]
    VerifierSize(usize),
    #[error("the kernel is not a 64-bit bzImage: {0}")]
    NotBzImage(&'static str),
    #[error("the kernel is an ELF file that cannot be loaded: {0}")]
    BadElf(String),
    #[error(
        "the kernel has no SEV-SNP support: it takes Linux built with CONFIG_AMD_MEM_ENCRYPT, and \
         this one's code has no PVALIDATE instruction"
    )]
    NoSnpSupport,
    #[error("the kernel does not match its hash; is the file at `kernel_hash_path` stale?")]
    StaleElfHash,
    #[error("the ACPI tables must have 1 to {ACPI_TABLES_MAX_SIZE} bytes")]
    AcpiSize,
    #[error("the kernel asks to be loaded at {0:#x}, where it does not fit the memory map")]
    LoadAddress(u64),
    #[error("the initrd does not fit between the kernel and {0:#x}, the limit in its header")]
    InitrdTooHigh(u64),
    #[error("the initrd is empty")]
    EmptyInitrd,
    #[error("an initrd's hash is given, but no initrd")]
    HashWithoutInitrd,
    #[error("the command line has {len} bytes, but this kernel takes at most {limit}")]
    CommandLineTooLong { len: usize, limit: usize },
    #[error("the command line holds a NUL byte")]
    NulInCommandLine,
    #[error("too little memory: the kernel and initrd need {} MiB", .0.div_ceil(MIB))]
    TooLittleMemory(u64),
    #[error("memory must be whole pages, at most {} GiB, not {} bytes", MAX_MEMORY_SIZE / GIB, .0)]
    MemorySize(u64),
    #[error(
        "too much to stage: the kernel and initrd take {} MiB, and the shared window holds {}",
        .0.div_ceil(MIB),
        payload::STAGING_SIZE / MIB
    )]
    TooMuchToStage(u64),
    #[error("a VM needs at least one vCPU")]
    NoVcpu,
    #[error("the C-bit cannot be at position {0}, only at {SIMULATED_C_BIT} to {MAX_C_BIT}")]
    CBit(u8),
}

/// How the AMD-SP treats a launch page, numbered as in the firmware ABI and in KVM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageKind {
    /// It measures the contents.
    Normal = 1,
    /// It fills the page with keys.
    Secrets = 5,
    /// It checks the leaves that the host supplies at launch.
    Cpuid = 6,
}

/// A page that the AMD-SP encrypts and validates.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LaunchPage {
    /// Its guest-physical address.
    pub address: u64,
    /// What the AMD-SP does with it.
    pub kind: PageKind,
    /// Zero unless the page is [`PageKind::Normal`].
    pub contents: Box<[u8; PAGE_SIZE]>,
}

impl LaunchPage {
    fn new(address: u64, kind: PageKind, start: &[u8]) -> Self {
        let mut contents = Box::new([0; PAGE_SIZE]);
        contents[..start.len()].copy_from_slice(start);
        Self { address, kind, contents }
    }
}

/// What to launch.
pub struct LaunchPlan<'a> {
    c_bit: u8,
    ram: Vec<Range<u64>>,
    pages: Vec<LaunchPage>,
    vcpus: Vec<VcpuState>,
    payload: Payload<'a>,
}

impl<'a> LaunchPlan<'a> {
    /// Makes the plan, which depends on nothing but `spec`.
    pub fn new(spec: &LaunchSpec<'a>) -> Result<Self, PlanError> {
        spec.check()?;
        let ram = ram_ranges(spec.memory_size);
        let payload = Payload::place(spec, &ram)?;

        let boot_table = layout::boot_table_entries(spec.c_bit);
        let mut pages = vec![
            LaunchPage::new(layout::BOOT_TABLE, PageKind::Normal, boot_table.as_bytes()),
            LaunchPage::new(layout::SECRETS, PageKind::Secrets, &[]),
            LaunchPage::new(layout::CPUID, PageKind::Cpuid, &[]),
        ];
        let code = (layout::VERIFIER..).step_by(PAGE_SIZE).zip(spec.verifier.chunks(PAGE_SIZE));
        pages.extend(code.map(|(address, code)| LaunchPage::new(address, PageKind::Normal, code)));

        let manifest_hash = Sha256::digest(payload.manifest.as_bytes()).into();
        let for_maintenance = u8::from(payload.kernel.format == Format::Monitor);
        let vcpus = (0..spec.vcpu_count.saturating_add(for_maintenance))
            .map(|index| VcpuState::new(index, spec.c_bit, payload.scratch_end, &manifest_hash))
            .collect();
        Ok(Self { c_bit: spec.c_bit, ram, pages, vcpus, payload })
    }

    /// The launch digest that the AMD-SP arrives at, and states in every report.
    pub fn digest(&self) -> LaunchDigest {
        digest::of(&self.pages, &self.vcpus)
    }

    /// The launch pages, in the order in which they are measured.
    pub fn pages(&self) -> &[LaunchPage] {
        &self.pages
    }

    /// The state of each vCPU.
    pub fn vcpus(&self) -> &[VcpuState] {
        &self.vcpus
    }

    /// The manifest, whose hash is in each vCPU's registers.
    pub fn manifest(&self) -> &Manifest {
        &self.payload.manifest
    }

    /// The bytes to stage, in the order of the manifest's parts.
    pub fn parts(&self) -> &[StagedPart<'a>] {
        &self.payload.parts
    }

    /// Whether the kernel is the trusted monitor.
    pub fn is_monitor(&self) -> bool {
        self.payload.kernel.format == Format::Monitor
    }

    pub(crate) fn c_bit(&self) -> u8 {
        self.c_bit
    }

    pub(crate) fn ram(&self) -> &[Range<u64>] {
        &self.ram
    }

    /// Where the verifier puts the kernel's uncompressed code.
    pub(crate) fn kernel_code(&self) -> &[Range<u64>] {
        &self.payload.kernel.code
    }

    /// The most that a compressed Linux takes once it has unpacked itself.
    pub(crate) fn unpacked_size(&self) -> Option<u64> {
        let kernel = &self.payload.kernel;
        (kernel.format == Format::BzImage).then_some(kernel.header.init_size.into())
    }

    /// Where the initrd goes, which is nowhere if there is none.
    pub(crate) fn initrd(&self) -> Range<u64> {
        self.payload.initrd.clone()
    }
}
