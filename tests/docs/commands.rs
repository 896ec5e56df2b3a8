//! Runs each block of commands as it is printed. A page's script in `pages` supplies what its prose
//! takes for granted, and names the commands that cannot run here. `reader.sh` has its verbs.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hushfire_host::testing::skip;

use crate::manual::{Page, ROOT};

/// One that was built beside `hushfire`.
pub fn program(name: &str) -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_hushfire")).with_file_name(name)
}

fn has_commands(language: &str) -> bool {
    matches!(language, "sh" | "console")
}

/// The lines that a reader types, and those that the page shows in answer.
fn split(language: &str, block: &str) -> (String, String) {
    let (mut typed, mut shown) = (String::new(), String::new());
    for line in block.split_inclusive('\n') {
        let is_typed = language != "console" || typed.ends_with("\\\n");
        match line.strip_prefix("$ ").or(is_typed.then_some(line)) {
            Some(command) => typed += command,
            None => shown += line,
        }
        // A reader is slower than a server's start.
        if line.split(" #").next().unwrap().trim_end().ends_with(" &") {
            typed += "await_listener\n";
        }
    }
    (typed, shown)
}

fn follow(name: &str) {
    if fs::metadata("/proc/self").unwrap().uid() != 0 {
        return skip("a page runs in namespaces of its own, which need root");
    } else if hushfire_host::kvm().is_err() || !program("xtask").exists() {
        return skip("the pages need /dev/kvm, and the build of `cargo xtask`");
    }
    let name = name.replace('_', "-");
    let page = Page::all().into_iter().find(|it| it.name().to_lowercase() == name).unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let blocks = scratch.path().join("blocks");
    fs::create_dir(&blocks).unwrap();
    let file = |index: usize, kind: &str| blocks.join(format!("{index}.{kind}"));
    for (index, (language, block)) in page.blocks.iter().enumerate() {
        let (typed, shown) = split(language, block);
        fs::write(file(index, "typed"), typed).unwrap();
        fs::write(file(index, "shown"), shown).unwrap();
    }

    let mut reader = Command::new("unshare");
    reader.args(["--mount", "--pid", "--kill-child", "--mount-proc", "timeout", "400", "bash"]);
    reader
        .arg(format!("{ROOT}/tests/docs/reader.sh"))
        .arg(format!("{ROOT}/tests/docs/pages/{name}.sh"));
    reader.env("programs", program("")).env("blocks", &blocks).current_dir(&scratch);
    let ended = reader.stdin(Stdio::null()).output().unwrap();
    let output = |index| fs::read(file(index, "output")).ok();
    let outputs: Vec<_> = (0..page.blocks.len()).filter_map(output).chain([ended.stderr]).collect();
    assert!(ended.status.success(), "{}", String::from_utf8_lossy(&outputs.concat()));
    for (index, (language, block)) in page.blocks.iter().enumerate() {
        assert!(!has_commands(language) || output(index).is_some(), "nothing has run:\n{block}");
    }
    fs::read_to_string(blocks.join("skipped")).unwrap_or_default().lines().for_each(skip);
}

macro_rules! pages {
    ($($name:ident)*) => {
        const PAGES: &[&str] = &[$(stringify!($name)),*];
        $(#[test] fn $name() { follow(stringify!($name)) })*
    };
}

pages! {
    api attestation broker chains cli confidential_linux deploying development executables fleets
    functions fuzzing hostile_host jailer kubernetes linux maintenance mmds models moving nodejs
    nomad openwhisk outside performance readme scale sdk serve services snapshots tenants zygotes
}

#[test]
fn every_page_with_commands_is_followed() {
    for page in Page::all().iter().filter(|it| it.blocks.iter().any(|it| has_commands(&it.0))) {
        let name = page.name().to_lowercase().replace('-', "_");
        assert!(PAGES.contains(&&*name), "{name}");
    }
}
