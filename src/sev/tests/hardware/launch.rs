//! The requests of a launch.

use hushfire_protocol::cpuid::CpuidPage;
use hushfire_protocol::layout::{GIB, WINDOW};
use hushfire_sev::{ConfidentialVm, LaunchPlan, LaunchSpec, Settings};
use zerocopy::FromBytes;

use crate::fake_kvm::{self, C_BIT, Call, KERNEL, field, structure};
use crate::kernel::{self, MIB};
use crate::{calls, launch, plan};

fn named<'a>(calls: &'a [Call], name: &str) -> Vec<&'a Call> {
    calls.iter().filter(|call| call.name == name).collect()
}

#[test]
fn requests_come_in_order_and_with_the_right_bytes() {
    let (vm, _vcpus) = launch().unwrap();
    let mut calls = calls();
    let guest_memfd = named(&calls, "KVM_CREATE_GUEST_MEMFD")[0].result as u64;
    for call in &mut calls {
        match call.name {
            // Addresses in this process.
            "KVM_SET_USER_MEMORY_REGION2" => call.bytes[24..32].fill(0),
            "KVM_SEV_SNP_LAUNCH_UPDATE" => call.bytes[8..16].fill(0),
            // The next test's matter.
            "KVM_SET_CPUID2" | "KVM_SET_SREGS" | "KVM_SET_XCRS" | "KVM_SET_REGS" => {
                call.bytes.clear()
            }
            _ => {}
        }
    }

    let slot = |fields: &[_]| ("KVM_SET_USER_MEMORY_REGION2", structure(160, fields));
    let ram = |id, start, size, offset| {
        slot(&[(0, id), (4, 4), (8, start), (16, size), (32, offset), (40, guest_memfd)])
    };
    let private = |start, size| {
        ("KVM_SET_MEMORY_ATTRIBUTES", structure(32, &[(0, start), (8, size), (16, 8)]))
    };
    let update = |frame, kind| {
        ("KVM_SEV_SNP_LAUNCH_UPDATE", structure(64, &[(0, frame), (16, 4096), (24, kind)]))
    };
    let mut expected = vec![
        ("KVM_CREATE_VM", structure(8, &[(0, 4)])),
        ("KVM_SEV_INIT2", structure(48, &[(12, 2)])),
        ("KVM_ENABLE_CAP", structure(104, &[(0, 201), (8, 1 << 12)])),
        ("KVM_CREATE_GUEST_MEMFD", structure(64, &[(0, 5 * GIB)])),
        slot(&[(8, WINDOW.start), (16, 4 * MIB)]),
        ram(1, 0, 3 * GIB, 0),
        private(0, 3 * GIB),
        ram(2, 4 * GIB, 2 * GIB, 3 * GIB),
        private(4 * GIB, 2 * GIB),
        ("KVM_SEV_SNP_LAUNCH_START", structure(64, &[(0, 0x3001f)])),
        update(0x200, 1),
        update(0x201, 5),
        update(0x202, 6),
        update(0x203, 1),
    ];
    for index in 0..2 {
        expected.push(("KVM_CREATE_VCPU", structure(8, &[(0, index)])));
        let state = ["KVM_SET_CPUID2", "KVM_SET_SREGS", "KVM_SET_XCRS", "KVM_SET_REGS"];
        expected.extend(state.map(|name| (name, Vec::new())));
    }
    expected.push(("KVM_SET_MP_STATE", structure(4, &[])));
    let host_data: Vec<_> = (0..32).map(|index| (19 + index, index as u64 + 1)).collect();
    expected.push(("KVM_SEV_SNP_LAUNCH_FINISH", structure(88, &host_data)));

    let made: Vec<_> = calls.into_iter().map(|call| (call.name, call.bytes)).collect();
    assert_eq!(made, expected);
    assert_eq!(vm.counters().amd_sp_commands, 8);
}

#[test]
fn the_amd_sp_is_given_what_the_digest_covers() {
    launch().unwrap();
    let (calls, plan) = (calls(), plan());
    let updates = named(&calls, "KVM_SEV_SNP_LAUNCH_UPDATE");
    for index in [0, 1, 3] {
        assert_eq!(updates[index].page, *plan.pages()[index].contents);
    }
    let (cpuid, rest) = CpuidPage::read_from_prefix(&updates[2].page).unwrap();
    assert_eq!(cpuid.get(0x8000_001f, 0)[1], u32::from(C_BIT));
    assert!(rest.iter().all(|&byte| byte == 0));

    for (index, vcpu) in plan.vcpus().iter().enumerate() {
        let given = |name| &named(&calls, name)[index].bytes[..];
        let built = vmsa(given("KVM_SET_SREGS"), given("KVM_SET_REGS"), given("KVM_SET_XCRS"));
        assert_eq!(built, vcpu.vmsa());
    }
}

/// Builds a VMSA from the bytes of three requests, as Linux's `sev_es_sync_vmsa` does.
fn vmsa(sregs: &[u8], regs: &[u8], xcrs: &[u8]) -> Vec<u8> {
    let word = |bytes, offset| field(bytes, offset, 8);
    let mut fields = Vec::new();
    // CS, DS, ES, FS, GS, SS, TR, LDTR.
    for (to, from) in
        [0x10, 0x30, 0, 0x40, 0x50, 0x20, 0x90, 0x70].into_iter().zip(sregs.chunks(24))
    {
        // The type, P, DPL, DB, S, L, G and AVL have a byte each.
        let bits = [0, 7, 5, 10, 4, 9, 11, 8].into_iter().zip(&from[14..]);
        let attributes = bits.map(|(shift, &value)| u64::from(value) << shift).sum();
        let (selector, limit) = (field(from, 12, 2), field(from, 8, 4));
        fields.extend([
            (to, selector),
            (to + 2, attributes),
            (to + 4, limit),
            (to + 8, word(from, 0)),
        ]);
    }
    for (to, from) in [(0x60, 192), (0x80, 208)] {
        fields.extend([(to + 4, field(sregs, from + 8, 2)), (to + 8, word(sregs, from))]);
    }
    // CR0, CR2, CR3, CR4 and EFER, then the MCE and SVME that KVM adds.
    let control = [(0x158, 224), (0x240, 232), (0x150, 240), (0x148, 248), (0xd0, 264)];
    fields.extend(control.map(|(to, from)| (to, word(sregs, from))));
    fields.extend([(0x148, 1 << 6), (0xd0, 1 << 12)]);
    // RAX, RBX, RCX, RDX, RSI, RDI, RSP, RBP, R8 to R15, RIP, RFLAGS.
    let first = [0x1f8, 0x318, 0x308, 0x310, 0x330, 0x338, 0x1d8, 0x328].into_iter();
    let general = first.chain((0x340..0x380).step_by(8)).chain([0x178, 0x170]);
    fields.extend(general.zip(regs.chunks(8).map(|register| word(register, 0))));
    assert_eq!((field(xcrs, 0, 4), field(xcrs, 8, 4)), (1, 0));
    fields.push((0x3e8, word(xcrs, 16)));
    // From reset.
    fields.extend([(0x160, 0x400), (0x168, 0xffff_0ff0), (0x268, 0x0007_0406_0007_0406)]);
    fields.extend([(0x3b0, 1), (0x408, 0x1f80), (0x410, 0x37f)]);
    structure(4096, &fields)
}

#[test]
fn a_busy_amd_sp_is_asked_again() {
    KERNEL.with_borrow_mut(|kernel| kernel.busy = 2);
    launch().unwrap();
    let calls = calls();
    let updates = named(&calls, "KVM_SEV_SNP_LAUNCH_UPDATE");
    let frames: Vec<_> = updates.iter().map(|call| field(&call.bytes, 0, 8)).collect();
    assert_eq!(frames, [0x200, 0x200, 0x200, 0x201, 0x202, 0x203]);
}

#[test]
fn a_refusal_names_its_cause() {
    let (init, start) = ("KVM_SEV_INIT2", "KVM_SEV_SNP_LAUNCH_START");
    for (refusal, ending) in [
        ((init, libc::EBUSY, 0), "`misc.max`"),
        ((init, libc::EBUSY, u32::MAX), "busy (os error 16)"),
        ((start, libc::EINVAL, 0), "a newer Linux or newer firmware"),
        ((start, libc::EIO, 7), "do not meet the policy 0x3001f"),
        ((start, libc::EIO, 1), "the AMD-SP's status is 0x1"),
    ] {
        KERNEL.with_borrow_mut(|kernel| kernel.refusal = Some(refusal));
        let error = launch().err().unwrap().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
}

#[test]
fn a_stricter_policy_is_left_to_the_host() {
    for policy in [0x2_0000, 0x3d3_0000] {
        let settings = Settings { policy, ..Settings::default() };
        ConfidentialVm::launch(&fake_kvm::open(), &plan(), &settings).unwrap();
        assert_eq!(field(&named(&calls(), "KVM_SEV_SNP_LAUNCH_START")[0].bytes, 0, 8), policy);
    }
}

#[test]
fn a_corrected_cpuid_page_is_offered_once() {
    KERNEL.with_borrow_mut(|kernel| kernel.corrections = 1);
    launch().unwrap();
    let made = calls();
    let updates = named(&made, "KVM_SEV_SNP_LAUNCH_UPDATE");
    let mut corrected = updates[2].page.clone();
    corrected[40] ^= 1;
    assert_eq!((updates.len(), &updates[3].page), (5, &corrected));

    KERNEL.with_borrow_mut(|kernel| kernel.corrections = 2);
    let error = launch().err().unwrap().to_string();
    assert!(
        error.starts_with("KVM_SEV_SNP_LAUNCH_UPDATE failed") && error.ends_with("0x16"),
        "{error}"
    );
    assert!(named(&calls(), "KVM_SEV_SNP_LAUNCH_FINISH").is_empty());
}

#[test]
fn linux_finds_kvm_in_the_cpuid_page_and_its_apic_id_in_kvm() {
    let spec = LaunchSpec::new(b"verifier", kernel::linux().leak(), GIB, C_BIT);
    let plan = LaunchPlan::new(&LaunchSpec { vcpu_count: 3, ..spec }).unwrap();
    ConfidentialVm::launch(&fake_kvm::open(), &plan, &Settings::default()).unwrap();
    let calls = calls();
    let page = &named(&calls, "KVM_SEV_SNP_LAUNCH_UPDATE")[2].page;
    let (page, _) = CpuidPage::read_from_prefix(page).unwrap();
    assert_eq!(page.get(0x4000_0001, 0), [1 << 1 | 1 << 3, 0, 0, 0]);
    assert_eq!(page.get(1, 0)[1] >> 24, 0);

    // Leaf 1 is the fourth entry, and its EBX ends with the APIC ID.
    let ids = named(&calls, "KVM_SET_CPUID2").into_iter().map(|call| call.bytes[8 + 3 * 40 + 19]);
    assert_eq!(ids.collect::<Vec<_>>(), [0, 1, 2]);
}

#[test]
fn discarding_punches_a_hole_at_the_pages_offset_in_the_guest_memfd() {
    use std::os::unix::fs::FileExt;

    let (_vm, vcpus) = launch().unwrap();
    let descriptor = named(&calls(), "KVM_CREATE_GUEST_MEMFD")[0].result;
    let path = format!("/proc/self/fd/{descriptor}");
    let private = std::fs::File::options().read(true).write(true).open(path).unwrap();
    let mut pages = [[1; 4096]; 3];
    private.write_all_at(pages.as_flattened(), 3 * GIB).unwrap();
    vcpus[0].discard(4 * GIB + 4096..4 * GIB + 8192).unwrap();
    private.read_exact_at(pages.as_flattened_mut(), 3 * GIB).unwrap();
    assert!(pages == [[1; 4096], [0; 4096], [1; 4096]]);
}
