//! Every lint and test: on the host, then once more in the lab for those that use KVM.

use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::process::Command;
use std::sync::Mutex;
use std::{fs, iter, thread};

use anyhow::{Context, Result, ensure};
use hushfire_host::sync::lock;

use super::workspace::Workspace;
use super::{clients, cluster, container, kernel, lint, sdk, setup, step};

/// The packages whose integration tests use KVM, and where those are. No other test does.
const KVM_TESTS: [(&str, &str); 2] = [("hushfire", "tests"), ("hushfire-sev", "src/sev/tests")];

/// The exceptions. The second hides KVM and starts a lab, which is too slow inside another.
const WITHOUT_KVM: [&str; 2] = ["attestation", "without_kvm"];
/// These build zygote images, run large wheels or boot many VMs, which would take the lab an hour.
const NOT_IN_LAB: [&str; 15] = [
    "chains",
    "cluster",
    "docs",
    "executables",
    "folders",
    "forking",
    "kubernetes",
    "maintenance",
    "node",
    "packages",
    "processes",
    "python",
    "service",
    "tenants",
    "zygotes",
];
/// Parts of the names of single tests that would take it minutes.
const SKIPPED_IN_LAB: [&str; 1] = ["no_monitor_call_reaches"];

/// Packages of conda-forge, each with its version and the program that `tests/kubernetes` runs.
const KUBERNETES: [(&str, &str, &str); 2] =
    [("kubernetes-server", "1.34.3", "kube-apiserver"), ("etcd", "3.4.16", "etcd")];

/// Installs the programs that tests run.
pub fn set_up(workspace: &Workspace) -> Result<()> {
    setup::pip()?;
    setup::require("curl", &["--version"], "curl")?;
    setup::require("test", &["-d", "/usr/share/zoneinfo/Asia"], "tzdata")?;
    setup::ip()?;
    setup::require("openssl", &["version"], "openssl")?;
    setup::require_file("/usr/sbin/cryptsetup", "cryptsetup-bin")?;
    setup::require("socat", &["-V"], "socat")?;
    setup::require("go", &["version"], "golang-go")?;
    setup::require("node", &["--version"], "nodejs")?;
    setup::redis()?;
    link_kubernetes(workspace)?;
    container::set_up()?;
    cluster::set_up(workspace)?;
    setup::python_tools(workspace)?;
    setup::lab().map(drop)
}

/// Puts the API server and its store in the directory that the tests know as `CARGO_TARGET_TMPDIR`.
fn link_kubernetes(workspace: &Workspace) -> Result<()> {
    let links = workspace.target.join("tmp/kubernetes");
    // The links may be to other versions, and the first time there is no such directory.
    let _ = fs::remove_dir_all(&links);
    fs::create_dir_all(&links)?;
    for (package, version, program) in KUBERNETES {
        if let Some(programs) = setup::conda(package, version)? {
            symlink(programs.join(program), links.join(program))?;
        }
    }
    Ok(())
}

pub fn run(workspace: &Workspace) -> Result<()> {
    set_up(workspace)?;
    lint::run(workspace)?;
    kernel::run(workspace)?;
    clients::run(workspace)?;
    sdk::for_tests(workspace)?;

    step::command("Building the tests", &mut cargo_test(workspace, "--no-run"))?;
    match hushfire_host::kvm() {
        Ok(()) => step::command("Testing on the host", &mut cargo_test(workspace, ""))?,
        Err(error) => {
            eprintln!("Skipping the tests on /dev/kvm itself, which is not usable: {error}");
            step::narrate("Testing what needs no KVM", || without_kvm(workspace))?;
        }
    }
    // By now the tests on the host have built the zygote image, which would be slow in the lab.
    step::narrate("Testing in the lab", || in_lab(workspace))
}

pub fn cargo_test(workspace: &Workspace, arguments: &str) -> Command {
    workspace.cargo(&format!("test --workspace --no-fail-fast {arguments}"))
}

fn without_kvm(workspace: &Workspace) -> Result<()> {
    let each = |flag| KVM_TESTS.map(|(package, _)| format!("{flag} {package}")).join(" ");
    step::execute(&mut cargo_test(workspace, &each("--exclude")))?;
    let rest = |targets| workspace.cargo(&format!("test {} {targets}", each("--package")));
    step::execute(rest("--lib --bins").args(WITHOUT_KVM.map(|name| format!("--test={name}"))))?;
    step::execute(&mut rest("--doc"))
}

/// A lab has one CPU, so as many run at once as the host has.
fn in_lab(workspace: &Workspace) -> Result<()> {
    eprintln!("Skipping {NOT_IN_LAB:?} and {SKIPPED_IN_LAB:?}: too slow here.");
    let queue = Mutex::new(lab_tests(workspace)?.into_iter());
    let next = || lock(&queue).next();
    let work = || -> Vec<_> {
        let failures = iter::from_fn(next).map(|name| one_in_lab(workspace, &name).context(name));
        failures.filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    };
    let failures = thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..count).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|it| it.join().expect("no worker panics")).collect::<Vec<_>>()
    });
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

/// Those with a directory of their own are the longest, and come first.
fn lab_tests(workspace: &Workspace) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for (_, directory) in KVM_TESTS {
        let entries = fs::read_dir(workspace.root.join(directory));
        for entry in entries.with_context(|| format!("cannot list {directory}"))? {
            paths.push(entry?.path());
        }
    }
    paths.retain(|path| path.extension() == Some("rs".as_ref()) || path.join("main.rs").exists());
    paths.sort_by_key(|path| (path.is_file(), path.clone()));
    let names = paths.iter().filter_map(|path| path.file_stem()?.to_str());
    let names = names.filter(|name| !WITHOUT_KVM.contains(name) && !NOT_IN_LAB.contains(name));
    Ok(names.map(String::from).collect())
}

/// Cargo hands the test's binary to `xtask lab`. Selecting it by name, and not by package, keeps
/// the features as they were, so it is the very binary that ran on the host.
fn one_in_lab(workspace: &Workspace, name: &str) -> Result<()> {
    let mut cargo = cargo_test(workspace, "--config");
    cargo.arg(format!("target.'cfg(all())'.runner = [{:?}, 'lab', '--']", workspace.xtask));
    cargo.args(["--test", name, "--"]).args(SKIPPED_IN_LAB.map(|it| format!("--skip={it}")));
    let ended = cargo.output()?;
    io::stderr().write_all(&[ended.stderr, ended.stdout].concat())?;
    ensure!(ended.status.success(), "it failed in the lab");
    Ok(())
}
