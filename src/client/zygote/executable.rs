//! The image of a function that is an executable: the system's libraries that it needs, and no more.
//!
//! The executable is private and the image is public. So only names pass from one to the other, and
//! nothing of the function's is run to find them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::Cursor;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::Command;

use elf::ElfBytes;
use elf::abi::{EM_X86_64, ET_DYN, ET_EXEC};
use elf::endian::LittleEndian;
use elf::file::Class;
use hushfire_protocol::tree::{EXECUTABLE, EXECUTABLE_PATH, Kind, Tree};
use hushfire_protocol::trust::Function;
use hushfire_protocol::tunnel::DATA_FOLDER;

use super::cache::Stamp;
use super::draft::{add_system, replace};
use super::libraries::{
    LOADER, Linked, UNWINDER, add_from_host, is_library, is_name, loader_of, needed_by, shell,
    trace,
};
use super::{Zygote, ZygoteError, pack};
use crate::files::{Content, Files};
use crate::function::program_of;

/// The loader lists libraries only for some program. This one needs just the C library.
const BYSTANDER: &str = "/bin/true";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH=/function:/function/lib:/usr/lib";

/// The names of the shared libraries that an executable needs and does not bring.
#[derive(Clone, Debug)]
pub struct Needs(BTreeSet<OsString>);

impl Needs {
    /// Those of `function`, if it is an executable.
    pub fn of(function: &Function) -> Result<Option<Self>, ZygoteError> {
        let Some((tree, program)) = program_of(function) else { return Ok(None) };
        let refuse = |why: String| Err(ZygoteError::Executable(why));
        let header = ElfBytes::<LittleEndian>::minimal_parse(program).map(|elf| elf.ehdr);
        match header {
            Err(error) => return refuse(format!("its ELF file is damaged: {error}")),
            Ok(it) if it.class != Class::ELF64 || it.e_machine != EM_X86_64 => {
                return refuse("it is not for x86-64".into());
            }
            Ok(it) if ![ET_EXEC, ET_DYN].contains(&it.e_type) || it.e_entry == 0 => {
                return refuse("it is an object file or a library, and not a program".into());
            }
            Ok(_) => {}
        }
        match loader_of(program) {
            None => Ok(Some(Self(BTreeSet::new()))),
            Some(_) if needed_by(Cursor::new(program)).is_none() => {
                refuse("its section headers are stripped, so its libraries are unknown".into())
            }
            Some(loader) if loader == Path::new(LOADER) => Ok(Some(Self::of_files(&tree))),
            Some(other) => {
                refuse(format!("its loader {other:?} is not glibc's: link it statically"))
            }
        }
    }

    fn of_files(tree: &Tree<'_>) -> Self {
        let mut linked = Linked::default();
        let root = tree.root();
        // Where `SEARCH_PATH` leads.
        for directory in root.into_iter().chain(root.and_then(|it| tree.find(it, b"lib"))) {
            for node in (0..).map_while(|index| tree.child(directory, index)) {
                let name = OsStr::from_bytes(node.name);
                if name == EXECUTABLE || is_library(name) {
                    linked.add(name, needed_by(Cursor::new(tree.data(node))));
                }
            }
        }
        linked.add(Path::new(LOADER).file_name().unwrap_or_default(), None);
        // Never empty, which would mean that there is no loader.
        Self(linked.missing().cloned().chain([UNWINDER.into()]).collect())
    }

    pub(super) fn key(&self) -> impl Iterator<Item = Vec<u8>> {
        self.0.iter().map(|name| name.as_bytes().into())
    }

    /// Writes the image to `path`. It is up to date for as long as the stamps hold.
    pub(super) fn write(&self, path: &Path) -> Result<(Zygote, Vec<Stamp>), ZygoteError> {
        let (mut files, mut stamps) = (Files::new(), Vec::new());
        add_system(&mut files, EXECUTABLE_PATH.as_ref());
        replace(&mut files, DATA_FOLDER.into(), Content::Empty(Kind::Scratch));
        if !self.0.is_empty() {
            let names: Vec<_> = self.0.iter().filter(|name| is_name(name)).cloned().collect();
            // With no `LD_LIBRARY_PATH`, which could lead to a private library.
            let mut command = Command::new(LOADER);
            let found = trace(command.env_clear().arg(BYSTANDER), &names.join(" ".as_ref()))?;
            let is_found = |name: &&OsString| found.iter().any(|it| it.0.file_name() == Some(name));
            if let Some(name) = self.0.iter().find(|name| !is_found(name)) {
                return Err(ZygoteError::Executable(format!(
                    "it needs {name:?}, which is not a library of this system: put that in a \
                     folder, beside the program under the name {EXECUTABLE}"
                )));
            }
            let loader = (LOADER.into(), LOADER.into());
            stamps = add_from_host(&mut files, found.into_iter().chain(shell()?).chain([loader]))?;
        }
        let digest = pack::write_files(&files, &[EXECUTABLE_PATH], &[SEARCH_PATH], path)?;
        Ok((Zygote { path: path.into(), digest }, stamps))
    }
}
