//! `hushfire zygote build` from each kind of source, and `hushfire run` on what it builds.

#[path = "../common/mod.rs"]
mod common;
mod container;
mod packages;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::{hushfire, succeeds};
use tempfile::TempDir;

/// A working directory with a cache of its own, and a function that evaluates its input.
struct Project(TempDir);

impl Project {
    fn new() -> Self {
        let project = Self(tempfile::tempdir().unwrap());
        project.write("f.py", "import os, sys\ndef handler(code): return eval(code)");
        project
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(&name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn hushfire(&self, arguments: &str) -> Command {
        let mut command = hushfire(arguments.split(' '));
        command.current_dir(&self.0).env("XDG_CACHE_HOME", self.path("cache"));
        command
    }

    /// Builds the file `zygote`.
    fn build(&self, arguments: &str) -> Command {
        self.hushfire(&format!("zygote build --output zygote {arguments}"))
    }

    #[track_caller]
    fn evaluate(&self, arguments: &str, code: &str) -> String {
        let mut run = self.hushfire(&format!("run f.py --simulate {arguments} --input"));
        succeeds(run.arg(format!("{code:?}"))).trim_end().into()
    }
}
