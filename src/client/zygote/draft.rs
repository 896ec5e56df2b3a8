//! An image before it is written: what each path is to hold, and how its runtime starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hushfire_protocol::tree::{FUNCTION_FOLDER, Kind};

use super::cache::Stamp;
use super::interpreter::Interpreter;
use crate::files::{Content, Files};

pub const SHIM: &str = include_str!("../../../trusted-monitor/shims/python.py");
/// What the shim adds to the standard library.
pub const SHIM_MODULES: [(&str, &str); 2] = [
    (
        "_hushfire_generators.py",
        include_str!("../../../trusted-monitor/shims/_hushfire_generators.py"),
    ),
    ("hushfire_store.py", include_str!("../../../trusted-monitor/shims/hushfire_store.py")),
];
const SHIM_NAME: &str = "_hushfire.py";

/// What programs expect of a system. None of it comes from the host.
const SYSTEM_NODES: [(&str, Kind); 12] = [
    (FUNCTION_FOLDER, Kind::Scratch),
    ("/tmp", Kind::Scratch),
    ("/dev/shm", Kind::Scratch),
    ("/dev/null", Kind::Null),
    ("/dev/zero", Kind::Zero),
    ("/dev/random", Kind::Random),
    ("/dev/urandom", Kind::Random),
    ("/dev/stdin", Kind::Standard),
    ("/dev/stdout", Kind::Standard),
    ("/dev/stderr", Kind::Standard),
    ("/etc/hosts", Kind::Hosts),
    ("/proc/self/maps", Kind::Mappings),
];
const SYSTEM_FILES: [(&str, &str); 8] = [
    ("/etc/passwd", "function:x:1000:1000::/tmp:/bin/false\n"),
    ("/etc/group", "function:x:1000:\n"),
    ("/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"),
    ("/proc/cpuinfo", "processor\t: 0\nphysical id\t: 0\ncore id\t\t: 0\napicid\t\t: 0\n\n"),
    // Memory is taken when it is touched. Told nothing, jemalloc maps each few pages on their own.
    ("/proc/sys/vm/overcommit_memory", "1\n"),
    ("/sys/devices/system/cpu/online", "0\n"),
    ("/sys/devices/system/cpu/possible", "0\n"),
    ("/sys/devices/system/cpu/present", "0\n"),
];

/// Files lie in this order. Each block costs an exit and a hash, so those read together adjoin.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Use {
    AtStart,
    Linked,
    #[default]
    Imported,
    Rare,
}

/// Every path is the guest's.
pub struct Draft {
    /// What compiles the sources.
    pub interpreter: Interpreter,
    /// Such as `cpython-311`.
    pub cache_tag: String,
    pub program: PathBuf,
    /// The standard library's directory.
    pub library: PathBuf,
    pub package_directories: Vec<PathBuf>,
    /// As `NAME=value`.
    pub environment: Vec<String>,
    pub files: Files,
    pub uses: BTreeMap<PathBuf, Use>,
    /// Of the host's files, taken before they are read so that a change meanwhile is noticed.
    pub stamps: Vec<Stamp>,
}

impl Draft {
    pub fn add(&mut self, path: PathBuf, content: Content, usage: Use) {
        self.uses.insert(path.clone(), usage);
        replace(&mut self.files, path, content);
    }

    pub fn use_of(&self, path: &Path) -> Use {
        self.uses.get(path).copied().unwrap_or_default()
    }

    pub fn add_shim(&mut self) {
        for (name, source) in SHIM_MODULES.into_iter().chain([(SHIM_NAME, SHIM)]) {
            let content = Content::Bytes(source.as_bytes().into());
            self.add(self.library.join(name), content, Use::AtStart);
        }
    }

    /// What the interpreter is to run.
    pub fn shim_bytecode(&self) -> PathBuf {
        self.bytecode_of(&self.library.join(SHIM_NAME))
    }

    pub fn bytecode_of(&self, source: &Path) -> PathBuf {
        let cached =
            source.with_file_name("__pycache__").join(source.file_name().unwrap_or_default());
        cached.with_extension(format!("{}.pyc", self.cache_tag))
    }
}

/// Adds the devices, the settings and the writable directories of a system that runs `program`.
pub fn add_system(files: &mut Files, program: &Path) {
    let nodes = SYSTEM_NODES.map(|(path, kind)| (path, Content::Empty(kind)));
    let texts = SYSTEM_FILES.map(|(path, text)| (path, Content::Bytes(text.as_bytes().into())));
    let own = ("/proc/self/exe", Content::Link(program.into()));
    for (path, content) in nodes.into_iter().chain(texts).chain([own]) {
        replace(files, path.into(), content);
    }
}

/// Puts `content` at `path` and directories above it, in place of whatever is in their way.
pub fn replace(files: &mut Files, path: PathBuf, content: Content) {
    let is_directory = |it: &Content| matches!(it, Content::Empty(Kind::Directory));
    for ancestor in path.ancestors().skip(1) {
        if files.get(ancestor).is_some_and(is_directory) {
            break;
        }
        files.insert(ancestor.into(), Content::Empty(Kind::Directory));
    }
    if !is_directory(&content) {
        remove(files, &path);
    }
    files.insert(path, content);
}

/// Removes `path` and all below it.
pub fn remove(files: &mut Files, path: &Path) {
    let from_there = files.range(path.to_owned()..).map(|(path, _)| path);
    let doomed: Vec<_> = from_there.take_while(|it| it.starts_with(path)).cloned().collect();
    for path in doomed {
        files.remove(&path);
    }
}
