//! A cgroup for a test or a benchmark, below the one that it runs in.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fs, process, thread};

/// It is removed with its children when this is dropped.
pub struct ScratchCgroup {
    /// Its directory in each hierarchy.
    pub paths: Vec<PathBuf>,
}

impl ScratchCgroup {
    /// In the version 1 hierarchies of these controllers.
    pub fn v1(controllers: &[&str]) -> io::Result<Self> {
        let mut parents =
            controllers.iter().map(|it| own("cgroup", it)).collect::<io::Result<Vec<_>>>()?;
        parents.dedup();
        Self::below(&parents)
    }

    /// In the version 2 hierarchy, with whichever controllers it is handed.
    pub fn v2() -> io::Result<Self> {
        Self::below(&[own("cgroup2", "")?])
    }

    /// That file of a child, in the hierarchy that has it.
    pub fn file(&self, child: &str, name: &str) -> Option<PathBuf> {
        self.paths.iter().map(|path| path.join(child).join(name)).find(|it| it.exists())
    }

    fn below(parents: &[PathBuf]) -> io::Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = format!("hushfire-{}-{}", process::id(), COUNT.fetch_add(1, Relaxed));
        let mut new = Self { paths: Vec::new() };
        for path in parents.iter().map(|parent| parent.join(&name)) {
            fs::create_dir(&path)?;
            new.paths.push(path);
        }
        Ok(new)
    }
}

impl Drop for ScratchCgroup {
    fn drop(&mut self) {
        let children = self.paths.iter().flat_map(fs::read_dir).flatten().flatten();
        let children: Vec<_> = children.map(|it| it.path()).filter(|it| it.is_dir()).collect();
        // In version 1, a frozen thread does not even die.
        for state in children.iter().map(|it| it.join("freezer.state")).filter(|it| it.exists()) {
            let _ = fs::write(state, "THAWED");
        }
        children.iter().chain(&self.paths).for_each(|path| remove(path));
    }
}

/// Processes that have been killed take a moment to leave.
fn remove(cgroup: &Path) {
    for _ in 0..1000 {
        match fs::remove_dir(cgroup) {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            _ => return,
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// This process's cgroup in the hierarchy of that `kind` with that `controller`.
fn own(kind: &str, controller: &str) -> io::Result<PathBuf> {
    let has = |list: &str| list.split(',').any(|it| it == controller);
    let (mounts, cgroups) =
        (fs::read_to_string("/proc/self/mounts")?, fs::read_to_string("/proc/self/cgroup")?);
    let mount = mounts.lines().find_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, path, found, options, ..] if found == kind => {
            (controller.is_empty() || has(options)).then_some(path)
        }
        _ => None,
    });
    let within = cgroups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        has(controllers).then_some(path.trim_start_matches('/'))
    });
    let path = mount.zip(within).map(|(mount, within)| Path::new(mount).join(within));
    path.ok_or_else(|| io::Error::other(format!("no {kind} hierarchy has {controller:?}")))
}
