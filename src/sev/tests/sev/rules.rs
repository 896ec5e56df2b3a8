//! One guest for each way to break a rule of the simulator.

use hushfire_protocol::layout::{BOOT_TABLE, GHCB, HOLE, WINDOW};
use hushfire_protocol::validate_loop;
use hushfire_sev::{Rule, RunError};

use crate::guest::{RAM, guest, launch};

/// Defines a test in which a guest breaks the rule that matches a pattern.
macro_rules! breaks {
    ($name:ident, $rule:pat $(if $guard:expr)?, [$($code:expr),* $(,)?]) => {
        #[test]
        fn $name() {
            let result = launch!(guest!($($code),*)).vcpu.run();
            assert!(matches!(result, Err(RunError::Rule($rule)) $(if $guard)?), "{result:x?}");
        }
    };
}

breaks!(reading_an_unvalidated_page, Rule::TouchedUnvalidated { .. }, ["mov al, [PRIVATE]"]);
breaks!(
    writing_next_to_a_validated_page,
    Rule::TouchedUnvalidated { .. },
    ["validate PRIVATE; mov [PRIVATE + 4095], al; mov [PRIVATE + 4096], al"]
);
breaks!(
    touching_an_unvalidated_page_in_ring_3,
    Rule::TouchedUnvalidated { .. },
    ["enter_ring_3; movups xmm0, [PRIVATE]"]
);
breaks!(
    running_an_unvalidated_page,
    Rule::TouchedUnvalidated { rip: RAM },
    ["mov eax, offset PRIVATE; jmp rax"]
);
breaks!(
    touching_a_rescinded_page,
    Rule::TouchedUnvalidated { .. },
    ["validate PRIVATE; mov [PRIVATE], al; validate PRIVATE, 0; mov al, [PRIVATE]"]
);

breaks!(
    reaching_a_private_page_as_shared,
    Rule::PrivateAsShared(RAM),
    ["validate PRIVATE; mov al, [SHARED]"]
);
breaks!(
    reaching_a_reclaimed_page_as_shared,
    Rule::PrivateAsShared(RAM) | Rule::TouchedUnvalidated { .. },
    ["request 0x20000000400014; mov [SHARED], al; request 0x10000000400014; mov [SHARED], al"]
);
breaks!(reaching_the_window_as_private, Rule::SharedAsPrivate(at) if at == WINDOW.start, [
    "mov al, [PRIVATE_WINDOW]"
]);
// Some KVMs do not say which page it was, and a shared page is not validated either.
breaks!(
    reaching_shared_ram_as_private,
    Rule::SharedAsPrivate(RAM) | Rule::TouchedUnvalidated { .. },
    ["request 0x20000000400014; mov al, [PRIVATE]"]
);

breaks!(reaching_a_device_as_private, Rule::DeviceAsPrivate(at) if at == HOLE.start, [
    "store BOOT_TABLE+7*8, 0x40c00000e7; mov [NOTHING + 0x200000], al"
]);

breaks!(validating_twice, Rule::ValidatedTwice(RAM), ["validate PRIVATE; validate PRIVATE"]);
breaks!(validating_a_launch_page, Rule::ValidatedTwice(BOOT_TABLE), ["validate BOOT_TABLE"]);
breaks!(validating_twice_within_a_loop, Rule::ValidatedTwice(at) if at == RAM + 0x5000, [
    "validate PRIVATE+0x5000; mov esi, offset PRIVATE; lea edi, [rsi + 0x9000]",
    validate_loop!(),
]);
breaks!(validating_without_the_c_bit, Rule::ValidatedShared(RAM), ["validate SHARED"]);
breaks!(validating_the_window, Rule::ValidatedShared(at) if at == WINDOW.start, [
    "validate PRIVATE_WINDOW"
]);
breaks!(
    validating_shared_ram,
    Rule::ValidatedShared(RAM),
    ["request 0x20000000400014; validate PRIVATE"]
);
breaks!(
    validating_beyond_ram,
    Rule::ValidatedNoRam(0x400_0000),
    ["store BOOT_TABLE+7*8, 0x40040000e7; validate NOTHING+0x200000"]
);
breaks!(
    validating_an_unmapped_page,
    Rule::ValidatedUnmapped(0xe0_0000),
    ["validate NOTHING+0x200000"]
);
breaks!(rescinding_an_invalid_page, Rule::RescindedInvalid(RAM), ["validate PRIVATE, 0"]);
breaks!(
    sharing_a_valid_page,
    Rule::SharedWhileValid(RAM),
    ["validate PRIVATE; request 0x20000000400014"]
);

breaks!(
    using_an_unregistered_ghcb,
    Rule::UnregisteredGhcb(GHCB),
    ["fill_ghcb 0x7b, 0x10; use_ghcb"]
);
breaks!(
    using_another_ghcb_than_the_registered_one,
    Rule::UnregisteredGhcb(GHCB),
    ["request 0xd0004012; fill_ghcb 0x7b, 0x10; use_ghcb"]
);
breaks!(
    leaving_out_the_exit_code,
    Rule::MissingGhcbField("the exit code"),
    ["register_ghcb; fill_ghcb 0x7b, 0x10, 0, 6; use_ghcb"]
);
breaks!(
    leaving_out_exit_info_1,
    Rule::MissingGhcbField("exit info 1"),
    ["register_ghcb; fill_ghcb 0x7b, 0x10, 0, 5; use_ghcb"]
);
breaks!(
    leaving_out_exit_info_2,
    Rule::MissingGhcbField("exit info 2"),
    ["register_ghcb; fill_ghcb 0x7b, 0x10, 0, 3; use_ghcb"]
);
breaks!(
    leaving_out_the_data_of_a_port_write,
    Rule::MissingGhcbField("RAX"),
    ["register_ghcb; fill_ghcb 0x7b, 0x10, 0, 7, 0; use_ghcb"]
);
breaks!(
    using_another_ghcb_layout,
    Rule::BadGhcbField("usage"),
    ["register_ghcb; fill_ghcb 0x7b, 0x10; mov byte ptr [GHCB + 0xffc], 1; use_ghcb"]
);
breaks!(
    giving_a_port_access_no_size,
    Rule::BadGhcbField("kind of port access"),
    ["register_ghcb; fill_ghcb 0x7b, 0; use_ghcb"]
);
breaks!(
    using_one_page_for_both_messages,
    Rule::BadGhcbField("pair of message pages"),
    ["register_ghcb; fill_ghcb 0x80000011, 0xd0001000, 0xd0001000; use_ghcb"]
);
breaks!(
    keeping_a_batch_outside_the_ghcb,
    Rule::BadGhcbField("scratch area"),
    ["send_batch 0xd0004800"]
);
breaks!(
    ending_a_batch_past_the_buffer,
    Rule::BadGhcbField("batch of page state changes"),
    ["store GHCB+0x800, 0xfd00fd; store GHCB+0xff0, 0x20000000400000; send_batch"]
);
breaks!(
    starting_a_vcpu_that_does_not_exist,
    Rule::BadApCreation("there is no such vCPU"),
    ["register_ghcb; fill_ghcb 0x80000013, 0x200000001, 0x401000; use_ghcb"]
);
breaks!(starting_a_vcpu_on_an_ordinary_page, Rule::BadApCreation(why) if why.contains("RMPADJUST"), [
    "validate PRIVATE+0x1000; register_ghcb; fill_ghcb 0x80000013, 1, 0x401000; use_ghcb"
]);
breaks!(starting_a_vcpu_on_an_empty_vmsa, Rule::BadApCreation(why) if why.contains("SVME"), [
    "validate PRIVATE+0x1000; mov eax, offset PRIVATE + 0x1000; mov edx, 0x10001; rmpadjust",
    "register_ghcb; fill_ghcb 0x80000013, 1, 0x401000; use_ghcb",
]);
breaks!(making_an_unknown_msr_request, Rule::UnknownGhcbRequest(0x777), ["request 0x777"]);
breaks!(
    making_an_unknown_ghcb_request,
    Rule::UnknownGhcbRequest(0x1234),
    ["register_ghcb; fill_ghcb 0x1234, 0; use_ghcb"]
);

breaks!(
    keeping_the_ghcb_private,
    Rule::HostTouchedPrivate(RAM),
    ["validate PRIVATE; request 0x400012; request 0x400000"]
);
breaks!(
    keeping_the_request_private,
    Rule::HostTouchedPrivate(RAM),
    ["register_ghcb; fill_ghcb 0x80000011, 0x400000, 0xd0002000; use_ghcb"]
);
breaks!(
    keeping_the_response_private,
    Rule::HostTouchedPrivate(RAM),
    ["register_ghcb; fill_ghcb 0x80000011, 0xd0001000, 0x400000; use_ghcb"]
);
breaks!(
    naming_the_last_page_as_the_ghcb,
    Rule::HostTouchedPrivate(0xffff_ffff_ffff_f000),
    [
        "mov ecx, 0xc0010130; mov edx, -1; mov eax, 0xfffff012; wrmsr; rep vmmcall",
        "mov eax, 0xfffff000; wrmsr; rep vmmcall",
    ]
);
breaks!(
    sending_an_unsealed_message,
    Rule::BadMessage,
    ["register_ghcb; fill_ghcb 0x80000011, 0xd0001000, 0xd0002000; use_ghcb"]
);

breaks!(writing_to_a_port, Rule::RawPortIo(0x80), ["out 0x80, al"]);
breaks!(reading_a_port, Rule::RawPortIo(0x60), ["in al, 0x60"]);
breaks!(writing_to_the_simulators_own_port, Rule::RawPortIo(0xe5), ["out 0xe5, al"]);
breaks!(touching_a_device, Rule::RawMmio(at) if at == HOLE.start, ["mov [NOTHING], al"]);
breaks!(reading_another_msr, Rule::RawMsr(0x1b), ["mov ecx, 0x1b; rdmsr"]);
breaks!(writing_the_sev_status, Rule::RawMsr(0xc001_0131), ["mov ecx, 0xc0010131; wrmsr"]);
breaks!(using_the_x2apic, Rule::RawMsr(0x80b), ["mov ecx, 0x80b; wrmsr"]);
