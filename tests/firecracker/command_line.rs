//! Flags, exit codes and the config file.

use serde_json::json;

use crate::harness::Directory;

#[test]
fn the_version_starts_as_firecrackers_does() {
    let ended = Directory::new().spawn(&["--version"]).wait();
    assert!(ended.output().starts_with(b"Firecracker v1."));
}

#[test]
fn bad_arguments_exit_with_153() {
    for (arguments, cause) in [
        (&["--no-api"][..], "--config-file"),
        (&["--id", "no_underscores"], "letters, digits and hyphens"),
        (&["--id", &"x".repeat(65)], "1 to 64"),
        (&["--enable-pci"], "`--enable-pci` is not supported"),
        (&["--seccomp-filter", "filter.bpf"], "`--seccomp-filter` is not supported"),
        (&["--mmds-size-limit=-1"], "--mmds-size-limit"),
        (&["--start-time-us", "soon"], "--start-time-us"),
    ] {
        Directory::new().spawn(arguments).wait().assert_failed(153, cause);
    }
}

#[test]
fn a_socket_that_exists_is_not_replaced() {
    Directory::new().with("api.sock", "").spawn(&[]).wait().assert_failed(1, "exists already");
}

#[test]
fn a_config_file_that_cannot_be_used_exits_with_1() {
    let run = |directory: Directory| directory.spawn(&["--config-file", "vm.json"]).wait();
    run(Directory::new()).assert_failed(1, "config file \"vm.json\": No such file");
    run(Directory::new().with("vm.json", "{\n,")).assert_failed(1, "line 2");
    run(Directory::new().with("vm.json", vec![b' '; 2 << 20])).assert_failed(1, "larger than");
}

#[test]
fn a_misspelt_sev_config_boots_nothing() {
    for key in ["sev_config", "SEV-Config", "sevconfg", "confidential"] {
        let config = json!({"boot-source": {"kernel_image_path": "kernel"}, key: {"snp": true}});
        Directory::new()
            .boot(&config)
            .assert_failed(1, &format!("{key:?} looks like `sev-config`"));
    }
}

#[test]
fn any_other_unknown_key_gets_one_line_in_the_log() {
    let ended = Directory::new().boot(&json!({"com\nment": 1}));
    let log = String::from_utf8(ended.stdout).unwrap();
    let (time, rest) = log.split_once(' ').unwrap();
    assert_eq!(time.replace(|c: char| c.is_ascii_digit(), "0"), "0000-00-00T00:00:00.000000000");
    let warning = "Ignoring the config file's unknown key \"com\\nment\"";
    assert_eq!(rest, format!("[anonymous-instance:main] {warning}\n"));
}
