//! How a user chooses an image: one that is built already, or what to build one from.

use std::path::{Path, PathBuf};

use hushfire_protocol::trust::Function;
use serde::Deserialize;

use super::{DEFAULT_NODE, Needs, Progress, Source, Spec, Zygote, ZygoteError, for_spec};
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
    pub fn spec(&self, base: &Path) -> Result<Spec, ZygoteError> {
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
        let source = self.nodejs.clone().map(program).map_or(source, Source::Node);
        Ok(Spec { source, python: self.python.clone().map(program), imports: self.imports.clone() })
    }

    /// Whether all that it asks to build is for functions in `language`.
    fn suits(&self, language: Language) -> bool {
        let is_for_python = *self
            != Self { image: self.image.clone(), nodejs: self.nodejs.clone(), ..Self::default() };
        (!is_for_python || language == Language::Python)
            && (self.nodejs.is_none() || language == Language::JavaScript)
    }

    /// Whether, as a manifest's default, it applies to functions in `language`.
    pub(crate) fn is_shared_with(&self, language: Language) -> bool {
        language == if self.nodejs.is_some() { Language::JavaScript } else { Language::Python }
    }

    /// The image for `function`, which is built if the cache lacks it.
    pub fn zygote(
        &self,
        function: &Function,
        base: &Path,
        progress: impl FnMut(Progress),
    ) -> Result<Zygote, ZygoteError> {
        let (language, needs) = (Language::of(function), Needs::of(function)?);
        let spec = match (&self.image, needs) {
            (Some(image), _) if *self == Self { image: self.image.clone(), ..Self::default() } => {
                return Zygote::open(&base.join(image));
            }
            (Some(_), _) => return Err(ZygoteError::Ambiguous),
            _ if !self.suits(language) => return Err(ZygoteError::Language(language)),
            (None, Some(needs)) => needs.into(),
            _ if language == Language::JavaScript && self.nodejs.is_none() => {
                Spec { source: Source::Node(DEFAULT_NODE.into()), ..Spec::default() }
            }
            _ => self.spec(base)?,
        };
        for_spec(&spec, progress)
    }
}
