//! The last step, inside the jail: from the jailer to the VMM.
//!
//! | Flags | Processes |
//! |---|---|
//! | Neither | The jailer executes the VMM |
//! | `--new-pid-ns` | Its child does, since only a child can enter a PID namespace |
//! | `--daemonize` | Its child starts a session, and the child's child executes the VMM |
//!
//! A process that leads a group, as a shell's job does, cannot start a session, and one that leads
//! a session can acquire a terminal: hence the two forks. Each parent waits until the VMM has been
//! executed, so the jailer's exit status is true, and the pid file is there before the VMM runs.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use crate::arguments::Arguments;
use crate::error::{Context, Error};
use crate::start_time::{Clocks, StartTime};
use crate::{limits, sys};

/// The pid file of the program `name`, relative to the jail's root.
pub fn pid_file(name: &OsStr) -> PathBuf {
    Path::new(name).with_added_extension("pid")
}

pub struct Launch<'a> {
    arguments: &'a Arguments,
    command: Command,
    pid_file: PathBuf,
    started: Clocks,
}

impl<'a> Launch<'a> {
    pub fn prepare(arguments: &'a Arguments, name: &OsStr, started: Clocks) -> Result<Self, Error> {
        let mut command = Command::new(Path::new("/").join(name));
        // Setting the user also drops the supplementary groups.
        command.env_clear().uid(arguments.owner.uid).gid(arguments.owner.gid);
        if arguments.daemonize {
            let null = || {
                let device = File::options().read(true).write(true).open("/dev/null");
                device.cannot(|| "open /dev/null".into())
            };
            command.stdin(null()?).stdout(null()?).stderr(null()?);
        }
        Ok(Self { arguments, command, pid_file: pid_file(name), started })
    }

    /// # Safety
    ///
    /// This must be the process's only thread.
    pub unsafe fn execute(mut self) -> Result<(), Error> {
        let Self { arguments, command, pid_file, started } = &mut self;
        let forks = arguments.daemonize || arguments.new_pid_ns;
        command.args(["--id", &arguments.id]).args(StartTime::flags(*started, forks));
        command.args(&arguments.vmm_arguments);
        if !forks {
            sys::keep_death_signal(command).cannot(|| "read the parent-death signal".into())?;
        }

        let record = |pid: u32| {
            File::create_new(&pid_file)
                .and_then(|mut file| file.write_all(pid.to_string().as_bytes()))
                .cannot(|| format!("write {pid_file:?} in the jail"))
        };
        let mut become_vmm = || {
            limits::apply(&arguments.resource_limit)?;
            Err(command.exec()).cannot(|| format!("execute {:?}", command.get_program()))
        };
        if !forks {
            return record(process::id()).and_then(|()| become_vmm());
        }
        let mut start_vmm = || {
            if arguments.new_pid_ns {
                sys::unshare(libc::CLONE_NEWPID).cannot(|| "create a PID namespace".into())?;
            }
            // SAFETY: The caller vouches for one thread, and a forked child has only one.
            unsafe { in_child(record, &mut become_vmm) }
        };
        if !arguments.daemonize {
            return start_vmm();
        }
        let detach = || sys::new_session().cannot(|| "start a session".into());
        // SAFETY: The caller vouches for one thread.
        unsafe { in_child(|_| Ok(()), || detach().and_then(|()| start_vmm())) }
    }
}

/// Forks, gives the child's pid to `first`, and then has the child do `work`. Returns once that has
/// ended or executed a program.
///
/// # Safety
///
/// This must be the process's only thread.
unsafe fn in_child(
    first: impl FnOnce(u32) -> Result<(), Error>,
    work: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let action = || "start a process".into();
    let (mut to_child, mut to_parent) = UnixStream::pair().cannot(action)?;
    // SAFETY: The caller vouches for one thread.
    let Some(child) = unsafe { sys::fork() }.cannot(action)? else {
        drop(to_child);
        if to_parent.read_exact(&mut [0]).is_ok()
            && let Err(error) = work()
        {
            // If the parent is gone, there is nobody to tell.
            let _ = write!(to_parent, "{error}");
        }
        process::exit(0);
    };
    drop(to_parent);
    first(child)?;
    let complaint = to_child.write_all(&[0]).and_then(|()| io::read_to_string(to_child));
    match complaint.cannot(action)? {
        complaint if complaint.is_empty() => Ok(()),
        complaint => Err(Error::Relayed(complaint)),
    }
}
