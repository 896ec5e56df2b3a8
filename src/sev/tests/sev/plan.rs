//! The launch plan, which needs no KVM.

use std::collections::HashSet;

use hushfire_protocol::layout::{self, GIB, HOLE, WINDOW};
use hushfire_protocol::manifest::Part;
use hushfire_sev::{LaunchPlan, LaunchSpec, PageKind, PlanError, ram_ranges};
use linux_loader::loader::bootparam::{boot_params, setup_header};
use sha2::{Digest, Sha256};
use vm_memory::ByteValued;

use crate::kernel::{self, MIB, SETUP_SIZE};

fn spec(kernel: &[u8]) -> LaunchSpec<'_> {
    LaunchSpec::new(b"\xf4", kernel, 64 * MIB, 51)
}

fn part<'a>(plan: &'a LaunchPlan, name: &str) -> (Part, &'a [u8]) {
    let index = plan.parts().iter().position(|part| part.name == name).unwrap();
    (plan.manifest().parts[index], &plan.parts()[index].bytes)
}

fn spans(plan: &LaunchPlan) -> Vec<(u64, u64)> {
    plan.manifest().spans().map(|span| (span.start, span.end)).collect()
}

/// The value is that of sev-snp-measure's `GCTX`, with VMSAs built in its `SevEsSaveArea`.
#[test]
fn the_digest_agrees_with_sev_snp_measure() {
    let header = setup_header { initrd_addr_max: 0, ..kernel::header() };
    let kernel = kernel::bzimage(header, hushfire_protocol::layout::MONITOR_VERSION_PREFIX);
    let command_line =
        "reboot=k panic=1 nomodule 8250.nr_uarts=0 i8042.noaux i8042.nomux i8042.dumbkbd";
    // Two vCPUs, with the one for maintenance.
    let plan = LaunchPlan::new(&LaunchSpec { command_line, ..spec(&kernel) }).unwrap();
    assert_eq!(
        hex::encode(plan.digest()),
        "aac29fd19af7a070bd72fd8e87c6a8e6b76d14703348f7a505a216bdab88126e1080c07e0b6e62a43090cceb0923a554"
    );
}

#[test]
fn simulation_changes_only_the_c_bit() {
    let kernel = kernel::monitor();
    let plan = |c_bit| LaunchPlan::new(&LaunchSpec { c_bit, vcpu_count: 2, ..spec(&kernel) });
    let real_c_bit = hushfire_sev::c_bit(false);
    let (real, simulated) = (plan(real_c_bit).unwrap(), plan(hushfire_sev::c_bit(true)).unwrap());
    assert_eq!((real.manifest(), real.parts()), (simulated.manifest(), simulated.parts()));

    let words = |plan: &LaunchPlan| {
        let mut words = Vec::new();
        words.extend(plan.pages().iter().flat_map(|page| [page.address, page.kind as u64]));
        let pages = plan.pages().iter().map(|page| *page.contents);
        for page in pages.chain(plan.vcpus().iter().map(|vcpu| vcpu.vmsa())) {
            words.extend(page.as_chunks().0.iter().copied().map(u64::from_le_bytes));
        }
        words
    };
    let (real_words, simulated_words) = (words(&real), words(&simulated));
    assert_eq!(real_words.len(), simulated_words.len());
    let changes = real_words.iter().zip(simulated_words).map(|(a, b)| a ^ b).filter(|&x| x != 0);
    // The boot table's two entries, and each vCPU's CR3.
    assert_eq!(changes.collect::<Vec<_>>(), [1 << real_c_bit | 1 << 38; 5]);
    assert_ne!(real.digest(), simulated.digest());
}

#[test]
fn the_digest_depends_on_every_input() {
    let kernel = kernel::monitor();
    let mut other_kernel = kernel.clone();
    *other_kernel.last_mut().unwrap() ^= 1;
    let base = LaunchSpec { initrd: Some(b"one"), ..spec(&kernel) };
    let specs = [
        base,
        LaunchSpec { verifier: b"\x90\xf4", ..base },
        LaunchSpec { kernel: &other_kernel, ..base },
        LaunchSpec { initrd: Some(b"two"), ..base },
        LaunchSpec { initrd: None, ..base },
        LaunchSpec { kernel_sha256: Some([1; 32]), ..base },
        LaunchSpec { initrd_sha256: Some([1; 32]), ..base },
        LaunchSpec { command_line: "", ..base },
        LaunchSpec { memory_size: 65 * MIB, ..base },
        LaunchSpec { vcpu_count: 2, ..base },
        LaunchSpec { c_bit: 47, ..base },
    ];
    let digest = |spec: &LaunchSpec| LaunchPlan::new(spec).unwrap().digest();
    assert_eq!(specs.iter().map(digest).collect::<HashSet<_>>().len(), specs.len());

    let kernel_sha256 = Some(Sha256::digest(&kernel).into());
    let initrd_sha256 = Some(Sha256::digest(b"one").into());
    assert_eq!(digest(&LaunchSpec { kernel_sha256, initrd_sha256, ..base }), digest(&base));
}

#[test]
fn the_amd_sp_gets_four_pages() {
    let kernel = kernel::monitor();
    let plan = LaunchPlan::new(&LaunchSpec { verifier: &[0x90; 4096], ..spec(&kernel) }).unwrap();
    let pages: Vec<_> = plan.pages().iter().map(|page| (page.address, page.kind)).collect();
    let expected = [
        (layout::BOOT_TABLE, PageKind::Normal),
        (layout::SECRETS, PageKind::Secrets),
        (layout::CPUID, PageKind::Cpuid),
        (layout::VERIFIER, PageKind::Normal),
    ];
    assert_eq!(pages, expected);
}

#[test]
fn only_the_monitor_validates_ram_by_itself() {
    let (monitor, linux) = (kernel::monitor(), kernel::linux());
    let large = |kernel| LaunchSpec { memory_size: 16 * GIB, initrd: Some(b"x"), ..spec(kernel) };

    let plan = LaunchPlan::new(&large(&monitor)).unwrap();
    assert!(plan.is_monitor());
    assert_eq!(spans(&plan), [(0x38_0000, 0x38_3000), (0x3f_f000, 0x50_1000)]);

    let plan = LaunchPlan::new(&large(&linux)).unwrap();
    assert!(!plan.is_monitor());
    let after_scratch = (layout::scratch_end(17 * GIB), HOLE.start);
    assert_eq!(spans(&plan), [(0, layout::BOOT_TABLE), after_scratch, (HOLE.end, 17 * GIB)]);
}

#[test]
fn the_zero_page_leads_to_every_part() {
    let kernel = kernel::monitor();
    let spec = LaunchSpec { initrd: Some(b"initrd"), command_line: "quiet", ..spec(&kernel) };
    let plan = LaunchPlan::new(&LaunchSpec { memory_size: 5 * GIB, ..spec }).unwrap();
    assert_eq!(part(&plan, "kernel").0.address + SETUP_SIZE as u64, 0x40_0000);
    assert_eq!(plan.manifest().entry, 0x40_0200);

    let (zero_page, bytes) = part(&plan, "zero page");
    assert_eq!(plan.manifest().zero_page, zero_page.address);
    let boot_params { hdr, e820_entries, e820_table, .. } =
        *boot_params::from_slice(bytes).unwrap();
    let e820 = e820_table[..e820_entries.into()].iter().map(|e| (e.addr, e.size, e.r#type));
    assert_eq!(e820.collect::<Vec<_>>(), [(0, 3 * GIB, 1), (4 * GIB, 2 * GIB, 1)]);

    let (command_line, text) = part(&plan, "command line");
    assert_eq!((hdr.cmd_line_ptr.into(), text), (command_line.address, &b"quiet\0"[..]));
    let initrd = part(&plan, "initrd").0;
    assert_eq!((hdr.ramdisk_image.into(), hdr.ramdisk_size), (initrd.address, 6));

    let (blob, bytes) = part(&plan, "CC blob");
    assert_eq!({ hdr.setup_data }, blob.address);
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    let setup_data = [0, 4 << 32 | 7, blob.address + 24];
    let info = [1 << 32 | 0x4544_4d41, layout::SECRETS, 4096, layout::CPUID, 4096];
    assert_eq!(words, [&setup_data[..], &info].concat());
}

#[test]
fn linux_is_kept_off_the_launch_pages_and_gets_verified_acpi_tables() {
    let kernel = kernel::linux();
    let spec = LaunchSpec { acpi_tables: Some(b"RSD PTR "), ..spec(&kernel) };
    let plan = LaunchPlan::new(&LaunchSpec { memory_size: 5 * GIB, ..spec }).unwrap();
    let boot_params { acpi_rsdp_addr, e820_entries, e820_table, .. } =
        *boot_params::from_slice(part(&plan, "zero page").1).unwrap();
    let e820 =
        e820_table[..e820_entries.into()].iter().map(|e| (e.addr, e.addr + e.size, e.r#type));
    let expected = [
        (0, 0x20_0000, 1),
        (0x20_0000, 0x21_0000, 2),
        (0x21_0000, 0x38_0000, 1),
        (0x38_0000, 0x38_7000, 3),
        (0x38_7000, 3 * GIB, 1),
        (4 * GIB, 6 * GIB, 1),
    ];
    assert_eq!(e820.collect::<Vec<_>>(), expected);
    assert_eq!(part(&plan, "set of ACPI tables").0.address, acpi_rsdp_addr);

    let other = LaunchSpec { acpi_tables: Some(b"RSD PTR!"), ..spec };
    assert_ne!(LaunchPlan::new(&spec).unwrap().digest(), LaunchPlan::new(&other).unwrap().digest());
}

/// An ELF file with a segment of code for each address and size in memory.
fn vmlinux(entry: u64, segments: &[(u64, u64)]) -> Vec<u8> {
    let (count, code) = (segments.len() as u64, 64 + 56 * segments.len() as u64);
    let header = [0x01_0102_464c_457f, 0, 0x1_003e_0002, entry, 64, 0, 0x38_0040 << 32, count];
    let segments = segments.iter().flat_map(|&(at, size)| [5 << 32 | 1, code, 0, at, 4, size, 1]);
    header.into_iter().chain(segments).flat_map(u64::to_le_bytes).chain(kernel::PVALIDATE).collect()
}

#[test]
fn each_segment_of_a_vmlinux_is_a_part_and_its_hash_is_the_file_s() {
    let kernel = vmlinux(16 * MIB + 1, &[(16 * MIB, 4), (18 * MIB, MIB)]);
    let base = LaunchSpec { initrd: Some(b"initrd"), ..spec(&kernel) };
    let plan = LaunchPlan::new(&base).unwrap();
    let places: Vec<_> = plan.manifest().parts().map(|part| (part.address, part.len)).collect();
    assert_eq!(places[..3], [(16 * MIB, 4), (18 * MIB, 4), (19 * MIB, 6)]);
    assert_eq!(plan.manifest().entry, 16 * MIB + 1);

    let with = |hash| LaunchPlan::new(&LaunchSpec { kernel_sha256: Some(hash), ..base });
    assert_eq!(with(Sha256::digest(&kernel).into()).unwrap().digest(), plan.digest());
    assert_eq!(with([0; 32]).err(), Some(PlanError::StaleElfHash));
}

#[test]
fn any_segments_give_a_sound_manifest_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..2000 {
        let mut any = |bits| random.u64(..) >> (64 - random.u32(1..=bits));
        let mut address = [0x37_0000 + any(26), any(64)][any(1) as usize];
        let mut segments = Vec::new();
        for _ in 0..=any(4) {
            segments.push((address, [any(12), any(12), any(12), any(64)][any(2) as usize]));
            address = address.wrapping_add(1 << (24 - any(4)));
        }
        let kernel = vmlinux(segments[0].0, &segments);
        let spec =
            LaunchSpec { initrd: Some(b"x"), acpi_tables: Some(&[1; 16384]), ..spec(&kernel) };
        if let Ok(plan) = LaunchPlan::new(&spec) {
            assert_sound(&plan, spec.memory_size);
            accepted += 1;
        }
    }
    assert!(accepted > 200, "{accepted}");
}

#[test]
fn a_bad_spec_is_refused_with_its_cause() {
    let kernel = kernel::monitor();
    let base = spec(&kernel);
    let with = |header| kernel::bzimage(header, "6.12.0");
    let old = with(setup_header { version: 0x20b, ..kernel::header() });
    let low = with(setup_header { pref_address: MIB, ..kernel::header() });
    let without_unpacker = with(setup_header { syssize: 4096 / 16 + 1, ..kernel::header() });
    let without_snp = with(kernel::header());
    let (huge, long) = (vec![0; 800 << 20], "x".repeat(2048));
    for (spec, cause) in [
        (LaunchSpec { verifier: b"", ..base }, "the boot verifier has 0 bytes"),
        (LaunchSpec { verifier: &[0; 8193], ..base }, "8193 bytes, but must have 1 to 8192"),
        (spec(b""), "not a 64-bit bzImage: it is too short"),
        (spec(b"\x7fELF"), "an ELF file that cannot be loaded"),
        (spec(&without_snp), "the kernel has no SEV-SNP support"),
        (LaunchSpec { acpi_tables: Some(&[0; 16385]), ..base }, "must have 1 to 16384 bytes"),
        (spec(&[0; 9000]), "not a 64-bit bzImage: it has no setup header"),
        (spec(&old), "not a 64-bit bzImage: it has no 64-bit entry point"),
        (spec(&kernel[..3000]), "not a 64-bit bzImage: it is shorter than its setup header says"),
        (spec(&without_unpacker), "it is shorter than its setup header says"),
        (spec(&low), "asks to be loaded at 0x100000"),
        (LaunchSpec { initrd: Some(b""), ..base }, "the initrd is empty"),
        (LaunchSpec { initrd_sha256: Some([0; 32]), ..base }, "but no initrd"),
        (LaunchSpec { initrd: Some(&huge), ..base }, "too much to stage"),
        (
            LaunchSpec { command_line: &long, ..base },
            "2048 bytes, but this kernel takes at most 2047",
        ),
        (LaunchSpec { command_line: "a\0b", ..base }, "NUL byte"),
        (LaunchSpec { memory_size: 0, ..base }, "too little memory"),
        (LaunchSpec { memory_size: 4 * MIB, ..base }, "need 5 MiB"),
        (LaunchSpec { memory_size: 256 * GIB, ..base }, "at most 255 GiB"),
        (LaunchSpec { vcpu_count: 0, ..base }, "at least one vCPU"),
        (LaunchSpec { c_bit: 64, ..base }, "cannot be at position 64"),
    ] {
        let error = LaunchPlan::new(&spec).err().expect(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_relocatable_kernel_gets_room_where_it_will_run() {
    let header = setup_header {
        version: 0x20d,
        kernel_info_offset: 7,
        relocatable_kernel: 1,
        kernel_alignment: 16 * MIB as u32,
        pref_address: 17 * MIB,
        ..kernel::header()
    };
    let kernel = [&kernel::bzimage(header, "6.12.0")[..], &kernel::PVALIDATE].concat();
    let plan = LaunchPlan::new(&LaunchSpec { initrd: Some(b"x"), ..spec(&kernel) }).unwrap();
    assert_eq!(part(&plan, "initrd").0.address, 33 * MIB);
    let header = boot_params::from_slice(part(&plan, "zero page").1).unwrap().hdr;
    assert_eq!((header.code32_start, header.kernel_info_offset), (17 * MIB as u32, 0));
}

#[test]
fn an_initrd_has_to_end_within_the_headers_limit() {
    let end = (kernel::header().pref_address + MIB) as u32 + 100;
    let plan = |initrd_addr_max| {
        let header = setup_header { initrd_addr_max, ..kernel::header() };
        let kernel = [&kernel::bzimage(header, "6.12.0")[..], &kernel::PVALIDATE].concat();
        LaunchPlan::new(&LaunchSpec { initrd: Some(&[1; 100]), ..spec(&kernel) }).map(drop)
    };
    plan(end - 1).unwrap();
    assert!(matches!(plan(end - 2), Err(PlanError::InitrdTooHigh(_))));
}

#[test]
fn any_header_gives_a_sound_manifest_or_an_error() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..2000 {
        let mut any = |bits| random.u64(..) >> (64 - random.u32(1..=bits));
        let header = setup_header {
            setup_sects: any(3) as u8,
            kernel_version: [0x100, any(16) as u16][any(1) as usize],
            pref_address: [0x38_0000 + any(33), any(64)][any(1) as usize],
            init_size: any(32) as u32,
            payload_length: any(16) as u32,
            ..kernel::header()
        };
        let (mut kernel, initrd) =
            (kernel::bzimage(header, "hushfire-monitor"), vec![1; any(14) as _]);
        kernel.extend(kernel::PVALIDATE);
        let initrd = (!initrd.is_empty()).then_some(&*initrd);
        let memory_size = (1 + any(18)) * 4 * MIB;
        match LaunchPlan::new(&LaunchSpec { initrd, memory_size, ..spec(&kernel) }) {
            Ok(plan) => assert_sound(&plan, memory_size),
            Err(PlanError::NotBzImage(_) | PlanError::LoadAddress(_) | PlanError::NoSnpSupport) => {
                continue;
            }
            Err(PlanError::MemorySize(_) | PlanError::TooLittleMemory(_)) => continue,
            Err(other) => panic!("{other}"),
        }
        accepted += 1;
    }
    assert!(accepted > 200, "{accepted}");
}

fn assert_sound(plan: &LaunchPlan, memory_size: u64) {
    let assert_apart = |mut ranges: Vec<(u64, u64)>| {
        ranges.sort_unstable();
        assert!(ranges.array_windows().all(|[a, b]| a.1 <= b.0), "{ranges:x?}");
    };
    let spans = spans(plan);
    for &(start, end) in &spans {
        assert!(start < end && (start | end) % 4096 == 0);
        assert!(ram_ranges(memory_size).iter().any(|ram| ram.start <= start && end <= ram.end));
    }
    let own = (layout::BOOT_TABLE, layout::scratch_end(spans.last().unwrap().1));
    assert_apart([&spans[..], &[own]].concat());

    let parts = || plan.manifest().parts();
    for (part, staged) in parts().zip(plan.parts()) {
        assert!(
            spans.iter().any(|span| span.0 <= part.address && part.address + part.len <= span.1)
        );
        assert!(layout::STAGING <= part.staged_at && part.staged_at + part.len <= WINDOW.end);
        assert_eq!(part.sha256, *Sha256::digest(&staged.bytes));
    }
    assert_apart(parts().map(|part| (part.address, part.address + part.len)).collect());
    assert_apart(parts().map(|part| (part.staged_at, part.staged_at + part.len)).collect());
}
