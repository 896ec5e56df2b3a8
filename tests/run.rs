//! `hushfire run`, as a user meets it.

mod common;

use std::io::{BufRead, BufReader};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use common::{TIMEOUT, fails, hushfire, succeeds, text};
use tempfile::TempDir;

const ECHO: &str = "def handler(event):\n    return event\n";
const ENDLESS: &str = "def handler(event):\n    while True:\n        pass\n";

/// A directory with a function in `f.py`, and an empty `tmp`.
struct Project(TempDir);

impl Project {
    fn new(source: impl AsRef<[u8]>) -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        fs::create_dir(project.0.path().join("tmp")).unwrap();
        project.write("f.py", source);
        project
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// `hushfire run f.py --simulate`, as the leader of a process group.
    fn run(&self, arguments: &[&str]) -> Command {
        let mut command = hushfire(["run", "f.py", "--simulate"].iter().chain(arguments));
        if !arguments.contains(&"--timeout") {
            command.args(["--timeout", &TIMEOUT.as_secs().to_string()]);
        }
        command.current_dir(&self.0).env("TMPDIR", self.0.path().join("tmp")).process_group(0);
        command
    }
}

/// Every test checks that its runs left no file.
impl Drop for Project {
    fn drop(&mut self) {
        let left: Vec<_> = fs::read_dir(self.0.path().join("tmp")).unwrap().collect();
        assert!(left.is_empty() || thread::panicking(), "{left:?}");
    }
}

/// How many processes of a group are alive.
fn alive_in(group: u32) -> usize {
    let stats = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path().join("stat"));
    let is_member = |stat: &String| {
        let fields: Vec<_> = stat.rsplit(") ").next().unwrap().split(' ').collect();
        matches!(fields[..], [state, _, its, ..] if state != "Z" && its == group.to_string())
    };
    stats.filter_map(|path| fs::read_to_string(path).ok()).filter(is_member).count()
}

#[test]
fn hello_prints_its_result_alone_and_leaves_no_process() {
    let project = Project::new(include_str!("../examples/hello.py"));
    let mut command = project.run(&["--input", r#"{"name":"Ada"}"#]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (group, output) = (child.id(), child.wait_with_output().unwrap());
    assert!(text(&output.stderr).contains("nothing was protected"), "{output:?}");
    assert_eq!(text(&output.stdout), "{\"greeting\":\"Hello, Ada!\"}\n");
    assert!(output.status.success());
    assert_eq!(alive_in(group), 0);
}

#[test]
fn what_a_function_prints_goes_to_standard_error() {
    let project = Project::new("print('loading')\ndef handler(event):\n    print('called')\n");
    let output = project.run(&[]).output().unwrap();
    assert_eq!(text(&output.stdout), "null\n");
    assert!(text(&output.stderr).contains("loading\ncalled\n"), "{output:?}");
}

#[test]
fn an_exception_shows_its_traceback() {
    let project = Project::new("def handler(event):\n    raise ValueError('no luck')\n");
    let words = ["Traceback", "/f.py\", line 2", "raise ValueError", "ValueError: no luck"];
    fails(&mut project.run(&[]), 1, &words);
}

#[test]
fn a_segfault_is_a_crash() {
    let project = Project::new("import ctypes\ndef handler(event):\n    ctypes.string_at(8)\n");
    fails(&mut project.run(&[]), 1, &["crashed", "segmentation fault"]);
}

#[test]
fn an_endless_loop_is_aborted() {
    fails(&mut Project::new(ENDLESS).run(&["--timeout", "0.5"]), 1, &["aborted", "deadline"]);
}

#[test]
fn exhausting_memory_is_an_abort_that_cannot_be_caught() {
    let project = Project::new(
        "def handler(event):
    try:
        return len([b'x' * (1 << 20) for _ in range(1024)])
    except BaseException:
        return 'caught'
",
    );
    fails(&mut project.run(&["--memory", "128"]), 1, &["aborted", "memory"]);
}

#[test]
fn a_file_that_is_no_function_is_explained() {
    fails(&mut Project::new("x = 1\n").run(&[]), 1, &["f.py has no handler"]);
    fails(&mut Project::new("def handler(:\n").run(&[]), 1, &["SyntaxError", "line 1"]);
}

#[test]
fn a_result_has_to_be_json() {
    let project = Project::new("def handler(event):\n    return {1, 2}\n");
    fails(&mut project.run(&[]), 1, &["the result is not JSON", "set"]);
}

#[test]
fn bad_usage_is_refused_before_anything_boots() {
    let project = Project::new(ECHO);
    project.write("latin1.json", b"\"caf\xe9\"");
    fs::File::create(project.0.path().join("huge.json")).unwrap().set_len(1 << 40).unwrap();
    for (arguments, cause) in [
        (["--input", "{name: Ada}"], "the input is not JSON: key must be a string at line 1"),
        (["--input", "1 2"], "the input is not JSON"),
        (["--input-file", "latin1.json"], "not UTF-8"),
        (["--input-file", "missing.json"], "missing.json"),
        (["--input-file", "huge.json"], "larger than"),
        (["--timeout", "nan"], "give seconds"),
        (["--memory", "0"], "--memory"),
        (["--min-tcb", "spn=1"], "the parts are"),
    ] {
        // A boot would need the temporary directory.
        fails(project.run(&arguments).env("TMPDIR", "missing"), 2, &[cause]);
    }
    fails(&mut hushfire(["run", "missing.py", "--simulate"]), 2, &["missing.py"]);
    let no_certificate = ["run", "f.py", "--cert", "f.py", "--min-tcb", "snp=1"];
    fails(hushfire(no_certificate).current_dir(&project.0), 2, &["X.509"]);
    fails(&mut project.run(&["--python", "no-such-python"]), 2, &["no-such-python"]);
}

#[test]
fn without_snp_nothing_falls_back_to_simulation() {
    if hushfire_host::has_snp() {
        return common::skip("this host has SEV-SNP");
    }
    let hello = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/hello.py");
    fails(&mut hushfire(["run", hello]), 3, &["SNP", "--simulate"]);
}

#[test]
fn files_saved_on_windows_work() {
    let project = Project::new(format!("\u{feff}{}", ECHO.replace('\n', "\r\n")));
    let input = "\u{feff}[\r\n\"Zoë\"]\r\n";
    project.write("8.json", input);
    project.write("16.json", input.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    for file in ["8.json", "16.json"] {
        assert_eq!(succeeds(&mut project.run(&["--input-file", file])), "[\"Zoë\"]\n");
    }
}

#[test]
fn input_and_output_may_span_many_chunks() {
    let project = Project::new(ECHO);
    let input = format!("\"{}\"\n", "0123456789".repeat(300_000));
    project.write("large.json", &input);
    assert!(succeeds(&mut project.run(&["--input-file", "large.json"])) == input);
}

#[test]
fn no_signal_leaves_a_process_or_a_socket() {
    let project = Project::new(ENDLESS);
    // A terminal sends Ctrl-C to the whole group. The others reach `hushfire` alone.
    for (signal, whole_group) in
        [(libc::SIGINT, true), (libc::SIGTERM, false), (libc::SIGKILL, false)]
    {
        let mut command = project.run(&["--verbose"]);
        // SAFETY: `signal` is async-signal-safe. A shell starts background jobs with SIGINT ignored.
        unsafe {
            command.pre_exec(|| {
                libc::signal(libc::SIGINT, libc::SIG_DFL);
                Ok(())
            })
        };
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut steps = BufReader::new(child.stderr.take().unwrap()).lines();
        assert!(steps.any(|step| step.unwrap().contains("deployed")));
        assert_eq!(alive_in(child.id()), 2);

        let pid = child.id() as libc::pid_t;
        // SAFETY: no memory is involved, and the child is not yet reaped, so its number is ours.
        unsafe { libc::kill(if whole_group { -pid } else { pid }, signal) };
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        let deadline = Instant::now() + Duration::from_secs(60);
        while alive_in(child.id()) > 0 {
            assert!(Instant::now() < deadline, "firecracker outlived signal {signal}");
            thread::sleep(Duration::from_millis(10));
        }
    }
}

#[test]
fn bash_completes_commands_and_options() {
    let script = "source <(hushfire completions bash); COMP_WORDS=(hushfire deploy --keep) COMP_CWORD=2; \
                  _hushfire hushfire --keep deploy; echo $COMPREPLY";
    let mut bash = Command::new("bash");
    assert_eq!(
        succeeds(bash.args(["-c", script]).env("PATH", common::our_path())),
        "--keep-previous\n"
    );
}
