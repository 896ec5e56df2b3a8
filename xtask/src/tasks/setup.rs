//! Installs what a task needs and the host lacks. Each function is silent if nothing is missing.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use hushfire_lab::{Emulator, Error, Lab};

use super::step;
use super::workspace::Workspace;

pub fn python() -> Result<()> {
    require("python3", &["--version"], "python3")
}

/// Python, with what it takes to install packages.
pub fn pip() -> Result<()> {
    python()?;
    require("python3", &["-m", "pip", "--version"], "python3-pip")?;
    require("python3", &["-c", "import ensurepip"], "python3-venv")
}

/// The package of the server itself adds only a link to this program, and starts a daemon.
pub fn redis() -> Result<()> {
    require_file("/usr/bin/redis-check-rdb", "redis-tools")
}

pub fn ip() -> Result<()> {
    require("ip", &["-Version"], "iproute2")
}

/// Installs Debian's `package` unless `program` succeeds with `arguments`.
pub fn require(program: &str, arguments: &[&str], package: &str) -> Result<()> {
    let probe = Command::new(program).args(arguments).output();
    if probe.is_ok_and(|output| output.status.success()) { Ok(()) } else { install(package) }
}

/// Installs Debian's `package` unless `file` exists.
pub fn require_file(file: &str, package: &str) -> Result<()> {
    if Path::new(file).exists() { Ok(()) } else { install(package) }
}

pub fn lab() -> Result<Lab> {
    let mut installed = None;
    while let Err(Error::MissingPackage(package)) = Emulator::find()
        && installed.replace(package) != Some(package)
    {
        install(package)?;
    }
    if Lab::is_downloaded() {
        return Ok(Lab::set_up()?);
    }
    step::narrate("Downloading the lab's kernel to the cache", || Ok(Lab::set_up()?))
}

/// Returns the `bin` of a virtual environment that has the packages in `python-tools.txt`.
pub fn python_tools(workspace: &Workspace) -> Result<PathBuf> {
    let pins = workspace.root.join("xtask/python-tools.txt");
    let environment = hushfire_host::cache_directory().ok_or(Error::NoCache)?.join("python-tools");
    let tools = environment.join("bin");
    // Written last, so that an interrupted installation is done again.
    let installed_pins = environment.join("pins.txt");
    if fs::read(&installed_pins).ok() == Some(fs::read(&pins)?) && tools.join("python").exists() {
        return Ok(tools);
    }
    pip()?;
    step::narrate("Installing Python's tools in the cache", || {
        step::execute(Command::new("python3").args(["-m", "venv", "--clear"]).arg(&environment))?;
        step::execute(Command::new(tools.join("pip")).args(["install", "-qr"]).arg(&pins))?;
        Ok(fs::copy(&pins, &installed_pins)?)
    })?;
    Ok(tools)
}

/// Returns the `bin` of conda-forge's `package`, or `None` if it takes a micromamba that is missing.
pub fn conda(package: &str, version: &str) -> Result<Option<PathBuf>> {
    let cache = hushfire_host::cache_directory().ok_or(Error::NoCache)?.join("conda");
    let environment = cache.join(format!("{package}-{version}"));
    // Written last, so that an interrupted installation is done again.
    let installed = environment.join("installed");
    if !installed.exists() {
        if Command::new("micromamba").arg("--version").output().is_err() {
            return Ok(None);
        }
        // It refuses a directory that it did not finish, and at first there is none.
        let _ = fs::remove_dir_all(&environment);
        let mut create = Command::new("micromamba");
        create.args(["create", "--yes", "--quiet", "--override-channels", "--channel=conda-forge"]);
        create.arg("--prefix").arg(&environment).arg(format!("{package}=={version}"));
        let title = format!("Installing {package} {version} in the cache");
        step::command(&title, create.stdin(Stdio::null()).stdout(io::stderr()))?;
        fs::write(installed, "")?;
    }
    Ok(Some(environment.join("bin")))
}

pub fn is_root() -> Result<bool> {
    Ok(fs::metadata("/proc/self")?.uid() == 0)
}

fn install(package: &str) -> Result<()> {
    ensure!(
        Path::new("/usr/bin/apt-get").exists(),
        "this needs what Debian calls `{package}`, and there is no apt-get to install it with"
    );
    let is_root = is_root()?;
    step::narrate(&format!("Installing {package}"), || {
        let apt_get = |arguments: &[&str]| {
            let mut command = Command::new(if is_root { "apt-get" } else { "sudo" });
            command.args((!is_root).then_some("apt-get")).arg("-qq").args(arguments);
            // Our standard input and output may be meant for a command in the lab.
            command.stdin(Stdio::null()).stdout(io::stderr());
            eprintln!("    This needs root: {}", step::typed(&command));
            step::execute(&mut command)
        };
        // One unreachable source fails the update, which matters only if it had the package.
        if let Err(error) = apt_get(&["update"]) {
            eprintln!("    {error:#}");
        }
        apt_get(&["install", "--no-install-recommends", package])
    })
}
