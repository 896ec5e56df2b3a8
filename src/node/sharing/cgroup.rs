//! Cgroups that hold some of a process's threads.
//!
//! In version 1 any cgroup can. In version 2 it has to be `threaded`, below the process's own.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hushfire_host::child::path_of;

use crate::Error;

/// A cgroup, as a directory in each of the hierarchies that are used. There may be none.
#[derive(Clone)]
pub struct Cgroup(Vec<Directory>);

#[derive(Clone)]
struct Directory {
    path: PathBuf,
    is_v2: bool,
}

/// One process's threads. It goes by the process's open directory in `/proc`, which no other
/// process takes over with the number.
pub struct Threads(File);

impl Cgroup {
    /// One that exists. In version 2, its children are given the CPU controller if it has that.
    pub fn open(paths: &[PathBuf]) -> Result<Self, Error> {
        let open = |path: &PathBuf| {
            if !path.join("cgroup.procs").exists() {
                return Err(Error::Host(format!("{path:?} is not a cgroup's directory")));
            }
            let controllers = fs::read_to_string(path.join("cgroup.controllers")).ok();
            if controllers.iter().flat_map(|it| it.split_whitespace()).any(|it| it == "cpu") {
                write(&path.join("cgroup.subtree_control"), "+cpu")?;
            }
            Ok(Directory { path: path.clone(), is_v2: controllers.is_some() })
        };
        paths.iter().map(open).collect::<Result<_, _>>().map(Self)
    }

    /// A child for threads. It is made if need be, and keeps the limits that it has.
    pub fn child(&self, name: &str) -> Result<Self, Error> {
        let child = |&Directory { ref path, is_v2 }: &Directory| {
            let path = path.join(name);
            match fs::create_dir(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    return Err(Error::Host(format!("cannot create the cgroup {path:?}: {error}")));
                }
                _ if is_v2 => write(&path.join("cgroup.type"), "threaded")?,
                _ => {}
            }
            Ok(Directory { path, is_v2 })
        };
        self.0.iter().map(child).collect::<Result<_, _>>().map(Self)
    }

    /// Moves a process here, with all of its threads.
    pub fn add_process(&self, pid: u32) -> Result<(), Error> {
        self.0.iter().try_for_each(|it| write(&it.path.join("cgroup.procs"), &pid.to_string()))
    }

    /// Moves a thread here if it is one of `threads`, and says whether it is.
    ///
    /// The number is a jailed process's word, and could be that of any thread on the host.
    pub fn add_thread(&self, threads: &Threads, id: u32) -> Result<bool, Error> {
        for Directory { path, is_v2 } in &self.0 {
            let members = path.join(if *is_v2 { "cgroup.threads" } else { "tasks" });
            if !threads.has(id) {
                return Ok(false);
            }
            // It may have ended just now.
            write(&members, &id.to_string())
                .or_else(|it| if threads.has(id) { Err(it) } else { Ok(()) })?;
        }
        Ok(threads.has(id))
    }
}

impl Threads {
    /// Those of the process whose directory in `/proc` this is.
    pub fn of(process: File) -> Self {
        Self(process)
    }

    /// How long one of them has run.
    pub fn cpu_time(&self, id: u32) -> Option<Duration> {
        let numbers = fs::read_to_string(self.directory_of(id).join("schedstat")).ok()?;
        numbers.split(' ').next()?.parse().ok().map(Duration::from_nanos)
    }

    fn has(&self, id: u32) -> bool {
        self.directory_of(id).exists()
    }

    fn directory_of(&self, id: u32) -> PathBuf {
        path_of(&self.0).join(format!("task/{id}"))
    }
}

fn write(path: &Path, value: &str) -> Result<(), Error> {
    let write = || -> io::Result<()> {
        File::options().write(true).open(path)?.write_all(value.as_bytes())
    };
    write().map_err(|error| Error::Host(format!("cannot write {value:?} to {path:?}: {error}")))
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::parent_id;
    use std::process;

    use super::*;

    /// Plain files stand in for the kernel's.
    fn cgroup(directory: &Path, files: &[&str]) -> Cgroup {
        files.iter().for_each(|name| fs::write(directory.join(name), "").unwrap());
        Cgroup::open(&[directory.into()]).unwrap()
    }

    #[test]
    fn only_a_thread_of_the_process_is_moved() {
        let threads = Threads::of(File::open("/proc/self").unwrap());
        for files in [
            &["tasks", "cgroup.procs"][..],
            &["cgroup.threads", "cgroup.procs", "cgroup.controllers"],
        ] {
            let directory = tempfile::tempdir().unwrap();
            let cgroup = cgroup(directory.path(), files);
            let members = || fs::read_to_string(directory.path().join(files[0])).unwrap();
            // To the kernel, zero means whoever writes it.
            for foreign in [0, parent_id(), u32::MAX] {
                assert!(!cgroup.add_thread(&threads, foreign).unwrap());
                assert_eq!(members(), "");
            }
            assert!(cgroup.add_thread(&threads, process::id()).unwrap());
            assert_eq!(members(), process::id().to_string());
        }
    }

    #[test]
    fn any_other_directory_is_refused() {
        let directory = tempfile::tempdir().unwrap();
        let error = Cgroup::open(&[directory.path().into()]).err().unwrap();
        assert!(error.to_string().ends_with("is not a cgroup's directory"));
    }
}
