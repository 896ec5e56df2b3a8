//! The directory that becomes the VMM's whole file system.
//!
//! It may hold files already, even some that an earlier VMM chose. So nothing here follows a
//! symbolic link inside it.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};
use std::{env, io};

use crate::arguments::{Arguments, Owner};
use crate::error::{Context, Error};
use crate::executable::Executable;
use crate::{launch, sys};

/// Mount options under which the VMM could not be executed, or could not open `/dev/kvm`.
const HINDRANCES: [(libc::c_ulong, &str); 2] =
    [(libc::ST_NOEXEC, "noexec"), (libc::ST_NODEV, "nodev")];

/// `BASE/NAME/ID/root`, with the program in it.
pub struct Root(PathBuf);

impl Root {
    pub fn create(arguments: &Arguments, executable: Executable) -> Result<Self, Error> {
        let (base, owner) = (&arguments.chroot_base_dir, arguments.owner);
        let base = base.canonicalize().cannot(|| format!("use the --chroot-base-dir {base:?}"))?;
        let path = base.join(executable.name()).join(&arguments.id).join("root");
        // A VMM may still be running there, so this comes before any change.
        if path.join(launch::pid_file(executable.name())).symlink_metadata().is_ok() {
            return Err(Error::Used(path));
        }

        let flags = make_directory(&path, owner)
            .and_then(|directory| sys::mount_flags(&directory))
            .cannot(|| format!("create the jail {path:?}"))?;
        if let Some((_, option)) = HINDRANCES.iter().find(|(flag, _)| flags & flag != 0) {
            return Err(Error::MountOption(path, option));
        }
        let program = path.join(executable.name());
        executable
            .copy_to(&program)
            .and_then(|copy| hand_over(&copy, owner))
            .cannot(|| format!("copy the --exec-file to {program:?}"))?;
        Ok(Self(path))
    }

    /// Makes it the root of a new mount namespace, which holds nothing else of the host's.
    pub fn enter(self) -> Result<(), Error> {
        sys::unshare(libc::CLONE_NEWNS).cannot(|| "create a mount namespace".into())?;
        // What the host mounts in the jail later still appears here. Nothing goes the other way.
        sys::make_slave(c"/").cannot(|| "stop mounts from propagating to the host".into())?;
        // Only a mount point can become the root.
        sys::bind_onto_itself(&self.0)
            .and_then(|()| env::set_current_dir(&self.0))
            .and_then(|()| sys::pivot_root_here())
            .and_then(|()| env::set_current_dir("/"))
            .cannot(|| format!("make {:?} the root", self.0))
    }
}

/// Makes sure of a directory that `owner` alone may use, and opens it.
pub fn make_directory(path: &Path, owner: Owner) -> io::Result<File> {
    fs::create_dir_all(path)?;
    let flags = libc::O_DIRECTORY | libc::O_NOFOLLOW;
    let directory = File::options().read(true).custom_flags(flags).open(path)?;
    hand_over(&directory, owner).map(|()| directory)
}

fn hand_over(file: &File, owner: Owner) -> io::Result<()> {
    file.set_permissions(Permissions::from_mode(0o700))?;
    fchown(file, Some(owner.uid), Some(owner.gid))
}
