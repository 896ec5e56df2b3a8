//! The exits of a launched vCPU, as `struct kvm_run` holds them.

use hushfire_protocol::layout::{GIB, WINDOW};
use hushfire_protocol::stop::Stop;
use hushfire_sev::{Exit, RunError};
use kvm_ioctls::VcpuExit;

use crate::fake_kvm::{KERNEL, field, structure};
use crate::{calls, launch};

const DATA: usize = 4096;

fn exit(reason: u64, fields: &[(usize, u64)]) -> Vec<u8> {
    structure(DATA + 8, &[&[(8, reason)], fields].concat())
}

fn halt() -> Vec<u8> {
    exit(5, &[])
}

fn port(is_write: bool, port: u64, data: u64) -> Vec<u8> {
    exit(2, &[(32, is_write.into()), (33, 2), (34, port), (36, 1), (40, DATA as u64), (DATA, data)])
}

fn page_state_change(address: u64, pages: u64, private: bool) -> Vec<u8> {
    exit(3, &[(32, 12), (40, address), (48, pages), (56, u64::from(private) << 4), (88, u64::MAX)])
}

fn memory_fault(address: u64, private: bool) -> Vec<u8> {
    exit(39, &[(32, u64::from(private) << 3), (40, address), (48, 4096)])
}

/// Runs a vCPU once. Gives its result, and the address, size and attributes of each conversion.
fn run(exits: &[Vec<u8>]) -> (Result<Exit, RunError>, Vec<[u64; 3]>) {
    let mut vcpu = launch().unwrap().1.remove(0);
    calls();
    KERNEL.with_borrow_mut(|kernel| kernel.exits = exits.to_vec().into());
    let result = vcpu.run();
    let conversions = calls().into_iter().filter(|call| call.name != "KVM_RUN").map(|call| {
        assert_eq!(call.name, "KVM_SET_MEMORY_ATTRIBUTES");
        [0, 8, 16].map(|offset| field(&call.bytes, offset, 8))
    });
    (result, conversions.collect())
}

#[test]
fn memory_is_converted_as_the_guest_asks() {
    let (result, conversions) = run(&[
        page_state_change(0x5000, 3, false),
        page_state_change(4 * GIB, 512, true),
        memory_fault(0x7000, true),
        memory_fault(0x8000, false),
        halt(),
    ]);
    assert_eq!(result.unwrap(), Exit::Halt);
    let expected =
        [[0x5000, 0x3000, 0], [4 * GIB, 2 << 20, 8], [0x7000, 4096, 8], [0x8000, 4096, 0]];
    assert_eq!(conversions, expected);
    let hypercall_result = KERNEL.with_borrow(|kernel| field(&kernel.entries[1], 88, 8));
    assert_eq!(hypercall_result, 0);
}

#[test]
fn only_ram_is_converted() {
    for exit in [
        page_state_change(WINDOW.start, 1, true),
        page_state_change(3 * GIB - 4096, 2, false),
        page_state_change(6 * GIB, 1, false),
        page_state_change(4096, 1 << 52, false),
        page_state_change(u64::MAX - 4095, 2, true),
        memory_fault(WINDOW.start, true),
    ] {
        let (result, conversions) = run(&[exit]);
        assert!(matches!(result, Err(RunError::NotRam(_))) && conversions.is_empty(), "{result:?}");
    }
}

#[test]
fn a_page_whose_ram_has_failed_ends_the_vm() {
    KERNEL.with_borrow_mut(|kernel| kernel.is_poisoned = true);
    let (result, _) = run(&[memory_fault(0x7000, true), halt()]);
    assert!(matches!(result, Err(RunError::FaultyMemory(0x7000))), "{result:?}");
}

#[test]
fn a_termination_names_the_part() {
    let (result, _) = run(&[exit(24, &[(32, 6), (36, 1), (40, Stop::Part(1).request())])]);
    let expected = "the guest ended the VM: the command line does not match its hash";
    assert_eq!(result.unwrap_err().to_string(), expected);
}

#[test]
fn ports_and_interrupts_reach_the_caller() {
    let mut vcpu = launch().unwrap().1.remove(0);
    let exits = [port(true, 0x4846, 0x1234), port(false, 0x60, 0), exit(7, &[])];
    KERNEL.with_borrow_mut(|kernel| kernel.exits = exits.into());
    assert_eq!(vcpu.run().unwrap(), Exit::PortWrite { port: 0x4846, value: 0x1234 });
    assert_eq!(vcpu.run().unwrap(), Exit::PortRead { port: 0x60 });
    vcpu.request_interrupt_window(true);
    assert_eq!(vcpu.run().unwrap(), Exit::InterruptWindow);
    let entry = KERNEL.with_borrow(|kernel| kernel.entries[2].clone());
    assert_eq!((entry[0], field(&entry, DATA, 8)), (1, 0xffff));

    vcpu.inject_interrupt(0x20).unwrap();
    let injection = calls().pop().unwrap();
    assert_eq!((injection.name, injection.bytes), ("KVM_INTERRUPT", vec![0x20, 0, 0, 0]));
    assert_eq!(vcpu.run().unwrap(), Exit::Interrupted);
}

#[test]
fn mmio_reaches_the_devices() {
    let mut vcpu = launch().unwrap().1.remove(0);
    let exits = [exit(6, &[(32, 3 * GIB), (48, 2)]), halt()];
    KERNEL.with_borrow_mut(|kernel| kernel.exits = exits.into());
    let mut device = |access: VcpuExit| match access {
        VcpuExit::MmioRead(0xc000_0000, [low, _]) => *low = 7,
        other => panic!("{other:?}"),
    };
    assert_eq!(vcpu.run_with_devices(&mut device).unwrap(), Exit::Mmio);
    assert_eq!(vcpu.run().unwrap(), Exit::Halt);
    assert_eq!(KERNEL.with_borrow(|kernel| field(&kernel.entries[1], 40, 8)), 0xff07);
}
