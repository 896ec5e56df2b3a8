//! Ordinary VMs.

use std::fs::{self, File};
use std::io::Write;
use std::os::fd::{AsRawFd, FromRawFd};
use std::process::Command;
use std::ptr;

use serde_json::{Value, json};

use crate::guests::{self, elf};
use crate::harness::{Directory, Firecracker, eventually, require_kvm, skip};

fn config(mem_size_mib: u32) -> Value {
    json!({
        "boot-source": {"kernel_image_path": "kernel"},
        "machine-config": {"vcpu_count": 1, "mem_size_mib": mem_size_mib},
    })
}

fn with_kernel(code: &[&[u8]]) -> Directory {
    Directory::new().with("kernel", elf(code))
}

#[test]
fn a_kernel_is_handed_its_command_line_initrd_and_memory_map() {
    require_kvm!();
    let mut config = config(4096);
    config["boot-source"]["initrd_path"] = json!("initrd");
    config["boot-source"]["boot_args"] = json!("console=ttyS0 -- single");
    let directory = with_kernel(&[guests::print_boot_data(), guests::reset()]);
    let ended = directory.with("initrd", "a tiny initrd").boot(&config);

    let mut expected = b"console=ttyS0 pci=off -- single\0a tiny initrd".to_vec();
    for (start, end) in [(0, 0x9_fc00), (1 << 20, 3 << 30), (4 << 30, 5u64 << 30)] {
        expected.extend([start, end - start].map(u64::to_le_bytes).as_flattened());
        expected.extend(1u32.to_le_bytes());
    }
    assert_eq!(ended.output(), expected);
}

#[test]
fn the_timer_and_the_console_raise_their_interrupts() {
    require_kvm!();
    let ended = with_kernel(&[guests::await_interrupts(), guests::reset()]).boot(&config(32));
    assert_eq!(ended.output(), b"!");
}

#[test]
fn a_config_file_saved_on_windows_boots() {
    require_kvm!();
    let file = format!("\u{feff}{:#}\n", config(32)).replace('\n', "\r\n");
    let directory = with_kernel(&[guests::reset()]).with("vm.json", file);
    assert_eq!(directory.spawn(&["--config-file", "vm.json"]).wait().output(), b"");
}

#[test]
fn instance_start_is_answered_even_if_the_guest_resets_at_once() {
    require_kvm!();
    let vmm = with_kernel(&[guests::reset()]).spawn(&[]);
    vmm.connect().start(&config(32)).assert_done();
    assert_eq!(vmm.wait().code, Some(0));
}

#[test]
fn a_triple_fault_exits_with_1() {
    require_kvm!();
    with_kernel(&[guests::triple_fault()]).boot(&config(32)).assert_failed(1, "triple fault");
}

#[test]
fn a_vm_may_be_corrected_until_it_starts_and_not_after() {
    require_kvm!();
    let vmm = with_kernel(&[guests::halt()]).spawn(&[]);
    let mut client = vmm.connect();
    client.start(&config(8)).assert_fault("does not fit");
    assert_eq!(client.get("/")["state"], "Not started");
    client.start(&config(32)).assert_done();
    assert_eq!(client.get("/")["state"], "Running");

    let too_late = "The requested operation is not supported after starting the microVM.";
    client.put("/machine-config", &config(64)["machine-config"]).assert_fault(too_late);
    client.put("/sev-config", &json!({"snp": true})).assert_fault(too_late);
    client.start(&json!({})).assert_fault(too_late);
    // This guest never reads its keyboard.
    let ctrl_alt_del = json!({"action_type": "SendCtrlAltDel"});
    client.put("/actions", &ctrl_alt_del).assert_done();
    client.put("/actions", &ctrl_alt_del).assert_fault("buffer is full");
    client.ask("GET /monitor/attestation", "").assert_fault("not the trusted monitor");
    assert_eq!(client.get("/machine-config")["mem_size_mib"], 32);
}

#[test]
fn what_cannot_boot_is_named() {
    require_kvm!();
    let kernel = elf(&[guests::reset()]);
    let boot = |kernel: &[u8], config: &Value| {
        Directory::new().with("kernel", kernel).with("initrd", vec![0; 1 << 20]).boot(config)
    };
    boot(b"", &config(32)).assert_failed(1, "not an ELF file");
    boot(hushfire_images::MONITOR, &config(32)).assert_failed(1, "only with `sev-config`");
    boot(&kernel[..kernel.len() - 1], &config(32)).assert_failed(1, "cut short");

    let mut crowded = config(17);
    crowded["boot-source"]["initrd_path"] = json!("initrd");
    boot(&kernel, &crowded).assert_failed(1, "the initrd does not fit");

    boot(&kernel, &config(16)).assert_failed(1, "the kernel does not fit");
    let bz_image = guests::bz_image("", &[guests::reset()]);
    boot(&bz_image, &config(15)).assert_failed(1, "the kernel does not fit");
    let mut odd = config(33);
    odd["machine-config"]["huge_pages"] = json!("2M");
    boot(&kernel, &odd).assert_failed(1, "must be even");
    // No host sets 64 TiB aside.
    odd["machine-config"]["mem_size_mib"] = json!(64 << 20);
    boot(&kernel, &odd).assert_failed(1, "vm.nr_hugepages");
}

#[test]
fn a_kernel_s_headers_are_heeded() {
    require_kvm!();
    let refuses = |kernel: &[u8], fields: &[(usize, &[u8])], cause| {
        let mut kernel = kernel.to_vec();
        fields.iter().for_each(|(at, bytes)| kernel[*at..][..bytes.len()].copy_from_slice(bytes));
        Directory::new().with("kernel", kernel).boot(&config(32)).assert_failed(1, cause);
    };
    let bz_image = guests::bz_image("", &[guests::reset()]);
    // syssize; cmdline_size; kernel_alignment and relocatable_kernel.
    refuses(&bz_image, &[(0x1f4, &[0, 1])], "shorter than its setup header says");
    refuses(&bz_image, &[(0x238, &[5, 0])], "this kernel takes at most 5");
    refuses(&bz_image, &[(0x230, &[0, 0, 0, 4, 1])], "the kernel does not fit");

    let kernel = elf(&[guests::reset()]);
    // e_machine, for AArch64.
    refuses(&kernel, &[(18, &[183])], "it is not for x86-64");
    // e_phoff and e_phnum, for a new table with a second segment that is all zeros.
    let zeros = [1, 0, 0, 31 << 20, 0, 2 << 20, 1].map(u64::to_le_bytes);
    let longer = [&kernel, &kernel[64..120], zeros.as_flattened()].concat();
    refuses(&longer, &[(32, &kernel.len().to_le_bytes()), (56, &[2])], "the kernel does not fit");
}

#[test]
fn transparent_huge_pages_are_asked_for_all_of_the_memory() {
    require_kvm!();
    if !fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap() {
        return skip("the host has no transparent huge pages");
    }
    let vmm = with_kernel(&[guests::halt()]).spawn(&[]);
    let mut config = config(50);
    config["machine-config"]["huge_pages"] = json!("Transparent");
    vmm.connect().start(&config).assert_done();
    let mappings = fs::read_to_string(format!("/proc/{}/smaps", vmm.child.id())).unwrap();
    let mut ram = mappings.lines().skip_while(|line| !line.ends_with(" 51200 kB"));
    let flags = ram.find(|line| line.starts_with("VmFlags:")).unwrap();
    assert!(flags.contains(" hg"), "{flags}");
}

#[test]
fn a_guest_runs_on_the_pool_of_huge_pages() {
    if !hushfire_host::testing::is_lab() {
        return skip("the pool is changed only in the lab");
    }
    fs::write("/proc/sys/vm/nr_hugepages", "16").unwrap();
    let mut config = config(32);
    config["machine-config"]["huge_pages"] = json!("2M");
    assert_eq!(with_kernel(&[guests::reset()]).boot(&config).code, Some(0));
    config["machine-config"]["mem_size_mib"] = json!(34);
    with_kernel(&[guests::reset()]).boot(&config).assert_failed(1, "vm.nr_hugepages");
}

#[test]
fn a_terminal_is_the_guest_s_until_the_vm_ends() {
    require_kvm!();
    let (mut keyboard, mut terminal) = (0, 0);
    // SAFETY: The call writes only the two locals, and nothing else owns the descriptors it opens.
    let (mut keyboard, terminal) = unsafe {
        let (name, mode, size) = (ptr::null_mut(), ptr::null(), ptr::null());
        assert_eq!(libc::openpty(&mut keyboard, &mut terminal, name, mode, size), 0);
        (File::from_raw_fd(keyboard), File::from_raw_fd(terminal))
    };
    // SAFETY: `termios` is integers, for which zeros are valid, and the call writes only that.
    let echoes = || unsafe {
        let mut mode: libc::termios = std::mem::zeroed();
        assert_eq!(libc::tcgetattr(terminal.as_raw_fd(), &mut mode), 0);
        mode.c_lflag & libc::ECHO != 0
    };
    let directory = with_kernel(&[guests::await_ctrl_c(), guests::reset()])
        .with("vm.json", config(32).to_string());
    let child = Command::new(env!("CARGO_BIN_EXE_firecracker"))
        .args(["--no-api", "--config-file", "vm.json"])
        .current_dir(directory.path(""))
        .stdin(terminal.try_clone().unwrap())
        .spawn()
        .unwrap();
    let mut vmm = Firecracker { child, directory };
    eventually("the terminal to stop echoing", || (!echoes()).then_some(()));
    keyboard.write_all(b"\x03").unwrap();
    assert!(eventually("the process to exit", || vmm.child.try_wait().unwrap()).success());
    assert!(echoes());
}

#[test]
fn every_vcpu_can_be_paused_and_resumed() {
    require_kvm!();
    let vmm = with_kernel(&[guests::halt()]).spawn(&[]);
    let mut client = vmm.connect();
    let patch = |state| json!({"state": state}).to_string();
    client.ask("PATCH /vm", patch("Paused")).assert_fault("before starting");
    let mut config = config(32);
    config["machine-config"]["vcpu_count"] = json!(32);
    client.start(&config).assert_done();
    for (asked, state) in [("Paused", "Paused"), ("Resumed", "Running")].repeat(2) {
        // Asking twice does no harm.
        client.ask("PATCH /vm", patch(asked)).assert_done();
        client.ask("PATCH /vm", patch(asked)).assert_done();
        assert_eq!(client.get("/")["state"], state);
    }
}
