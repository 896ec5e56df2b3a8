//! Many calls to a node while things fail. tests/soak does the work.

use std::process::Command;

use anyhow::{Result, ensure};
use hushfire_host::scratch_cgroup::ScratchCgroup;

use super::workspace::Workspace;
use super::{release, sdk, setup, step};

pub fn run(workspace: &Workspace, calls: u64, seed: u64) -> Result<()> {
    ensure!(setup::is_root()?, "the soak needs root, for its namespaces and the node's jails");
    setup::ip()?;
    release::build(workspace)?;
    sdk::release(workspace)?;
    let packages = sdk::install(workspace, &workspace.target.join("wheels"))?;
    let mut python = Command::new("unshare");
    python.args(["--mount", "--net", "python3", "-B"]).env("PYTHONPATH", packages);
    python.arg(workspace.root.join("tests/soak/soak.py")).arg(workspace.release_binary("hushfire"));
    let cgroup = ScratchCgroup::v1(&["memory"]).or_else(|_| ScratchCgroup::v2())?;
    python.args(&cgroup.paths).args([calls, seed].map(|it| it.to_string()));
    step::command("Soaking", &mut python)
}
