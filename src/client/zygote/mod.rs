//! Zygote images: a CPython, its packages, and the modules to import before any function.
//!
//! `installed` drafts an image from an interpreter on this machine and `packages`, and `oci` drafts
//! one from a container image. `bytecode` has the interpreter compile the draft's sources, `pack`
//! writes it out, and `cache` remembers the result. `node` and `executable` write the images that
//! have no Python.
//!
//! No time, owner, permission or path of the host enters an image, so its digest depends on the
//! bytes of its inputs alone.

mod bytecode;
mod cache;
mod choice;
mod draft;
mod error;
mod executable;
mod installed;
mod interpreter;
mod libraries;
mod locate;
mod node;
mod oci;
mod pack;
mod packages;
mod requirements;

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path, PathBuf};

use hushfire_protocol::Digest;

use self::cache::{Cache, Stamp};
pub use self::choice::Choice;
use self::draft::{Draft, SHIM, SHIM_MODULES};
pub use self::error::ZygoteError;
pub use self::executable::Needs;
use self::interpreter::Interpreter;
pub use self::node::DEFAULT_NODE;
#[cfg(feature = "fuzzing")]
pub use self::oci::fuzzing;
use self::requirements::Requirements;
pub use crate::files::FileError;
use crate::files::at;

/// The interpreter to use when the user names none.
pub const DEFAULT_PYTHON: &str = "python3";

/// Raise it when the same inputs and shim would give another image.
const RECIPE: &str = "5";

/// What an image is for.
#[derive(Clone, Debug)]
pub enum Runtime {
    /// CPython, with packages.
    Python(Spec),
    /// This Node.js: a path, or a command on `PATH`.
    Node(PathBuf),
    /// Executables that need these libraries.
    Executable(Needs),
}

/// What a Python image is made of.
#[derive(Clone, Debug, Default)]
pub struct Spec {
    /// Where its packages come from.
    pub source: Source,
    /// The interpreter: a path, or a command on `PATH`. For an OCI image, both are the image's.
    /// The default is a virtual environment's own, and otherwise [`DEFAULT_PYTHON`].
    pub python: Option<PathBuf>,
    /// Modules that the zygote imports as it starts, once for all its functions.
    pub imports: Vec<String>,
}

/// Where an image's packages come from.
#[derive(Clone, Debug, Default)]
pub enum Source {
    /// Nowhere: it has the standard library alone.
    #[default]
    Python,
    /// A requirements file, for the interpreter's pip.
    Requirements(PathBuf),
    /// A virtual environment, or a directory of packages.
    Directory(PathBuf),
    /// An OCI layout or an archive of one, which brings its own interpreter.
    Oci(PathBuf),
}

/// A zygote image on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zygote {
    /// Where it is. The path is absolute.
    pub path: PathBuf,
    /// The digest that deployments name it by.
    pub digest: Digest,
}

impl Zygote {
    /// The image at `path`. Only its index is read: the monitor checks each block that it uses.
    pub fn open(path: &Path) -> Result<Self, ZygoteError> {
        let digest = pack::digest_of(path).map_err(at(path))?;
        Ok(Self { path: path::absolute(path).map_err(at(path))?, digest })
    }
}

/// How far a build has come. Both counts are zero while it gathers its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Files compiled so far.
    pub done: u64,
    /// Files to compile.
    pub total: u64,
}

/// The image of `runtime`, from the user's cache. `progress` is called only if it has to be built.
pub fn for_runtime(
    runtime: &Runtime,
    progress: impl FnMut(Progress),
) -> Result<Zygote, ZygoteError> {
    cached_or_built(&Cache::of_user()?, runtime, progress)
}

/// As [`for_runtime`], for Python.
pub fn for_spec(spec: &Spec, progress: impl FnMut(Progress)) -> Result<Zygote, ZygoteError> {
    for_runtime(&Runtime::Python(spec.clone()), progress)
}

/// As [`for_spec`], for the standard library of `interpreter`.
pub fn for_python(
    interpreter: &Path,
    progress: impl FnMut(Progress),
) -> Result<Zygote, ZygoteError> {
    for_spec(&Spec { python: Some(interpreter.into()), ..Spec::default() }, progress)
}

/// Builds the image of `runtime` afresh. It takes the place of `output` only once it is whole.
pub fn build(
    runtime: &Runtime,
    output: &Path,
    progress: impl FnMut(Progress),
) -> Result<Zygote, ZygoteError> {
    let path = path::absolute(output).map_err(at(output))?;
    if path.exists() && !path.is_file() {
        return Err(at(output)(io::Error::other("it is not a regular file")).into());
    }
    // Beside the output, so that the image can be renamed, and since `/tmp` is often small.
    let mut scratch = tempfile::Builder::new();
    let scratch = scratch.prefix(".zygote-").tempdir_in(path.parent().unwrap_or(&path));
    let scratch = scratch.map_err(at(output))?;
    let (image, _) = runtime.make(&Cache::of_user()?, scratch.path(), progress)?;
    std::fs::rename(&image.path, &path).map_err(at(output))?;
    Ok(Zygote { path, ..image })
}

/// The executable that [`for_python`] would use, once it is known to be a supported CPython.
pub fn find_python(interpreter: &Path) -> Result<PathBuf, ZygoteError> {
    let executable = locate::executable(&Cache::of_user()?, interpreter)?;
    Interpreter::on_host(&executable).survey()?;
    Ok(executable)
}

impl Spec {
    fn python(&self) -> PathBuf {
        self.python.clone().unwrap_or_else(|| match &self.source {
            Source::Directory(path) if packages::is_environment(path) => path.join("bin/python"),
            _ => DEFAULT_PYTHON.into(),
        })
    }

    fn check_imports(&self) -> Result<(), ZygoteError> {
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|it| it == '_' || it.is_alphanumeric())
        };
        match self.imports.iter().find(|name| !name.split('.').all(is_word)) {
            Some(name) => Err(ZygoteError::ModuleName(name.clone())),
            None => Ok(()),
        }
    }

    fn key(&self, cache: &Cache) -> Result<Vec<Vec<u8>>, ZygoteError> {
        let absolute = |path| path::absolute(path).map_err(at(path)).map(|it| bytes(&it));
        let (kind, source) = match &self.source {
            Source::Python => ("python", Vec::new()),
            Source::Requirements(path) => ("requirements", Requirements::read(path)?.identity()),
            Source::Directory(path) => ("directory", absolute(path)?),
            Source::Oci(path) => ("oci", absolute(path)?),
        };
        let python = match self.source {
            Source::Oci(_) => self.python(),
            _ => locate::executable(cache, &self.python())?,
        };
        let texts = [SHIM, kind].into_iter().chain(SHIM_MODULES.map(|(_, source)| source));
        let texts = texts.chain(self.imports.iter().map(String::as_str));
        Ok([bytes(&python), source].into_iter().chain(texts.map(Vec::from)).collect())
    }

    fn write(
        &self,
        cache: &Cache,
        (scratch, path): (&Path, &Path),
        progress: impl FnMut(Progress),
    ) -> Result<(Zygote, Vec<Stamp>), ZygoteError> {
        let mut draft: Draft = match &self.source {
            Source::Oci(layout) => oci::draft(layout, &self.python(), scratch)?,
            _ => installed::draft(&locate::executable(cache, &self.python())?, self, scratch)?,
        };
        draft.add_shim();
        bytecode::compile(&mut draft, scratch, progress)?;
        let digest = pack::write(&draft, &self.imports, path)?;
        Ok((Zygote { path: path.into(), digest }, draft.stamps))
    }
}

impl Runtime {
    /// All that decides the image, but for the files that its build stamps.
    fn key(&self, cache: &Cache) -> Result<Vec<Vec<u8>>, ZygoteError> {
        let mut key = vec![RECIPE.into()];
        match self {
            Self::Python(spec) => key.extend(spec.key(cache)?),
            Self::Node(command) => {
                key.extend(node::key().map(Vec::from).chain([bytes(&node::executable(command)?)]));
            }
            Self::Executable(needs) => key.extend(needs.key()),
        }
        Ok(key)
    }

    /// Builds an image in `scratch`. It is up to date for as long as the stamps hold.
    fn make(
        &self,
        cache: &Cache,
        scratch: &Path,
        mut progress: impl FnMut(Progress),
    ) -> Result<(Zygote, Vec<Stamp>), ZygoteError> {
        let path = scratch.join("image");
        match self {
            Self::Python(spec) => {
                spec.check_imports()?;
                progress(Progress::default());
                spec.write(cache, (scratch, &path), progress)
            }
            Self::Node(command) => {
                progress(Progress::default());
                node::write(&node::executable(command)?, &path)
            }
            // This takes a moment, which is not worth a message.
            Self::Executable(needs) => needs.write(&path),
        }
    }
}

fn cached_or_built(
    cache: &Cache,
    runtime: &Runtime,
    progress: impl FnMut(Progress),
) -> Result<Zygote, ZygoteError> {
    let slot = cache.slot(runtime.key(cache)?);
    let digest = slot.get_or_make(|| {
        let scratch = slot.scratch()?;
        let (image, mut stamps) = runtime.make(cache, scratch.path(), progress)?;
        stamps.push(Stamp::of(&slot.replace_image(&image)?));
        Ok((image.digest, stamps))
    })?;
    Ok(Zygote { path: slot.image_path(&digest), digest })
}

fn bytes(path: &Path) -> Vec<u8> {
    path.as_os_str().as_bytes().into()
}

#[cfg(test)]
mod tests;
