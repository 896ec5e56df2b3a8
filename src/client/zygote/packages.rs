//! Adds a directory of packages to an image.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use walkdir::DirEntry;

use super::ZygoteError;
use super::cache::Stamp;
use super::draft::{Draft, Use};
use super::interpreter::Layout;
use crate::files::{Found, at, walk};

/// What an installer writes in a `.dist-info`. They tell of the installer and of the host's paths.
const INSTALLERS_FILES: [&str; 4] = ["INSTALLER", "RECORD", "REQUESTED", "direct_url.json"];

/// Whether it is a virtual environment, or one of conda's.
pub fn is_environment(path: &Path) -> bool {
    ["pyvenv.cfg", "conda-meta"].iter().any(|mark| path.join(mark).exists())
}

/// Where the packages are in what the user named.
pub fn directory_in(path: &Path, layout: &Layout) -> PathBuf {
    match is_environment(path) {
        true => path.join(&layout.library_in_prefix).join("site-packages"),
        false => path.into(),
    }
}

/// Returns a stamp of every file, since people edit their own packages in place.
pub fn add(draft: &mut Draft, directory: &Path) -> Result<Vec<Stamp>, ZygoteError> {
    directory.read_dir().map_err(at(directory))?;
    let target = draft.library.join("site-packages");
    let mut stamps = vec![Stamp::of(directory)];
    for found in walk(directory, is_left_out) {
        let Found { within, path, content } = found?;
        let name = within.as_os_str().as_bytes();
        if name.starts_with(b"__editable__") || name.ends_with(b".egg-link") {
            let why = "it is an editable install, whose code is elsewhere: install it without -e";
            return Err(at(&path)(io::Error::other(why)).into());
        }
        stamps.push(Stamp::of(&path));
        draft.add(target.join(within), content, Use::Imported);
    }
    draft.package_directories.push(target);
    Ok(stamps)
}

fn is_left_out(entry: &DirEntry) -> bool {
    let name = entry.file_name();
    let parent = entry.path().parent().and_then(Path::extension);
    match entry.depth() {
        // `pip install --target` puts scripts there, each with the path of the host's interpreter.
        1 if name == "bin" => !entry.path().join("__init__.py").exists(),
        2 if parent.is_some_and(|it| it == "dist-info") => {
            INSTALLERS_FILES.iter().any(|file| name == *file)
        }
        _ => name == "__pycache__" || name == ".git",
    }
}
