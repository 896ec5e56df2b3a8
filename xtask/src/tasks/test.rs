//! Every lint and test: on the host, then once more in the lab for those that use KVM.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result};

use super::workspace::Workspace;
use super::{clients, kernel, lint, sdk, setup, step};

/// The packages whose integration tests use KVM, and where those are. No other test does.
const KVM_TESTS: [(&str, &str); 2] = [("hushfire", "tests"), ("hushfire-sev", "src/sev/tests")];

/// The exceptions. The second hides KVM and starts a lab, which is too slow inside another.
const WITHOUT_KVM: [&str; 2] = ["attestation", "without_kvm"];
/// These build zygote images or run large wheels, which would take the lab an hour.
const NOT_IN_LAB: [&str; 2] = ["packages", "zygotes"];

/// Installs the programs that tests run.
pub fn set_up(workspace: &Workspace) -> Result<()> {
    setup::pip()?;
    setup::require("curl", &["--version"], "curl")?;
    setup::require("test", &["-d", "/usr/share/zoneinfo/Asia"], "tzdata")?;
    setup::ip()?;
    setup::require("openssl", &["version"], "openssl")?;
    setup::require_file("/usr/sbin/cryptsetup", "cryptsetup-bin")?;
    setup::require("socat", &["-V"], "socat")?;
    setup::python_tools(workspace)?;
    setup::lab().map(drop)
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

/// Cargo hands each test binary to `xtask lab`. Selecting tests by name, and not by package,
/// keeps the features as they were, so these are the very binaries that ran on the host.
fn in_lab(workspace: &Workspace) -> Result<()> {
    let mut cargo = cargo_test(workspace, "--config");
    cargo.arg(format!("target.'cfg(all())'.runner = [{:?}, 'lab', '--']", workspace.xtask));
    for (_, directory) in KVM_TESTS {
        let entries = fs::read_dir(workspace.root.join(directory));
        for entry in entries.with_context(|| format!("cannot list {directory}"))? {
            let path = entry?.path();
            let is_test = path.extension() == Some("rs".as_ref()) || path.join("main.rs").exists();
            let name = path.file_stem().and_then(|name| name.to_str());
            let is_left_out = |name| WITHOUT_KVM.contains(&name) || NOT_IN_LAB.contains(&name);
            if let Some(name) = name.filter(|name| is_test && !is_left_out(*name)) {
                cargo.arg("--test").arg(name);
            }
        }
    }
    eprintln!("Skipping `packages`, `zygotes`, 256 MiB calls and other Pythons: too slow here.");
    step::execute(cargo.args([
        "--",
        "--skip",
        "other_pythons",
        "--skip",
        "large_inputs_and_outputs",
    ]))
}
