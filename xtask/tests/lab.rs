//! A command in the lab behaves as it does on the host. Each test boots one lab.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

fn lab() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_xtask"));
    command.args(["lab", "--"]).stdin(Stdio::null());
    command
}

#[test]
fn arguments_environment_and_directory_arrive_unchanged() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut words = ["", "--", "'", "$(reboot)", "a\nb", "\\", "*", "^!"].map(Vec::from).to_vec();
    words.extend((0..50).map(|_| (0..20).map(|_| random.u8(1..)).collect()));
    let words = words.iter().map(|word| OsStr::from_bytes(word));
    let directory = tempfile::Builder::new().prefix("it's \"$here\"").tempdir().unwrap();
    symlink("/bin/sh", directory.path().join("a=b")).unwrap();

    let script = r#"printf '[%s]' "$@" "$(pwd -P)"; grep -az ^odd /proc/$$/environ | sort -z"#;
    let observe = |command: &mut Command| {
        command.args(["-c", script, "sh"]).args(words.clone()).current_dir(&directory);
        command.envs(words.clone().enumerate().map(|(n, word)| (format!("odd name-{n}"), word)));
        command.output().unwrap()
    };
    let on_host = observe(&mut Command::new("/bin/sh"));
    assert!(on_host.status.success() && on_host.stdout.len() > 2000, "{on_host:?}");
    assert_eq!(observe(lab().arg("./a=b")), on_host);
}

#[test]
fn streams_are_whole_and_separate_and_the_status_is_kept() {
    let mut input = vec![0; 1 << 20];
    fastrand::Rng::with_seed(2).fill(&mut input);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, &input).unwrap();

    let script = "cat; printf warning >/dev/stderr; sleep 1000 & exit 42";
    let output =
        lab().args(["sh", "-c", script]).stdin(File::open(&file).unwrap()).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "warning");
    assert!(output.stdout == input, "{} bytes came back", output.stdout.len());
    assert_eq!(output.status.code(), Some(42));
}

#[test]
fn has_kvm_and_the_hosts_files_but_its_own_temporary_directory() {
    let directory = tempfile::tempdir_in("/tmp").unwrap();
    fs::write(directory.path().join("in"), "from the host").unwrap();
    let script = r#"test -c /dev/kvm && cp in out && stat -fc %T "$TMPDIR" && kill -TERM $$"#;
    let output = lab().args(["sh", "-c", script]).current_dir(&directory).output().unwrap();
    assert_eq!((output.stdout.as_slice(), output.status.code()), (&b"tmpfs\n"[..], Some(128 + 15)));
    assert_eq!(fs::read(directory.path().join("out")).unwrap(), b"from the host");
}

#[test]
fn no_process_outlives_its_caller() {
    let script = "echo started; sleep 1000";
    let mut caller = lab().args(["sh", "-c", script]).stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(caller.stdout.take().unwrap()).lines().next();
    let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", caller.id()));
    // Harsher than Ctrl-C: the caller has no chance to tidy up.
    caller.kill().unwrap();
    caller.wait().unwrap();

    assert_eq!(line.unwrap().unwrap(), "started");
    let children = children.unwrap();
    assert_eq!(children.split_whitespace().count(), 2, "the emulator and the file server");
    let is_running = |pid| fs::read_link(format!("/proc/{pid}/exe")).is_ok();
    let ended = (0..300).any(|_| {
        sleep(Duration::from_millis(100));
        !children.split_whitespace().any(is_running)
    });
    assert!(ended, "still running: {children}");
}
