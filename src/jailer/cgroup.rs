//! Putting this process, and so the VMM, in the cgroup `PARENT/ID`.
//!
//! Version 1 has a hierarchy for each controller or group of them. Version 2 has a single one, in
//! which a cgroup has a controller only if all of its ancestors hand that down.

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::str::FromStr;

use crate::arguments::{Arguments, CgroupVersion};
use crate::error::{Context, Error};
use crate::mounts::{self, Mount};

/// In version 1 these start empty, and a cpuset takes no process until they are filled.
const CPUSET_FILES: [&str; 2] = ["cpuset.cpus", "cpuset.mems"];
/// The prefix of the files that every cgroup has in version 2.
const CORE: &str = "cgroup";

/// One `--cgroup`.
#[derive(Clone)]
pub struct Setting {
    controller: String,
    file: String,
    value: String,
}

impl FromStr for Setting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let setting = text.split_once('=').and_then(|(file, value)| {
            let (controller, property) = file.split_once('.')?;
            let valid = ![controller, property, value].contains(&"") && !file.contains('/');
            let (controller, file, value) = (controller.into(), file.into(), value.into());
            valid.then_some(Self { controller, file, value })
        });
        setting.ok_or("a cgroup setting is CONTROLLER.PROPERTY=VALUE, such as `cpuset.cpus=0`")
    }
}

/// `name` is the parent unless another is given.
pub fn join(arguments: &Arguments, name: &OsStr) -> Result<(), Error> {
    let parent = arguments.parent_cgroup.as_deref().unwrap_or(name.as_ref());
    let own = parent.join(&arguments.id);
    let joined = match (arguments.cgroup_version, arguments.cgroup.as_slice()) {
        (CgroupVersion::V1, []) => false,
        (CgroupVersion::V2, []) => join_if_present(parent)?,
        (CgroupVersion::V1, settings) => {
            return create_v1(&hierarchies(c"cgroup")?, &own, settings);
        }
        (CgroupVersion::V2, settings) => return create_v2(&own, settings),
    };
    if !joined && arguments.parent_cgroup.is_some() {
        // Fleets pass this flag whether or not it applies, so it cannot be an error.
        let why = "without --cgroup, only a cgroup v2 that exists is joined";
        let _ = writeln!(io::stderr(), "Warning: --parent-cgroup {parent:?} has no effect: {why}");
    }
    Ok(())
}

fn create_v1(hierarchies: &[Mount], own: &Path, settings: &[Setting]) -> Result<(), Error> {
    let mut cgroups = BTreeSet::new();
    for Setting { controller, file, value } in settings {
        let hierarchy = hierarchies.iter().find(|mount| mount.has_option(controller));
        let hierarchy = hierarchy.ok_or_else(|| Error::NoV1Controller(controller.clone()))?;
        let cgroup = hierarchy.path.join(own);
        if cgroups.insert(cgroup.clone()) {
            let has_cpuset = hierarchy.has_option("cpuset");
            descend(&hierarchy.path, own, |above, below| {
                if has_cpuset { inherit_cpuset(above, below) } else { Ok(()) }
            })?;
        }
        write(&cgroup.join(file), value)?;
    }
    cgroups.iter().try_for_each(|cgroup| enter(&cgroup.join("tasks")))
}

fn inherit_cpuset(above: &Path, below: &Path) -> Result<(), Error> {
    for file in CPUSET_FILES {
        if read(&below.join(file))?.trim().is_empty() {
            write(&below.join(file), &read(&above.join(file))?)?;
        }
    }
    Ok(())
}

fn create_v2(own: &Path, settings: &[Setting]) -> Result<(), Error> {
    let top = v2_hierarchy()?;
    let available = read(&top.join("cgroup.controllers"))?;
    let mut wanted: BTreeSet<_> = settings.iter().map(|it| it.controller.as_str()).collect();
    wanted.remove(CORE);
    if let Some(&absent) = wanted.iter().find(|&&controller| !lists(&available, controller)) {
        return Err(Error::NoV2Controller(absent.to_owned()));
    }
    descend(&top, own, |above, _| {
        let control = above.join("cgroup.subtree_control");
        // Each write takes a lock that the whole host shares, and an ancestor may not be ours.
        let enabled = read(&control)?;
        let mut missing = wanted.iter().filter(|controller| !lists(&enabled, controller));
        missing.try_for_each(|controller| write(&control, &format!("+{controller}")))
    })?;
    let cgroup = top.join(own);
    settings.iter().try_for_each(|setting| write(&cgroup.join(&setting.file), &setting.value))?;
    enter(&cgroup.join("cgroup.procs"))
}

fn join_if_present(parent: &Path) -> Result<bool, Error> {
    let processes = v2_hierarchy()?.join(parent).join("cgroup.procs");
    if processes.exists() { enter(&processes).map(|()| true) } else { Ok(false) }
}

fn v2_hierarchy() -> Result<PathBuf, Error> {
    let first = hierarchies(c"cgroup2")?.into_iter().next();
    first.map(|mount| mount.path).ok_or(Error::NoV2Hierarchy)
}

fn hierarchies(kind: &CStr) -> Result<Vec<Mount>, Error> {
    mounts::of_kind(kind).cannot(|| "read the table of mounts".into())
}

/// Makes sure of each cgroup on the way from `top` to `own`, and visits it with its parent.
fn descend(
    top: &Path,
    own: &Path,
    visit: impl Fn(&Path, &Path) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut above = top.to_owned();
    for name in own {
        let below = above.join(name);
        fs::create_dir_all(&below).cannot(|| format!("create the cgroup {below:?}"))?;
        visit(&above, &below)?;
        above = below;
    }
    Ok(())
}

fn lists(controllers: &str, wanted: &str) -> bool {
    controllers.split_whitespace().any(|controller| controller == wanted)
}

fn enter(members: &Path) -> Result<(), Error> {
    write(members, &process::id().to_string())
}

fn read(path: &Path) -> Result<String, Error> {
    fs::read_to_string(path).cannot(|| format!("read {path:?}"))
}

fn write(path: &Path, value: &str) -> Result<(), Error> {
    // Trying to create a misspelt file would be reported as a lack of permission.
    let file = File::options().write(true).open(path);
    file.and_then(|mut file| file.write_all(value.as_bytes()))
        .cannot(|| format!("write {value:?} to {path:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lab's kernel has no cpuset controller for version 1, so plain files stand in for it.
    #[test]
    fn an_empty_cpuset_takes_its_parents_values() {
        let top = tempfile::tempdir().unwrap();
        let file = |cgroup: &str, name: &str| top.path().join(cgroup).join(name);
        let cgroups = [("", "0-7", "0-1"), ("a", "2-3", ""), ("a/b", "", ""), ("a/b/vm", "", "")];
        for (cgroup, cpus, mems) in cgroups {
            fs::create_dir_all(file(cgroup, "")).unwrap();
            for (name, value) in [("cpuset.cpus", cpus), ("cpuset.mems", mems), ("tasks", "")] {
                fs::write(file(cgroup, name), value).unwrap();
            }
        }
        let hierarchy = Mount { path: top.path().into(), options: "rw,cpuset".into() };
        create_v1(&[hierarchy], "a/b/vm".as_ref(), &["cpuset.mems=1-1".parse().unwrap()]).unwrap();

        let values = |cgroup| CPUSET_FILES.map(|name| read(&file(cgroup, name)).unwrap());
        assert_eq!(values("a/b"), ["2-3", "0-1"]);
        assert_eq!(values("a/b/vm"), ["2-3", "1-1"]);
        assert_eq!(read(&file("a/b/vm", "tasks")).unwrap(), process::id().to_string());
    }
}
