//! Turns a requirements file into a directory of packages.
//!
//! pip only chooses and fetches the wheels. They are unpacked here, so its version leaves no trace.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use zip::ZipArchive;

use super::ZygoteError;
use super::interpreter::output_of;
use crate::files::{FileError, at};

/// All that is known of a requirements file's packages without asking pip.
#[derive(Default)]
pub struct Requirements {
    /// The file, and those that it includes.
    texts: Vec<Vec<u8>>,
    /// The wheels and directories that they may be naming.
    pub local_files: BTreeSet<PathBuf>,
}

impl Requirements {
    pub fn read(path: &Path) -> Result<Self, FileError> {
        let (mut found, mut included) = (Self::default(), BTreeSet::new());
        let mut unread = vec![path.to_owned()];
        while let Some(file) = unread.pop() {
            let bytes = read(&file)?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            let lines = text.lines().filter_map(|line| line.split('#').next());
            let words = lines.flat_map(|line| line.split([' ', '\t', '=']));
            // pip looks for some beside the file, and for others in the working directory.
            let paths = words
                .filter(|word| !word.is_empty())
                .flat_map(|word| [file.with_file_name(word), word.into()]);
            for named in paths.filter_map(|path| path.canonicalize().ok()) {
                if named.extension().is_none_or(|it| it != "txt" && it != "in") {
                    found.local_files.insert(named);
                } else if included.insert(named.clone()) {
                    unread.push(named);
                }
            }
            found.texts.push(bytes);
        }
        Ok(found)
    }

    /// Copies of a file share it, and so share a cached image, unless they name local files.
    pub fn identity(&self) -> Vec<u8> {
        let paths = self.local_files.iter().map(|path| path.as_os_str().as_bytes());
        self.texts.iter().map(Vec::as_slice).chain(paths).collect::<Vec<_>>().join(&0)
    }
}

fn read(path: &Path) -> Result<Vec<u8>, FileError> {
    // pip has to read it too, which rules out a pipe.
    if !fs::metadata(path).map_err(at(path))?.is_file() {
        return Err(at(path)(io::Error::other("it is not a regular file")));
    }
    fs::read(path).map_err(at(path))
}

/// Returns the directory in `scratch` that has the packages.
pub fn unpack(python: &Path, requirements: &Path, scratch: &Path) -> Result<PathBuf, ZygoteError> {
    let (wheels, packages) = (scratch.join("wheels"), scratch.join("packages"));
    for directory in [&wheels, &packages] {
        fs::create_dir(directory).map_err(at(directory))?;
    }
    let mut pip = Command::new(python);
    pip.args(["-m", "pip", "wheel", "--quiet", "--no-input", "--disable-pip-version-check"]);
    pip.args(["--prefer-binary", "--wheel-dir"]).arg(&wheels);
    pip.arg("--requirement").arg(path::absolute(requirements).map_err(at(requirements))?);
    output_of(&mut pip)?.map_err(|said| ZygoteError::Pip { path: requirements.into(), said })?;

    // In order, since two wheels may have the same file.
    let listing = fs::read_dir(&wheels).and_then(|all| all.map(|it| Ok(it?.path())).collect());
    let listing: BTreeSet<PathBuf> = listing.map_err(at(&wheels))?;
    for wheel in listing {
        unpack_wheel(&wheel, &packages).map_err(at(&wheel))?;
    }
    Ok(packages)
}

fn unpack_wheel(wheel: &Path, packages: &Path) -> io::Result<()> {
    let mut archive = ZipArchive::new(io::BufReader::new(File::open(wheel)?))?;
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index)?;
        let name = entry.enclosed_name().ok_or(io::Error::other("an entry lies outside it"))?;
        let Some(within) = importable(&name).filter(|_| !entry.is_dir()) else { continue };
        let path = packages.join(within);
        fs::create_dir_all(path.parent().unwrap_or(packages))?;
        io::copy(&mut entry, &mut File::create(path)?)?;
    }
    Ok(())
}

/// Where a wheel's entry goes among the packages. Scripts, headers and shared data go nowhere.
fn importable(name: &Path) -> Option<&Path> {
    let mut parts = name.iter();
    if !parts.next()?.as_bytes().ends_with(b".data") {
        return Some(name);
    }
    matches!(parts.next()?.as_bytes(), b"purelib" | b"platlib").then(|| parts.as_path())
}
