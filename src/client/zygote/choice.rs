//! How a user chooses an image: one that is built already, or what to build one from.

use std::path::{Path, PathBuf};

use hushfire_protocol::trust::Function;
use serde::Deserialize;

use super::{Needs, Progress, Source, Spec, Zygote, ZygoteError, for_spec};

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
        let python = self.python.clone().map(|it| if is_file(&it) { base.join(it) } else { it });
        Ok(Spec { source, python, imports: self.imports.clone() })
    }

    /// The image for `function`, which is built if the cache lacks it.
    pub fn zygote(
        &self,
        function: &Function,
        base: &Path,
        progress: impl FnMut(Progress),
    ) -> Result<Zygote, ZygoteError> {
        let builds_python = *self != Self { image: self.image.clone(), ..Self::default() };
        match (&self.image, Needs::of(function)?) {
            (Some(_), _) if builds_python => Err(ZygoteError::Ambiguous),
            (Some(image), _) => Zygote::open(&base.join(image)),
            (None, None) => for_spec(&self.spec(base)?, progress),
            (None, Some(_)) if builds_python => {
                Err(ZygoteError::Executable("its image has no Python, packages or imports".into()))
            }
            (None, Some(needs)) => for_spec(&needs.into(), progress),
        }
    }
}
