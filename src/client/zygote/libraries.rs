//! Adds an interpreter's executable, its loader, and the host's shared libraries that it may load.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf::abi::{DT_NEEDED, PT_INTERP, SHT_DYNAMIC};
use elf::endian::LittleEndian;
use elf::{ElfBytes, ElfStream};

use super::ZygoteError;
use super::cache::Stamp;
use super::draft::{Draft, Use, replace};
use super::interpreter::output_of;
use crate::files::{Content, Files, at};

/// glibc's, at the path that the x86-64 ABI gives it.
pub const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";
/// glibc loads it by name when a thread exits, so no file lists it.
pub const UNWINDER: &str = "libgcc_s.so.1";
const SHELL: &str = "/bin/sh";

/// `extensions` is the host's directory of the standard library's extension modules.
pub fn add(draft: &mut Draft, extensions: &Path) -> Result<(), ZygoteError> {
    let executable = draft.interpreter.executable.clone();
    let mut wanted = vec![(draft.program.clone(), executable.clone())];
    if let Some(loader) = loader_of(&fs::read(&executable).map_err(at(&executable))?) {
        let mut command = Command::new(&loader);
        wanted.extend(trace(command.arg(&executable).current_dir(extensions), &to_preload(draft))?);
        // The shell is linked to the system's C library, which another loader may not suit.
        if loader == Path::new(LOADER) {
            wanted.splice(..0, shell()?);
        }
        draft.uses.insert(loader.clone(), Use::AtStart);
        wanted.push((loader.clone(), loader));
    }
    for (guest, _) in &wanted {
        let usage = if guest == Path::new(SHELL) { Use::Rare } else { Use::Linked };
        draft.uses.entry(guest.clone()).or_insert(usage);
    }
    draft.stamps.extend(add_from_host(&mut draft.files, wanted)?);
    Ok(())
}

/// The system's shell and its libraries, for `system` and its like. Each has its path in an image
/// and on the host.
pub fn shell() -> Result<Vec<(PathBuf, PathBuf)>, ZygoteError> {
    let is_dynamic = loader_of(&fs::read(SHELL).map_err(at(SHELL.as_ref()))?).is_some();
    let libraries =
        is_dynamic.then(|| trace(Command::new(LOADER).env_clear().arg(SHELL), "".as_ref()));
    Ok(libraries.transpose()?.into_iter().flatten().chain([(SHELL.into(), SHELL.into())]).collect())
}

/// What some ELF files are linked to.
#[derive(Default)]
pub struct Linked {
    needed: BTreeSet<OsString>,
    brought: BTreeSet<OsString>,
}

impl Linked {
    pub fn add(&mut self, name: &OsStr, needed: Option<Vec<OsString>>) {
        self.brought.insert(name.into());
        self.needed.extend(needed.into_iter().flatten());
    }

    /// The libraries that are not among those files.
    pub fn missing(&self) -> impl Iterator<Item = &OsString> {
        self.needed.difference(&self.brought)
    }
}

/// The standard library's extension modules, and what the packages need but do not bring.
fn to_preload(draft: &Draft) -> OsString {
    let mut preload = OsString::from(UNWINDER);
    let mut linked = Linked::default();
    let extensions = draft.library.join("lib-dynload");
    for (guest, content) in &draft.files {
        let (Some(name), Content::Disk { path, .. }) = (guest.file_name(), content) else {
            continue;
        };
        if !is_library(name) {
            continue;
        }
        if guest.starts_with(&extensions) {
            // A relative name, because LD_PRELOAD cannot hold a directory with a space in its name.
            preload.extend([" ./".as_ref(), name]);
        } else {
            linked.add(name, File::open(path).ok().and_then(needed_by));
        }
    }
    for name in linked.missing().filter(|it| is_name(it)) {
        preload.extend([" ".as_ref(), name.as_os_str()]);
    }
    preload
}

/// Has the loader that `command` runs list its program's libraries, and those in `preload`. Gives
/// each one's path in an image and on the host.
pub fn trace(
    command: &mut Command,
    preload: &OsStr,
) -> Result<Vec<(PathBuf, PathBuf)>, ZygoteError> {
    let loader = PathBuf::from(command.get_program());
    // Unlike `--list`, this goes on past a missing library, which may only fail one module.
    command.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", preload);
    let listing = output_of(command)?
        .map_err(|reason| ZygoteError::Failed { path: loader.clone(), reason })?;
    let listing = String::from_utf8_lossy(&listing);
    let libraries = listing.lines().filter_map(listed).filter(|(_, path)| *path != loader);
    Ok(libraries.map(|(name, path)| (Path::new("/usr/lib").join(name), path.into())).collect())
}

/// Adds the host's files at their paths in the image, and stamps them.
pub fn add_from_host(
    files: &mut Files,
    wanted: impl IntoIterator<Item = (PathBuf, PathBuf)>,
) -> Result<Vec<Stamp>, ZygoteError> {
    let mut stamps = Vec::new();
    for (guest, host) in wanted {
        stamps.push(Stamp::of(&host));
        replace(files, guest, Content::of_file(&host)?);
    }
    Ok(stamps)
}

pub fn is_library(name: &OsStr) -> bool {
    name.as_bytes().split(|&byte| byte == b'.').skip(1).any(|part| part == b"so")
}

/// Whether the loader has to search for it. A path could put any file of the host in a public image.
pub fn is_name(library: &OsStr) -> bool {
    !library.as_bytes().iter().any(|byte| b"/: ".contains(byte))
}

/// The libraries that `file` is linked to, if it is a dynamic ELF file.
pub fn needed_by(file: impl Read + Seek) -> Option<Vec<OsString>> {
    let mut elf = ElfStream::<LittleEndian, _>::open_stream(file).ok()?;
    let entries = elf.dynamic().ok()??.into_iter().filter(|entry| entry.d_tag == DT_NEEDED);
    let offsets: Vec<_> = entries.map(|entry| entry.d_val() as usize).collect();
    let dynamic = elf.section_headers().iter().find(|section| section.sh_type == SHT_DYNAMIC)?;
    let strings = *elf.section_headers().get(dynamic.sh_link as usize)?;
    let strings = elf.section_data_as_strtab(&strings).ok()?;
    offsets.into_iter().map(|offset| strings.get(offset).ok().map(OsString::from)).collect()
}

/// Reads `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`, where the path is absolute.
fn listed(line: &str) -> Option<(&OsStr, &Path)> {
    let (library, _address) = line.trim_start().rsplit_once(" (0x")?;
    let (name, path) = library.split_once(" => ").unwrap_or((library, library));
    Some((Path::new(name).file_name()?, Path::new(path))).filter(|(_, path)| path.is_absolute())
}

/// The dynamic loader, unless the executable is static.
pub fn loader_of(executable: &[u8]) -> Option<PathBuf> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(executable).ok()?;
    let segment = elf.segments()?.iter().find(|segment| segment.p_type == PT_INTERP)?;
    Some(OsStr::from_bytes(elf.segment_data(&segment).ok()?.strip_suffix(&[0])?).into())
}
