//! The lab's kernel, some of its modules and a static BusyBox, unpacked from Debian's packages
//! into the user's cache. Nothing is installed on the host.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, cannot};

/// The suffix is the version of the directory's layout.
const DIRECTORY: &str = "lab-v3";

/// The packages that depend on the current 6.12 cloud kernel, in Debian 12 and in Debian 13.
const KERNEL_METAPACKAGES: [&str; 2] = ["linux-image-6.12-cloud-amd64", "linux-image-cloud-amd64"];

/// What goes into the initramfs.
pub const GUEST_FILES: [&str; 5] = ["busybox", "irqbypass.ko", "kvm.ko", "kvm-amd.ko", "tun.ko"];

/// The directory that holds the parts. If it exists, it is complete.
pub struct Parts(pub PathBuf);

impl Parts {
    pub fn locate() -> Result<Self, Error> {
        Ok(Self(hushfire_host::cache_directory().ok_or(Error::NoCache)?.join(DIRECTORY)))
    }

    pub fn exist(&self) -> bool {
        self.0.is_dir()
    }

    pub fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    pub fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(self.0.join(name))
    }

    pub fn download_once(&self) -> Result<(), Error> {
        if self.exist() {
            return Ok(());
        }
        let in_cache = cannot("write to the cache directory");
        // A fixed name, so that what an interrupted download left is removed by the next one.
        let scratch = self.0.with_extension("partial");
        fs::create_dir_all(&scratch).map_err(&in_cache)?;
        let lock = File::create(self.0.with_extension("lock")).map_err(&in_cache)?;
        lock.lock().map_err(&in_cache)?;
        if self.exist() {
            return Ok(());
        }
        fs::remove_dir_all(&scratch).map_err(&in_cache)?;
        for directory in ["lists/partial", "parts"] {
            fs::create_dir_all(scratch.join(directory)).map_err(&in_cache)?;
        }
        let outcome = download(&scratch)
            .and_then(|()| unpack(&scratch))
            .and_then(|()| fs::rename(scratch.join("parts"), &self.0).map_err(&in_cache));
        fs::remove_dir_all(&scratch).map_err(&in_cache)?;
        outcome
    }
}

fn download(scratch: &Path) -> Result<(), Error> {
    if !Path::new("/usr/bin/apt-get").exists() {
        return Err(Error::NoKernel);
    }
    // The host's package lists may be stale, and only root can refresh them, so we keep our own.
    let apt = |program: &str| {
        let mut command = Command::new(program);
        command.current_dir(scratch).env("LC_ALL", "C");
        command.arg(format!("-oDir::State::Lists={}/lists", scratch.display()));
        command.arg(format!("-oDir::Cache={}", scratch.display()));
        command
    };
    // One unreachable source fails the update, which matters only if it had the kernel.
    let updated = output_of(apt("apt-get").args(["update", "--error-on=any"]));
    let kernel = KERNEL_METAPACKAGES.iter().find_map(|metapackage| {
        kernel_package(&output_of(apt("apt-cache").args(["depends", metapackage])).ok()?)
    });
    let Some(kernel) = kernel else {
        return updated.and(Err(Error::NoKernel));
    };
    output_of(apt("apt-get").args(["download", &kernel, "busybox-static"])).map(drop)
}

/// Picks the kernel out of what `apt-cache depends` printed.
fn kernel_package(dependencies: &str) -> Option<String> {
    let mut names = dependencies.lines().filter_map(|line| line.trim().strip_prefix("Depends: "));
    names.find(|name| name.starts_with("linux-image-6.12.")).map(str::to_owned)
}

fn unpack(scratch: &Path) -> Result<(), Error> {
    let mut shell = Command::new("/bin/sh");
    output_of(shell.args(["-euc", include_str!("unpack.sh")]).current_dir(scratch)).map(drop)
}

fn output_of(command: &mut Command) -> Result<String, Error> {
    let program = command.get_program().to_string_lossy().into_owned();
    let failed = |output: &str| Error::SetUp { command: program.clone(), output: output.into() };
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| failed(&error.to_string()))?;
    if !output.status.success() {
        return Err(failed(String::from_utf8_lossy(&output.stderr).trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_only_a_6_12_kernel() {
        let current = "linux-image-6.12-cloud-amd64\n  Depends: linux-image-6.12.9-cloud-amd64\n";
        assert_eq!(kernel_package(current).unwrap(), "linux-image-6.12.9-cloud-amd64");
        let older = "linux-image-cloud-amd64\n  Depends: linux-image-6.1.0-61-cloud-amd64\n";
        assert_eq!(kernel_package(older), None);
    }
}
