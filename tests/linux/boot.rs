//! Each way to boot, and the machine that Linux then finds. A boot is slow, so each checks much.

use std::time::Duration;
use std::{fs, thread};

use serde_json::json;

use crate::guest::{self, BOOT_ARGS, require_linux};

#[track_caller]
pub fn assert_says(console: &str, lines: &[&str]) {
    for line in lines {
        assert!(console.contains(line), "no {line:?} in:\n{console}");
    }
}

#[test]
fn pvh_boots_with_acpi_threads_and_memory_past_4_gib() {
    require_linux!();
    let mut config = guest::config();
    config["machine-config"] =
        json!({"vcpu_count": 4, "smt": true, "mem_size_mib": 3136, "huge_pages": "Transparent"});
    let script = "
        echo loader $(cat /sys/kernel/boot_params/data | od -An -tx1 -j 0x210 -N 1)
        cd /sys/devices/system/cpu
        echo online $(cat online)
        echo cores $(cat cpu?/topology/thread_siblings_list)
        echo packages $(cat cpu?/topology/physical_package_id)
        echo legacy $(cat /sys/bus/pnp/devices/*/id)
        grep RAM /proc/iomem
        # The lab's emulator hides XSETBV from KVM, which then reports the wrong XSAVE size.
        dmesg | grep -E 'ACPI.*(Error|Warning)|Firmware Bug|WARNING' | grep -v fpu/xstate ||
            echo no complaints";
    let console = guest::with_script(script).boot(&config).console();
    assert_says(
        &console,
        &[
            // What Linux's own PVH entry writes, where we would write ff.
            "loader b0\n",
            "online 0-3\n",
            "cores 0-1 0-1 2-3 2-3\n",
            "packages 0 0 0 0\n",
            "legacy PNP0501 PNP0303\n",
            "100000000-103ffffff : System RAM\n",
            "no complaints\n",
        ],
    );
    assert!(!console.contains("Guest-boot-time"), "{console}");
}

#[test]
fn a_bzimage_boots_and_finds_its_processors_without_acpi() {
    require_linux!();
    let mut config = guest::config();
    config["boot-source"]["kernel_image_path"] = json!(guest::part("bzImage"));
    config["boot-source"]["boot_args"] = json!(format!("{BOOT_ARGS} acpi=off"));
    config["machine-config"]["vcpu_count"] = json!(2);
    let script = "echo $(nproc) processors; grep ttyS0 /proc/interrupts";
    let console = guest::with_script(script).boot(&config).console();
    assert_says(&console, &["2 processors\n", "IO-APIC"]);
}

#[test]
fn an_elf_kernel_without_pvh_is_timed_typed_to_paused_and_shut_down() {
    require_linux!();
    // The same kernel, but for the owner's name in the note that offers PVH.
    let mut kernel = fs::read(guest::part("vmlinux")).unwrap();
    let note = memchr::memmem::find(&kernel, b"\x12\0\0\0Xen\0").unwrap();
    kernel[note + 4] = b'-';
    let mut config = guest::config();
    config["boot-source"]["kernel_image_path"] = json!("kernel");
    let script = "
        echo loader $(cat /sys/kernel/boot_params/data | od -An -tx1 -j 0x210 -N 1)
        read line
        echo got ${#line} bytes
        while true; do echo tick; usleep 20000; done";
    let mut vmm = guest::with_script(script).with("kernel", kernel).spawn(&["--boot-timer"]);
    let mut client = vmm.connect();
    client.start(&config).assert_done();
    vmm.await_output("loader ff\n");
    assert_says(&vmm.output(), &["Guest-boot-time = ", " CPU ms\n"]);

    // Many times the UART's FIFO.
    vmm.type_in(&format!("{}\n", "x".repeat(1000)));
    vmm.await_output("got 1000 bytes\ntick\n");

    client.ask("PATCH /vm", r#"{"state": "Paused"}"#).assert_done();
    let paused = vmm.output();
    thread::sleep(Duration::from_millis(500));
    assert_eq!(vmm.output(), paused);
    client.ask("PATCH /vm", r#"{"state": "Resumed"}"#).assert_done();
    vmm.await_output(&"tick\n".repeat(paused.matches("tick\n").count() + 2));

    client.put("/actions", &json!({"action_type": "SendCtrlAltDel"})).assert_done();
    assert_eq!(vmm.wait().code, Some(0));
}

#[test]
fn a_kernel_too_large_for_the_memory_is_named() {
    require_linux!();
    for kernel in ["vmlinux", "bzImage"] {
        let mut config = guest::config();
        config["boot-source"]["kernel_image_path"] = json!(guest::part(kernel));
        config["machine-config"]["mem_size_mib"] = json!(20);
        guest::with_script("").boot(&config).assert_failed(1, "the kernel does not fit");
    }
}
