//! The jailer's command line.

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use clap::{Args, Parser, ValueEnum, value_parser};

use crate::cgroup::Setting;
use crate::limits::Limit;

/// Starts a VMM with its own root, namespaces, cgroups, limits and user.
#[derive(Parser)]
#[command(name = "jailer", version)]
pub struct Arguments {
    /// The jail's name, which becomes the microVM's
    #[arg(long, value_parser = parse_id)]
    pub(crate) id: String,
    /// The VMM, which must be statically linked
    #[arg(long, value_name = "PATH")]
    pub(crate) exec_file: PathBuf,
    #[command(flatten)]
    pub(crate) owner: Owner,
    /// The directory under which jails are made
    #[arg(long, value_name = "PATH", default_value = "/srv/jailer")]
    pub(crate) chroot_base_dir: PathBuf,
    /// Join this network namespace
    #[arg(long, value_name = "PATH")]
    pub(crate) netns: Option<PathBuf>,
    /// Run the VMM in the background, in a new session, with /dev/null as its standard streams
    #[arg(long)]
    pub(crate) daemonize: bool,
    /// Run the VMM in the background, as process 1 of a new PID namespace
    #[arg(long)]
    pub(crate) new_pid_ns: bool,
    /// Write a value to a file of the VMM's own cgroup; repeatable
    #[arg(long, value_name = "FILE=VALUE")]
    pub(crate) cgroup: Vec<Setting>,
    /// Which kind of cgroup hierarchy to use
    #[arg(long, value_name = "VERSION", default_value = "1")]
    pub(crate) cgroup_version: CgroupVersion,
    /// The cgroup above the VMM's own [default: the VMM's file name]
    #[arg(long, value_name = "PATH", value_parser = parse_parent)]
    pub(crate) parent_cgroup: Option<PathBuf>,
    /// Set `fsize` (bytes in a file) or `no-file` (open files, 2048 by default); repeatable
    #[arg(long, value_name = "RESOURCE=VALUE")]
    pub(crate) resource_limit: Vec<Limit>,
    /// The VMM's arguments
    #[arg(last = true)]
    pub(crate) vmm_arguments: Vec<OsString>,
}

/// Whom the VMM runs as. To the kernel, the largest number means "leave it unchanged".
#[derive(Args, Clone, Copy)]
pub(crate) struct Owner {
    /// The user that the VMM runs as
    #[arg(long, value_parser = value_parser!(u32).range(..i64::from(u32::MAX)))]
    pub uid: u32,
    /// The group that the VMM runs as
    #[arg(long, value_parser = value_parser!(u32).range(..i64::from(u32::MAX)))]
    pub gid: u32,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum CgroupVersion {
    #[value(name = "1")]
    V1,
    #[value(name = "2")]
    V2,
}

/// Checks a microVM's name, which is safe in a path and in a log.
pub fn parse_id(id: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    let valid = (1..=64).contains(&id.len()) && id.bytes().all(allowed);
    valid.then(|| id.to_owned()).ok_or("an id is 1 to 64 letters, digits and hyphens")
}

fn parse_parent(path: &str) -> Result<PathBuf, &'static str> {
    let descends = Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
    descends.then(|| path.into()).ok_or("a parent cgroup is a relative path without `.` or `..`")
}
