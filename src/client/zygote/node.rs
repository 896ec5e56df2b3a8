//! The image of a Node.js on this machine. Packages are not in it: they travel with the function.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::cache::Stamp;
use super::draft::{add_system, replace};
use super::interpreter::output_of;
use super::libraries::{LOADER, add_from_host, shell, trace};
use super::{Zygote, ZygoteError, locate, pack};
use crate::files::{Content, Files, at};

/// What to use when the user names none.
pub const DEFAULT_NODE: &str = "node";

const SHIMS: [(&str, &str); 2] = [
    ("/usr/lib/hushfire/node.js", include_str!("../../../trusted-monitor/shims/node.js")),
    (
        "/usr/lib/hushfire/generators.js",
        include_str!("../../../trusted-monitor/shims/generators.js"),
    ),
];
const PROGRAM: &str = "/usr/bin/node";
const COMMAND: [&str; 5] = [
    PROGRAM,
    // Threads take turns only at system calls, so a hot loop would wait in vain for a compiler's.
    "--single-threaded",
    "--v8-pool-size=1",
    // As on a large machine. Less promotes more objects, and each of those takes a fresh page.
    "--max-semi-space-size=16",
    SHIMS[0].0,
];
const ENVIRONMENT: [&str; 3] = ["PATH=/usr/bin", "LD_LIBRARY_PATH=/usr/lib", "UV_USE_IO_URING=0"];

/// What prebuilt native addons take for granted.
const FOR_ADDONS: &str = "libgcc_s.so.1 libstdc++.so.6 libdl.so.2 libpthread.so.0 libresolv.so.2 \
                          librt.so.1 libutil.so.1";

/// Prints the executable, then the parts of itself that a distribution's build keeps in files.
const SURVEY: &str = "
    if (parseInt(process.versions.node) < 18 || process.arch != 'x64') {
        console.error('it is', process.version, 'on', process.arch);
        process.exit(1);
    }
    const parts = process.config.target_defaults.defines.filter((it) => /^NODE_SHARED_BUILTIN/.test(it));
    console.log([process.execPath, ...parts.map((it) => it.split(/=\"?|\"/)[1])].join('\\n'));";

/// The executable behind `command`, which may be a version manager's launcher.
pub fn executable(command: &Path) -> Result<PathBuf, ZygoteError> {
    let found = locate::on_path(command).map_err(|_| unsupported(command, "it is not on PATH"))?;
    let target = found.canonicalize().map_err(at(&found))?;
    if locate::is_interpreter(&target, DEFAULT_NODE)? { Ok(target) } else { Ok(survey(&found)?.0) }
}

/// All that decides the image, but for the host's files.
pub fn key() -> impl Iterator<Item = &'static str> {
    SHIMS.map(|(_, source)| source).into_iter().chain(COMMAND).chain(ENVIRONMENT)
}

/// Writes the image to `path`. It is up to date for as long as the stamps hold.
pub fn write(executable: &Path, path: &Path) -> Result<(Zygote, Vec<Stamp>), ZygoteError> {
    let (executable, parts) = survey(executable)?;
    let mut wanted = shell()?;
    wanted.extend(trace(Command::new(LOADER).arg(&executable), FOR_ADDONS.as_ref())?);
    wanted.push((PROGRAM.into(), executable));
    wanted.extend(parts.into_iter().chain([LOADER.into()]).map(|it| (it.clone(), it)));

    let mut files = Files::new();
    add_system(&mut files, PROGRAM.as_ref());
    let stamps = add_from_host(&mut files, wanted)?;
    for (guest, source) in SHIMS {
        replace(&mut files, guest.into(), Content::Bytes(source.as_bytes().into()));
    }
    let digest = pack::write_files(&files, &COMMAND, &ENVIRONMENT, path)?;
    Ok((Zygote { path: path.into(), digest }, stamps))
}

fn survey(node: &Path) -> Result<(PathBuf, Vec<PathBuf>), ZygoteError> {
    let answer = output_of(Command::new(node).env_remove("NODE_OPTIONS").args(["-e", SURVEY]))?;
    let answer = answer.map_err(|reason| unsupported(node, &reason))?;
    let answer = String::from_utf8_lossy(&answer);
    let mut paths = answer.lines().map(PathBuf::from);
    let executable = paths.next().filter(|path| path.is_file());
    let executable = executable.ok_or(unsupported(node, "it does not answer as Node.js does"))?;
    Ok((executable, paths.collect()))
}

fn unsupported(path: &Path, reason: &str) -> ZygoteError {
    ZygoteError::Node { path: path.into(), reason: reason.into() }
}
