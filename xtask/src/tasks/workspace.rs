//! Where the sources and the builds are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub struct Workspace {
    pub root: &'static Path,
    /// This program. Asked for early, since a later build may replace the file.
    pub xtask: PathBuf,
    pub target: PathBuf,
}

impl Workspace {
    pub fn locate() -> Result<Self> {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).parent().context("xtask has no parent")?;
        let xtask = env::current_exe()?;
        // Cargo put this program in TARGET/debug, wherever its settings say that TARGET is.
        let target = xtask.ancestors().nth(2).context("run this as `cargo xtask`")?.to_owned();
        Ok(Self { root, xtask, target })
    }

    /// Cargo, at the workspace's root, with the words of `arguments`.
    pub fn cargo(&self, arguments: &str) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.current_dir(self.root).args(arguments.split_whitespace());
        cargo
    }

    pub fn release_binary(&self, name: &str) -> PathBuf {
        self.target.join("release").join(name)
    }
}
