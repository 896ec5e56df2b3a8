//! What the simulator does for a guest that keeps the rules.

use hushfire_protocol::layout::{self, GIB, INCOMING, STAGED_MANIFEST, WINDOW};
use hushfire_protocol::mailbox::DEADLINE_VECTOR;
use hushfire_protocol::stop::Stop;
use hushfire_protocol::{rescind_loop, validate_loop};
use hushfire_sev::{
    ConfidentialVm, Counters, Exit, LaunchPlan, LaunchSpec, Rule, RunError, Settings,
};
use kvm_bindings::{KVM_GUESTDBG_ENABLE, KVM_GUESTDBG_SINGLESTEP, kvm_guest_debug};
use kvm_ioctls::{Kvm, VcpuExit};

use crate::guest::{RAM, guest, launch};
use crate::kernel::{self, COMPRESSED, MIB, PVALIDATE, SETUP_SIZE};

#[test]
fn a_vcpu_starts_in_the_planned_state() {
    let code = guest!(
        "mov [OUTPUT], rdx; mov [OUTPUT + 8], rdi",
        "mov rax, cr0; mov [OUTPUT + 16], rax; mov rax, cr4; mov [OUTPUT + 24], rax",
        "mov ecx, 0xc0000080; rdmsr; mov [OUTPUT + 32], eax",
        "mov ecx, 0xc0010131; rdmsr; mov [OUTPUT + 40], eax",
    );
    let mut guest = launch!(code, |spec, _| spec.vcpu_count = 3);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    let expected = [3, layout::scratch_end(0), layout::CR0, layout::CR4, layout::EFER, 7];
    assert_eq!(guest.output::<[u64; 6]>(), expected);
    assert!(guest.vcpu.tsc_khz() > 0);
}

#[test]
fn ring_3_has_the_promised_instructions() {
    let mut guest = launch!(guest!(
        "validate PRIVATE; enter_ring_3",
        "vpcmpeqb ymm1, ymm1, ymm1",
        "xor edx, edx; mov eax, 7; xsave [PRIVATE]; vzeroall; xrstor [PRIVATE]",
        "vmovdqu [OUTPUT], ymm1",
        "mov eax, 0x1234; wrfsbase rax; rdfsbase rbx; mov [OUTPUT + 32], rbx",
        "2: rdrand rax; jnc 2b; mov [OUTPUT + 40], rax",
        "xor ecx, ecx; xgetbv; mov [OUTPUT + 48], eax",
        "ud2",
    ));
    assert!(matches!(guest.vcpu.run(), Err(RunError::Shutdown)));
    let [ymm1 @ .., fs_base, random, xcr0] = guest.output::<[u64; 7]>();
    assert_eq!((ymm1, fs_base, xcr0), ([u64::MAX; 4], 0x1234, layout::XCR0));
    assert_ne!(random, 0);
}

#[test]
fn the_validation_loop_takes_one_exit() {
    let mut guest = launch!(guest!(
        "store BOOT_TABLE+3*8, 0x40020000e7",
        "mov esi, offset PRIVATE + 0x1000; mov edi, offset SHARED + 0x3000",
        validate_loop!(),
        "mov [OUTPUT], rax; mov [OUTPUT + 8], rsi",
        "mov [PRIVATE + 0x1000], al; mov [SHARED + 0x2fff], al",
        "validate PRIVATE; validate SHARED+0x3000",
    ));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<[u64; 2]>(), [0, 0x60_3000]);
    let expected =
        Counters { exits: 4, pages_validated: 516, page_state_changes: 0, amd_sp_commands: 8 };
    assert_eq!(guest.vm.counters(), expected);
}

#[test]
fn pages_are_discarded_only_once_rescinded_which_takes_one_exit() {
    let mut guest = launch!(guest!(
        "mov esi, offset PRIVATE; mov edi, offset PRIVATE + 0x4000",
        validate_loop!(),
        "store PRIVATE+0x1000, 1; store PRIVATE+0x3000, 2",
        "mov esi, offset PRIVATE + 0x1000; mov edi, offset PRIVATE + 0x3000",
        rescind_loop!(),
        "mov [OUTPUT], rax; hlt",
        "validate PRIVATE+0x1000; mov rax, [PRIVATE + 0x1000]; mov [OUTPUT + 8], rax",
        "mov rax, [PRIVATE + 0x3000]; mov [OUTPUT + 16], rax",
    ));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.vm.counters().exits, 3);
    let too_much = guest.vcpu.discard(RAM + 0x1000..RAM + 0x4000);
    assert!(
        matches!(too_much, Err(RunError::Rule(Rule::DiscardedValid(at))) if at == RAM + 0x3000)
    );
    assert!(matches!(guest.vcpu.discard(RAM + 1..RAM + 0x2000), Err(RunError::NotRam(_))));
    guest.vcpu.discard(RAM + 0x1000..RAM + 0x3000).unwrap();
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<[u64; 3]>(), [0, 0, 2]);
}

#[test]
fn ram_above_the_hole_can_be_validated() {
    let code = guest!(
        "store BOOT_TABLE+2*8, 0x443fe000e7; validate PRIVATE+0x1ff000",
        "store PRIVATE+0x1ffff8, 42; mov rbx, [PRIVATE + 0x1ffff8]; mov [OUTPUT], rbx",
    );
    let mut guest = launch!(code, |spec, _| spec.memory_size = 16 * GIB);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<u64>(), 42);
}

#[test]
fn a_large_page_cannot_be_validated_at_once() {
    let mut guest = launch!(guest!("validate PRIVATE, 1, 1; mov [OUTPUT], rax"));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!((guest.output::<u64>(), guest.vm.counters().pages_validated), (6, 0));
}

#[test]
fn fresh_pages_hold_junk_on_request() {
    let code = guest!("validate PRIVATE; mov rax, [PRIVATE + 4088]; mov [OUTPUT], rax");
    for junk in [false, true] {
        let mut guest = launch!(code, |_, settings| settings.junk = junk);
        assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
        assert_eq!(guest.output::<u64>() != 0, junk);
    }
}

#[test]
fn sharing_a_page_reveals_nothing_of_it() {
    let mut guest = launch!(guest!(
        "validate PRIVATE; store PRIVATE, 0x5ec2e7; validate PRIVATE, 0",
        "request 0x20000000400014; mov [OUTPUT], eax; mov [OUTPUT + 4], edx",
        "mov rax, [SHARED]; mov [OUTPUT + 8], rax",
        "request 0x10000000400014; validate PRIVATE; mov [PRIVATE], al",
    ));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<[u64; 2]>(), [0x015, 0]);
    assert_eq!(guest.vm.counters().page_state_changes, 2);
}

#[test]
fn neighbours_in_a_batch_change_their_state_together() {
    let mut guest = launch!(guest!(
        "store GHCB+0x800, 2<<16; store GHCB+0x808, 0x200000003ff000",
        "store GHCB+0x810, 0x120000000400000; store GHCB+0x818, 0x10000000401000",
        "send_batch; mov rax, [GHCB + 0x800]; mov [OUTPUT], rax",
        "mov [SHARED], al; mov [SHARED + 0x1fffff], al; validate PRIVATE+0x1000",
    ));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<[u16; 2]>(), [3, 2]);
    assert_eq!(guest.vm.counters().page_state_changes, 2);
}

#[test]
fn the_window_cannot_be_made_private() {
    let result = launch!(guest!("request 0x100000d0000014")).vcpu.run();
    assert!(matches!(result, Err(RunError::NotRam(at)) if at == WINDOW.start), "{result:?}");
}

#[test]
fn the_msr_protocol_answers() {
    let mut guest = launch!(guest!(
        "request 2; mov [OUTPUT], eax; mov [OUTPUT + 4], edx",
        "register_ghcb; mov [OUTPUT + 8], eax; mov [OUTPUT + 12], edx",
    ));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<[u64; 2]>(), [0x0002_0001_2600_0001, layout::GHCB | 0x013]);
}

#[test]
fn ports_are_reached_through_the_ghcb_from_any_thread() {
    let mut guest = launch!(guest!(
        "register_ghcb; store GHCB+0x1f8, 0x11223344; fill_ghcb 0x7b, 0x48460020; use_ghcb",
        "fill_ghcb 0x7b, 0x600011, 9, 7, 0; use_ghcb",
        "mov rax, [GHCB + 0x1f8]; mov [OUTPUT], rax",
        "mov rax, [GHCB + 0x398]; or rax, [GHCB + 0x3a0]; mov [OUTPUT + 8], rax",
    ));
    assert_eq!(guest.vcpu.run().unwrap(), Exit::PortWrite { port: 0x4846, value: 0x3344 });
    let mut device = |access: VcpuExit| match access {
        VcpuExit::IoIn(0x60, [byte]) => *byte = 0x61,
        other => panic!("{other:?}"),
    };
    let run = || guest.vcpu.run_with_devices(&mut device).unwrap();
    let exit = std::thread::scope(|scope| scope.spawn(run).join());
    assert_eq!(exit.unwrap(), Exit::PortRead { port: 0x60 });
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<[u64; 2]>(), [0x61, 0]);
}

#[test]
fn a_termination_names_its_cause() {
    let code = guest!("mov ecx, 0xc0010130; mov eax, [OUTPUT]; xor edx, edx; wrmsr; rep vmmcall");
    for (request, cause) in [
        (
            Stop::Part(0).request(),
            "the kernel does not match its hash; is the file at `kernel_hash_path` stale?",
        ),
        (
            Stop::Part(1).request(),
            "the initrd does not match its hash; is the file at `initrd_hash_path` stale?",
        ),
        (Stop::Part(2).request(), "the command line does not match its hash"),
        (Stop::Part(9).request(), "part 9 does not match its hash"),
        (Stop::Manifest.request(), "the manifest does not match its measured hash"),
        (0x04_1100, "Linux refused the CPUID page (reason 4 of set 1)"),
        (0x04_7100, "it gave up (reason 4 of set 7)"),
    ] {
        let mut guest = launch!(code, |spec, _| spec.initrd = Some(b"initrd"));
        guest.vm.window().write(INCOMING, &request.to_le_bytes()).unwrap();
        let error = guest.vcpu.run().unwrap_err();
        assert_eq!(error.to_string(), format!("the guest ended the VM: {cause}"));
    }
}

#[test]
fn an_interrupt_waits_until_the_guest_enables_it() {
    let mut guest = launch!(guest!(
        "validate PRIVATE; load_gdt",
        "lea rax, [rip + 3f]; mov [PRIVATE + 0x200], ax",
        "mov dword ptr [PRIVATE + 0x202], 0x8e000010; mov word ptr [PRIVATE + 0x206], 0x20",
        "store PRIVATE, (0x400000<<16)+0xfff; lidt [PRIVATE]",
        "hlt",
        "lea rax, [rip + 2f]; push 0x18; push rsp; push 0x202; push 0x10; push rax; iretq",
        "2: jmp 2b",
        "3: store OUTPUT, 1",
    ));
    guest.vcpu.request_interrupt_window(true);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::InterruptWindow);
    guest.vcpu.inject_interrupt(DEADLINE_VECTOR).unwrap();
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(guest.output::<u64>(), 1);
}

#[test]
fn a_vcpu_can_be_kept_from_entering() {
    let mut guest = launch!(guest!());
    guest.vcpu.fd_mut().set_kvm_immediate_exit(1);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Interrupted);
    guest.vcpu.fd_mut().set_kvm_immediate_exit(0);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
}

#[test]
fn a_vcpu_can_be_single_stepped() {
    let mut guest = launch!(guest!());
    let control = KVM_GUESTDBG_ENABLE | KVM_GUESTDBG_SINGLESTEP;
    guest.vcpu.fd().set_guest_debug(&kvm_guest_debug { control, ..Default::default() }).unwrap();
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Debug);
    // The prelude starts with a ten-byte `movabs`.
    assert_eq!(guest.vcpu.fd().get_regs().unwrap().rip, layout::VERIFIER + 10);
}

#[test]
fn the_kernel_is_patched_once_it_runs_but_not_its_compressed_part() {
    // It stands in for the verifier, and shows the bytes that it would hash.
    let loader = guest!(
        "store BOOT_TABLE+7*8, 0x00d02000e7; validate PRIVATE",
        "mov esi, offset NOTHING + 0x200400; mov edi, offset PRIVATE; mov ecx, 512; rep movsq",
        "register_ghcb; mov eax, [PRIVATE + 0x900]; mov [OUTPUT], eax",
        "mov edi, offset PRIVATE + 0x200; lidt [rip + 2f]; jmp rdi; 2: .zero 10",
    );
    let entry = guest!(
        "validate PRIVATE+0x1000",
        "mov eax, [PRIVATE + 0x8fc]; mov [OUTPUT + 4], eax",
        "mov eax, [PRIVATE + 0x900]; mov [OUTPUT + 8], eax",
    );
    let file = kernel::monitor().leak();
    file[SETUP_SIZE + 0x200..][..entry.len()].copy_from_slice(entry);
    file[SETUP_SIZE + COMPRESSED.end - 4..][..8].copy_from_slice([PVALIDATE; 2].as_flattened());

    let mut guest = launch!(loader, |spec, _| spec.kernel = file);
    assert_eq!(guest.vcpu.run().unwrap(), Exit::Halt);
    let [before, compressed, after] = guest.output::<[[u8; 4]; 3]>();
    assert_eq!((before, compressed), (PVALIDATE, PVALIDATE));
    assert_ne!(after, PVALIDATE);
    assert_eq!(guest.vm.counters().pages_validated, 2);
}

#[test]
fn the_host_reaches_the_window_and_nothing_else() {
    let guest = launch!(guest!());
    let (window, mut bytes) = (guest.vm.window(), [0; 8]);
    window.read(STAGED_MANIFEST, &mut bytes).unwrap();
    assert_eq!(u64::from_le_bytes(bytes), layout::MONITOR_LOAD_ADDRESS + 0x200);
    assert_eq!(window.range(), WINDOW.start..WINDOW.start + 4 * MIB);
    window.write(window.range().end - 8, &bytes).unwrap();
    window.write(INCOMING, &[]).unwrap();
    window.read(INCOMING, &mut []).unwrap();
    for address in [0, layout::SECRETS, WINDOW.start - 1, window.range().end - 7, u64::MAX] {
        assert!(window.read(address, &mut bytes).is_err(), "{address:#x}");
        assert!(window.write(address, &bytes).is_err(), "{address:#x}");
    }
}

#[test]
fn a_launch_never_falls_back_or_weakens() {
    let Ok(kvm) = Kvm::new() else { return crate::skip("cannot open /dev/kvm") };
    let kernel = kernel::monitor();
    let plan = LaunchPlan::new(&LaunchSpec::new(guest!(), &kernel, 64 * MIB, 51)).unwrap();
    let refusal = |simulate, policy| {
        let settings = Settings { simulate, policy, ..Settings::default() };
        ConfidentialVm::launch(&kvm, &plan, &settings).err().expect("a refusal").to_string()
    };
    assert!(refusal(true, 0x30000).contains("C-bit at position 51, but this VM has it at 38"));
    assert!(refusal(true, 0xb0000).contains("allows debugging"));
    assert!(refusal(false, 0x70000).contains("migration agent"));
    for policy in [0x10000, 0x23_0000, 0x403_0000] {
        assert!(refusal(false, policy).contains("make it 196608 (0x30000)"));
    }
    match hushfire_sev::probe(&kvm) {
        Ok(()) => crate::skip("its last check needs a host without SEV-SNP"),
        Err(why) => assert_eq!(refusal(false, 0x3001f), why.to_string()),
    }
}
