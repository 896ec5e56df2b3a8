//! The verifier and the monitor's start.

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::{GIB, STAGED_MANIFEST};
use hushfire_protocol::mailbox::DOORBELL;
use hushfire_protocol::manifest::Manifest;
use hushfire_sev::{ConfidentialVm, Exit, LaunchPlan, LaunchSpec, Settings, Vcpu};

use crate::host::{launch, spec};

pub fn flip_bit(vcpu: &Vcpu, address: u64) {
    let mut byte = [0];
    vcpu.window().read(address, &mut byte).unwrap();
    vcpu.window().write(address, &[byte[0] ^ 1]).unwrap();
}

#[track_caller]
fn assert_boots(vcpu: &mut Vcpu) {
    assert!(matches!(vcpu.run().unwrap(), Exit::PortWrite { port: DOORBELL, .. }));
}

#[test]
fn a_changed_byte_in_any_part_stops_the_boot_and_is_named() {
    let spec = LaunchSpec { initrd: Some(&[7; 5000]), ..spec() };
    assert_boots(&mut launch(&spec).1);

    let plan = LaunchPlan::new(&spec).unwrap();
    let parts = plan.parts().iter().zip(plan.manifest().parts());
    let mut staged: Vec<_> = parts.map(|(part, at)| (part.name, at.staged_at, at.len)).collect();
    staged.push(("manifest", STAGED_MANIFEST, size_of::<Manifest>() as u64));
    let names: Vec<_> = staged.iter().map(|part| part.0).collect();
    assert_eq!(names, ["kernel", "initrd", "command line", "zero page", "CC blob", "manifest"]);

    for (name, start, len) in staged {
        for offset in [0, len / 2, len - 1] {
            let (_vm, mut vcpu) = launch(&spec);
            flip_bit(&vcpu, start + offset);
            let error = vcpu.run().unwrap_err().to_string();
            assert!(error.contains(&format!("the {name} does not match")), "{name}: {error}");
        }
    }
}

#[test]
fn a_cpuid_page_that_hides_encryption_stops_the_boot() {
    let (kvm, plan) = (kvm_ioctls::Kvm::new().unwrap(), LaunchPlan::new(&spec()).unwrap());
    for leaf in [0x8000_0000, 0x8000_001f] {
        let settings = Settings { simulate: true, hidden_leaf: Some(leaf), ..Settings::default() };
        let (_vm, mut vcpus) = ConfidentialVm::launch(&kvm, &plan, &settings).unwrap();
        let error = vcpus[0].run().unwrap_err().to_string();
        assert!(error.contains("the CPUID page does not say"), "{error}");
    }
}

#[test]
fn the_root_of_trust_is_four_pages() {
    assert!(hushfire_images::VERIFIER.len() <= PAGE_SIZE);
    assert_eq!(LaunchPlan::new(&spec()).unwrap().pages().len(), 4);
}

#[test]
fn a_large_vm_boots_with_the_work_of_a_small_one() {
    let [small, large] = [GIB / 4, 16 * GIB].map(|memory_size| {
        let (vm, mut vcpu) = launch(&LaunchSpec { memory_size, ..spec() });
        assert_boots(&mut vcpu);
        vm.counters()
    });
    assert_eq!((small.exits, small.page_state_changes), (large.exits, 0));
    assert!(large.pages_validated < small.pages_validated + 16 && small.pages_validated < 1100);
}

#[test]
fn too_little_memory_is_named() {
    let error = launch(&LaunchSpec { memory_size: 16 << 20, ..spec() }).1.run().unwrap_err();
    assert!(error.to_string().contains("too little memory"), "{error}");
}
