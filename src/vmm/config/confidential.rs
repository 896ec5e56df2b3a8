//! What SEV-SNP rules out in the rest of a configuration.

use super::{BootSource, Error, HugePages, VmConfig};

/// Checks a confidential VM that boots `source`.
pub fn check(config: &VmConfig, source: &BootSource) -> Result<(), Error> {
    let (machine, devices) = (&config.machine_config, &config.devices);
    let arguments: Vec<_> = source
        .measured_command_line()
        .split_whitespace()
        .take_while(|&word| word != "--")
        .collect();
    let needs_acpi = machine.vcpu_count > 1 || devices.count() > 0;
    let ruled_out = [
        ("huge_pages", machine.huge_pages != HugePages::None, "private memory has 4 KiB pages"),
        ("smt", machine.smt, "one CPUID page serves all vCPUs, and gives each a core"),
        ("track_dirty_pages", machine.track_dirty_pages, "KVM cannot track private memory"),
        ("balloon", devices.balloon.is_some(), "the guest's free pages are private"),
        ("entropy", devices.entropy.is_some(), "the host would know its bytes; use RDRAND"),
        (
            "acpi=off",
            needs_acpi && arguments.contains(&"acpi=off"),
            "only ACPI tells the guest of its devices and further vCPUs",
        ),
    ];
    if let Some((what, _, why)) = ruled_out.into_iter().find(|&(_, asked, _)| asked) {
        return Err(Error::NotUnderSnp { what, why });
    }

    let root = arguments.iter().rev().find_map(|word| word.strip_prefix("root="));
    let mounts_a_drive = devices.root().is_some() || (root.is_some() && !devices.drives.is_empty());
    if mounts_a_drive && source.initrd_path.is_none() && !is_verity(root, &arguments) {
        return Err(Error::UnverifiedRoot);
    }
    Ok(())
}

/// Whether the root is the first mapped device, and the kernel is told to make that with dm-verity.
fn is_verity(root: Option<&str>, arguments: &[&str]) -> bool {
    let starts_table = |word: &str| word.replace('_', "-").starts_with("dm-mod.create=");
    let mut table = arguments.iter().skip_while(|word| !starts_table(word));
    // The words are `dm-mod.create="NAME,UUID,MINOR,FLAGS,START`, the length, and the target.
    root == Some("/dev/dm-0") && table.nth(2) == Some(&"verity")
}
