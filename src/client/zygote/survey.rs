//! Finds the files that an installed CPython consists of.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use elf::ElfBytes;
use elf::abi::{EM_X86_64, PT_INTERP};
use elf::endian::LittleEndian;
use serde::Deserialize;

use super::{ZygoteError, at, output_of};

/// Valid in any Python, so that one which cannot run the survey says what it is.
const CHECK_VERSION: &str = "import platform, sys; \
    name = platform.python_implementation(); \
    sys.exit(0 if name == 'CPython' and sys.version_info >= (3, 9) \
    else 'it is %s %s' % (name, platform.python_version()))";
/// glibc loads it by name when a thread exits, so no file lists it.
const UNWINDER: &str = "libgcc_s.so.1";
/// Packages that the user added, the site's own settings, test suites and the host's bytecode.
const LEFT_OUT: [&str; 7] = [
    "site-packages",
    "dist-packages",
    "sitecustomize.py",
    "test",
    "tests",
    "idle_test",
    "__pycache__",
];
/// The host's own zone, and two more copies of the database.
const LEFT_OUT_ZONES: [&str; 3] = ["localtime", "posix", "right"];

/// Files, by their path within some directory.
type Files = BTreeMap<PathBuf, PathBuf>;

/// What `survey.py` prints.
#[derive(Deserialize)]
pub struct Layout {
    library: PathBuf,
    /// Such as `lib/python3.11`.
    pub library_in_prefix: PathBuf,
    extensions: PathBuf,
    time_zones: Option<PathBuf>,
    /// Such as `cpython-311`.
    pub cache_tag: String,
    /// The modules that start-up reads.
    pub first_files: Vec<PathBuf>,
}

pub struct Installation {
    pub executable: PathBuf,
    pub layout: Layout,
    /// The dynamic loader, unless the executable is static.
    pub loader: Option<PathBuf>,
    /// Shared libraries, by the name that they are asked for.
    pub shared_libraries: BTreeMap<OsString, PathBuf>,
    /// The standard library.
    pub library: Files,
    /// The database behind `zoneinfo`, if there is one.
    pub time_zones: Files,
    directories: Vec<PathBuf>,
}

impl Installation {
    pub fn survey(executable: &Path) -> Result<Self, ZygoteError> {
        let unsupported = |reason| ZygoteError::Unsupported { path: executable.into(), reason };
        let run = |isolation, script| {
            output_of(Command::new(executable).args([isolation, "-S", "-B", "-c", script]))?
                .map_err(unsupported)
        };
        let loader =
            loader_of(&fs::read(executable).map_err(at(executable))?).map_err(unsupported)?;
        run("-E", CHECK_VERSION)?;
        let layout: Layout = serde_json::from_slice(&run("-I", include_str!("survey.py"))?)
            .map_err(|_| unsupported("it does not answer as Python does".into()))?;

        let (library, extensions) = (layout.library.clone(), layout.extensions.clone());
        let mut found = Self {
            executable: executable.into(),
            layout,
            loader,
            shared_libraries: BTreeMap::new(),
            library: Files::new(),
            time_zones: Files::new(),
            directories: Vec::new(),
        };
        found.library = found.walk(&library, Path::new(""), &LEFT_OUT)?;
        if !extensions.starts_with(&library) {
            let extensions = found.walk(&extensions, Path::new("lib-dynload"), &LEFT_OUT)?;
            found.library.extend(extensions);
        }
        if let Some(time_zones) = found.layout.time_zones.clone() {
            found.time_zones = found.walk(&time_zones, Path::new(""), &LEFT_OUT_ZONES)?;
        }
        found.list_shared_libraries()?;
        Ok(found)
    }

    /// The paths that change when the installation does. Installers replace files by renaming, so
    /// the library's directories stand for its many files.
    pub fn landmarks(&self) -> impl Iterator<Item = &Path> {
        let programs = self.loader.iter().chain([&self.executable]);
        programs.chain(self.shared_libraries.values()).chain(&self.directories).map(AsRef::as_ref)
    }

    fn walk(
        &mut self,
        directory: &Path,
        within: &Path,
        left_out: &[&str],
    ) -> Result<Files, ZygoteError> {
        let mut files = Files::new();
        self.directories.push(directory.into());
        for entry in fs::read_dir(directory).map_err(at(directory))? {
            let entry = entry.map_err(at(directory))?;
            let (name, path) = (entry.file_name(), entry.path());
            let for_linking =
                name.as_bytes().starts_with(b"config-3") || name.as_bytes().ends_with(b".a");
            if for_linking || left_out.iter().any(|left_out| name == *left_out) {
                continue;
            }
            if entry.file_type().map_err(at(&path))?.is_dir() {
                files.extend(self.walk(&path, &within.join(name), left_out)?);
            } else if path.is_file() {
                files.insert(within.join(name), path);
            }
        }
        Ok(files)
    }

    /// Asks the loader what it would load for the interpreter and all its extension modules.
    fn list_shared_libraries(&mut self) -> Result<(), ZygoteError> {
        let Some(loader) = &self.loader else { return Ok(()) };
        // Relative names, because LD_PRELOAD cannot hold a directory with a space in its name.
        let mut preload = OsString::from(UNWINDER);
        for module in self.library.keys().filter_map(|path| path.strip_prefix("lib-dynload").ok()) {
            if module.extension().is_some_and(|extension| extension == "so") {
                preload.extend([" ./".as_ref(), module.as_os_str()]);
            }
        }
        let mut command = Command::new(loader);
        command.arg(&self.executable).current_dir(&self.layout.extensions);
        // Unlike `--list`, this goes on past a missing library, which only fails one module.
        command.env("LD_TRACE_LOADED_OBJECTS", "1").env("LD_PRELOAD", preload);
        let listing = output_of(&mut command)?
            .map_err(|reason| ZygoteError::Failed { path: loader.clone(), reason })?;
        let libraries = String::from_utf8_lossy(&listing);
        let libraries = libraries.lines().filter_map(listed_library);
        self.shared_libraries = libraries
            .filter(|(_, path)| path != loader)
            .map(|(name, path)| (name.into(), path.into()))
            .collect();
        Ok(())
    }
}

/// Reads `NAME => PATH (ADDRESS)` or `PATH (ADDRESS)`, where the path is absolute.
fn listed_library(line: &str) -> Option<(&OsStr, &Path)> {
    let (library, _address) = line.trim_start().rsplit_once(" (0x")?;
    let (name, path) = library.split_once(" => ").unwrap_or((library, library));
    Some((Path::new(name).file_name()?, Path::new(path))).filter(|(_, path)| path.is_absolute())
}

fn loader_of(executable: &[u8]) -> Result<Option<PathBuf>, String> {
    let elf = ElfBytes::<LittleEndian>::minimal_parse(executable)
        .map_err(|_| "it is not an ELF executable")?;
    if elf.ehdr.e_machine != EM_X86_64 {
        return Err("it is built for another processor".into());
    }
    let segment = elf.segments().and_then(|all| all.iter().find(|it| it.p_type == PT_INTERP));
    let path = segment.and_then(|segment| elf.segment_data(&segment).ok()?.strip_suffix(&[0]));
    Ok(path.map(|path| OsStr::from_bytes(path).into()))
}
