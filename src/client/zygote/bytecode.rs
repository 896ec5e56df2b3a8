//! Has the interpreter compile its library and the shim.

use std::collections::BTreeMap;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use super::pack::{SHIM_PATH, guest_library};
use super::survey::Installation;
use super::{Progress, SHIM, ZygoteError, at, verdict};

/// What a process compiled earlier can change the bytes that it writes, so the number of
/// processes must not depend on the machine.
const PROCESSES: usize = 4;

/// Bytecode, by the guest's path of its source.
pub type Bytecode = BTreeMap<PathBuf, Vec<u8>>;

pub fn compile(
    installation: &Installation,
    scratch: &Path,
    mut progress: impl FnMut(Progress),
) -> Result<Bytecode, ZygoteError> {
    let shim = scratch.join("shim.py");
    fs::write(&shim, SHIM).map_err(at(&shim))?;

    let library = guest_library(installation);
    let jobs: Vec<(&Path, PathBuf, PathBuf)> = (installation.library.iter())
        .filter(|(within, _)| within.extension().is_some_and(|extension| extension == "py"))
        .map(|(within, source)| (source, library.join(within)))
        .chain([(&shim, SHIM_PATH.into())])
        .enumerate()
        .map(|(index, (source, guest))| (&**source, guest, scratch.join(index.to_string())))
        .collect();

    let executable = &installation.executable;
    let (dots, dots_writer) = io::pipe().map_err(at(executable))?;
    let mut children = Vec::new();
    for process in 0..PROCESSES {
        let share: Vec<_> = jobs.iter().skip(process).step_by(PROCESSES).collect();
        let list = scratch.join(format!("{process}.json"));
        let start = || {
            fs::write(&list, serde_json::to_vec(&share)?)?;
            compiler(executable).arg(&list).stdout(dots_writer.try_clone()?).spawn()
        };
        children.push(start().map_err(at(executable))?);
    }
    drop(dots_writer);

    let total = jobs.len() as u64;
    for (done, _) in (1..).zip(BufReader::new(dots).bytes().map_while(Result::ok)) {
        progress(Progress { done, total });
    }
    let outputs: Vec<_> = children.into_iter().map(|child| child.wait_with_output()).collect();
    for output in outputs {
        verdict(output.map_err(at(executable))?)
            .map_err(|reason| ZygoteError::Failed { path: executable.clone(), reason })?;
    }
    let compiled = jobs.into_iter().filter(|(_, _, output)| output.exists());
    compiled
        .map(|(_, guest, output)| Ok((guest, fs::read(&output).map_err(at(&output))?)))
        .collect()
}

fn compiler(executable: &Path) -> Command {
    let mut command = Command::new(executable);
    // `-I` would also ignore the hash seed, which fixes the order of constant sets.
    command.env_clear().env("PYTHONHASHSEED", "0").current_dir("/");
    command.envs(env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
    command.args(["-S", "-B", "-Xutf8", "-Wignore", "-c", include_str!("bytecode.py")]);
    command.stdin(Stdio::null()).stderr(Stdio::piped());
    command
}
