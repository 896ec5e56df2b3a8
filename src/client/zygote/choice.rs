//! How a user chooses an image: one that is built already, or what to build one from.

use std::path::{Path, PathBuf};

use hushfire_protocol::trust::Function;
use serde::Deserialize;

use super::{
    DEFAULT_NODE, Needs, Progress, Runtime, Source, Spec, Zygote, ZygoteError, for_runtime,
};
use crate::function::Language;

/// The options of `hushfire zygote build`, or else an `image`.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
#[allow(missing_docs, reason = "docs/zygotes.md describes each")]
pub struct Choice {
    pub image: Option<PathBuf>,
    pub requirements: Option<PathBuf>,
    pub packages: Option<PathBuf>,
    pub oci: Option<PathBuf>,
    pub python: Option<PathBuf>,
    pub imports: Vec<String>,
    pub nodejs: Option<PathBuf>,
}

impl Choice {
    /// What to build, if relative paths start at `base`.
    pub fn runtime(&self, base: &Path) -> Result<Runtime, ZygoteError> {
        let within = |path: &Option<PathBuf>| path.as_ref().map(|path| base.join(path));
        let sources = [
            within(&self.requirements).map(Source::Requirements),
            within(&self.packages).map(Source::Directory),
            within(&self.oci).map(Source::Oci),
        ];
        let mut sources = sources.into_iter().flatten();
        let (source, None) = (sources.next().unwrap_or_default(), sources.next()) else {
            return Err(ZygoteError::Ambiguous);
        };
        // A bare name is a command, and a container's paths are its own.
        let is_file = |path: &PathBuf| self.oci.is_none() && path.components().count() > 1;
        let program = |it: PathBuf| if is_file(&it) { base.join(it) } else { it };
        let spec = Spec {
            source,
            python: self.python.clone().map(program),
            imports: self.imports.clone(),
        };
        Ok(self.nodejs.clone().map(program).map_or(Runtime::Python(spec), Runtime::Node))
    }

    /// The part of it that applies to functions in `language`. A built image counts as Python's.
    pub(crate) fn part_for(&self, language: Language) -> Self {
        match language {
            Language::Python => Self { nodejs: None, ..self.clone() },
            Language::JavaScript => Self { nodejs: self.nodejs.clone(), ..Self::default() },
            Language::Executable => Self::default(),
        }
    }

    /// The image for `function`, which is built if the cache lacks it.
    pub fn zygote(
        &self,
        function: &Function,
        base: &Path,
        progress: impl FnMut(Progress),
    ) -> Result<Zygote, ZygoteError> {
        let (language, needs) = (Language::of(function), Needs::of(function)?);
        let runtime = match (&self.image, needs) {
            (Some(image), _) if *self == Self { image: self.image.clone(), ..Self::default() } => {
                return Zygote::open(&base.join(image));
            }
            (Some(_), _) => return Err(ZygoteError::Ambiguous),
            _ if *self != self.part_for(language) => return Err(ZygoteError::Language(language)),
            (None, Some(needs)) => Runtime::Executable(needs),
            _ if language == Language::JavaScript && self.nodejs.is_none() => {
                Runtime::Node(DEFAULT_NODE.into())
            }
            _ => self.runtime(base)?,
        };
        for_runtime(&runtime, progress)
    }
}
