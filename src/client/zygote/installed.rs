//! Drafts an image of a CPython on this machine. Wherever that is, the guest finds it under `/usr`.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::cache::Stamp;
use super::draft::{Draft, Use, add_system};
use super::interpreter::{Interpreter, Layout};
use super::{Source, Spec, ZygoteError, libraries, packages, requirements};
use crate::files::{Files, Found, walk};

const PROGRAM: &str = "/usr/bin/python3";
const ENVIRONMENT: [&str; 4] =
    ["PATH=/usr/bin", "LC_ALL=C", "PYTHONTZPATH=/usr/share/zoneinfo", "LD_LIBRARY_PATH=/usr/lib"];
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

pub fn draft(executable: &Path, spec: &Spec, scratch: &Path) -> Result<Draft, ZygoteError> {
    let interpreter = Interpreter::on_host(executable);
    let layout = interpreter.survey()?;
    let mut draft = Draft {
        interpreter,
        cache_tag: layout.cache_tag.clone(),
        program: PROGRAM.into(),
        library: Path::new("/usr").join(&layout.library_in_prefix),
        package_directories: Vec::new(),
        environment: ENVIRONMENT.map(String::from).into(),
        files: Files::new(),
        uses: BTreeMap::new(),
        stamps: Vec::new(),
    };
    add_system(&mut draft.files, &draft.program);
    add_standard_library(&mut draft, &layout)?;
    match &spec.source {
        Source::Requirements(path) => {
            let local_files = requirements::Requirements::read(path)?.local_files;
            draft.stamps.extend(local_files.iter().map(|it| Stamp::of(it)));
            let unpacked = requirements::unpack(&spec.python(), path, scratch)?;
            packages::add(&mut draft, &unpacked)?;
        }
        Source::Directory(path) => {
            let stamps = packages::add(&mut draft, &packages::directory_in(path, &layout))?;
            draft.stamps.extend(stamps);
        }
        Source::Python | Source::Oci(_) => {}
    }
    libraries::add(&mut draft, &layout.extensions)?;
    Ok(draft)
}

fn add_standard_library(draft: &mut Draft, layout: &Layout) -> Result<(), ZygoteError> {
    let library = draft.library.clone();
    let usage = |path: &Path| match layout.first_files.iter().any(|first| first == path) {
        true => Use::AtStart,
        false => Use::Imported,
    };
    add_directory(draft, &layout.library, &library, &LEFT_OUT, usage)?;
    if !layout.extensions.starts_with(&layout.library) {
        add_directory(draft, &layout.extensions, &library.join("lib-dynload"), &LEFT_OUT, usage)?;
    }
    if let Some(zones) = &layout.time_zones {
        add_directory(draft, zones, "/usr/share/zoneinfo".as_ref(), &LEFT_OUT_ZONES, |_| {
            Use::Rare
        })?;
    }
    Ok(())
}

fn add_directory(
    draft: &mut Draft,
    from: &Path,
    to: &Path,
    left_out: &[&str],
    usage: impl Fn(&Path) -> Use,
) -> Result<(), ZygoteError> {
    // Installers replace files by renaming, so directories stand for their many files.
    draft.stamps.push(Stamp::of(from));
    let found = walk(from, |entry| {
        let name = entry.file_name().as_bytes();
        let for_linking = name.starts_with(b"config-3") || name.ends_with(b".a");
        for_linking || left_out.iter().any(|left_out| name == left_out.as_bytes())
    });
    for found in found {
        let Found { within, path, content } = found?;
        match content.file_len() {
            Some(_) => draft.add(to.join(within), content, usage(&path)),
            None => draft.stamps.push(Stamp::of(&path)),
        }
    }
    Ok(())
}
