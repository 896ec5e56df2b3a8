//! Attaching a tenant in a new cgroup, as a node does, against starting a process in one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use hushfire_host::scratch_cgroup::ScratchCgroup;
use hushfire_node::{Cgroup, Threads};

use super::{QUOTA_MIB, boot};
use crate::report::Row;
use crate::sample::{Schedule, timed};

type Create = fn() -> io::Result<ScratchCgroup>;

/// A row for each version of cgroups in which this process may make one.
pub fn attach() -> Result<Vec<Row>> {
    let versions: [(_, Create); 2] =
        [("v1", || ScratchCgroup::v1(&["cpu", "cpuacct"])), ("v2", ScratchCgroup::v2)];
    let mut rows = Vec::new();
    for (version, create) in versions {
        match create().and_then(|ours| Ok((ours, create()?))) {
            Ok((ours, peers)) => {
                rows.push(Row { case: Some(version.into()), ..row(&ours, &peers)? })
            }
            Err(why) => eprintln!("Skipping tenant-attach with cgroup {version}: {why}"),
        }
    }
    Ok(rows)
}

fn row(ours: &ScratchCgroup, peers: &ScratchCgroup) -> Result<Row> {
    let ((vmm, _directory), parent) = (boot()?, Cgroup::open(&ours.paths)?);
    parent.add_process(vmm.child.id())?;
    let threads = Threads::of(File::open(format!("/proc/{}", vmm.child.id()))?);
    let (mut tenants, mut processes) = (Vec::new(), 0);
    let attach = || {
        let key = format!("{:064x}", tenants.len() + 1);
        let (connection, time) = timed(|| {
            let (cgroup, mut connection) = (parent.child(&key)?, vmm.connect()?);
            let thread = connection.attach(&key, QUOTA_MIB)?;
            ensure!(cgroup.add_thread(&threads, thread)?, "the thread is not the VMM's");
            Ok(connection)
        })?;
        tenants.push(connection);
        Ok(time)
    };
    let start = || {
        processes += 1;
        start_process(peers, &processes.to_string())
    };
    let summaries = Schedule { turns: 20, samples: 5 }.run(attach, Some(start))?;
    Ok(Row::timing(summaries, "`echo` in a new cgroup, to its first byte"))
}

fn start_process(parent: &ScratchCgroup, name: &str) -> Result<Duration> {
    let (mut child, time) = timed(|| {
        let create = |path: PathBuf| {
            fs::create_dir(&path)?;
            File::options().write(true).open(path.join("cgroup.procs"))
        };
        let members =
            parent.paths.iter().map(|it| create(it.join(name))).collect::<io::Result<Vec<_>>>()?;
        let join = move || members.iter().try_for_each(|mut file| file.write_all(b"0"));
        let mut command = Command::new("/bin/echo");
        // SAFETY: between fork and exec the closure only writes to files that are open already.
        let mut child = unsafe { command.pre_exec(join) }.stdout(Stdio::piped()).spawn()?;
        child.stdout.as_mut().expect("it is piped").read_exact(&mut [0])?;
        Ok(child)
    })?;
    ensure!(child.wait()?.success(), "`echo` has failed");
    Ok(time)
}
