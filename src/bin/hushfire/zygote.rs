//! `hushfire zygote build`, and the options by which other commands choose an image.

use std::path::PathBuf;

use clap::{Args, Subcommand};
use hushfire_client::zygote::{self, Choice, Needs, Progress, Runtime, Zygote};
use hushfire_client::{Function, read_function};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Failure;
use crate::terminal;

/// Make zygote images: a CPython and its packages, or a Node.js
#[derive(Subcommand)]
pub enum ZygoteCommand {
    /// Build an image afresh, and print its digest
    Build {
        #[command(flatten)]
        spec: SpecArgs,
        /// Build the image of this executable function: its system libraries, and no Python
        #[arg(long, value_name = "PATH", conflicts_with_all = ["source", "python", "imports", "nodejs"])]
        executable: Option<PathBuf>,
        /// Where to write it
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
}

#[derive(Args, Clone)]
pub struct SpecArgs {
    /// Add the packages of a requirements file, with pip
    #[arg(long, short, value_name = "FILE", group = "source")]
    requirements: Option<PathBuf>,
    /// Add the packages in a virtual environment or a directory
    #[arg(long, value_name = "DIRECTORY", group = "source")]
    packages: Option<PathBuf>,
    /// Take CPython and all else from a container image: an OCI layout or archive
    #[arg(long, value_name = "PATH", group = "source")]
    oci: Option<PathBuf>,
    /// The CPython to use [default: python3, or the virtual environment's]
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// Import these modules as the zygote starts, once for all its functions
    #[arg(long = "import", value_name = "MODULES", value_delimiter = ',')]
    imports: Vec<String>,
    /// The Node.js to use, in place of CPython [default for a JavaScript function: node]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["source", "python", "imports"])]
    nodejs: Option<PathBuf>,
}

/// An image that is already built, or what to build one from.
#[derive(Args)]
pub struct ZygoteArgs {
    /// Use this image, from `hushfire zygote build`
    #[arg(long, value_name = "FILE", conflicts_with_all = ["source", "python", "imports", "nodejs"])]
    zygote: Option<PathBuf>,
    #[command(flatten)]
    spec: SpecArgs,
}

impl ZygoteCommand {
    pub fn execute(self) -> Result<(), Failure> {
        let Self::Build { spec, executable, output } = self;
        let runtime = match executable {
            None => spec.choice().runtime("".as_ref()).map_err(Failure::usage)?,
            Some(path) => {
                let function = read_function("", &path).map_err(Failure::usage)?;
                let needs = Needs::of(&function).map_err(Failure::usage)?;
                let refusal = Failure::usage(format!("{path:?} is not a Linux executable"));
                Runtime::Executable(needs.ok_or(refusal)?)
            }
        };
        let built = zygote::build(&runtime, &output, progress_bar("building the zygote image"));
        terminal::result(hex::encode(built.map_err(Failure::usage)?.digest).as_bytes())
    }
}

impl SpecArgs {
    fn choice(&self) -> Choice {
        let Self { requirements, packages, oci, python, imports, nodejs } = self.clone();
        Choice { image: None, requirements, packages, oci, python, imports, nodejs }
    }
}

impl ZygoteArgs {
    pub fn choice(&self) -> Choice {
        Choice { image: self.zygote.clone(), ..self.spec.choice() }
    }

    /// The image, which is built if the cache lacks it.
    pub fn zygote(&self, function: &Function) -> Result<Zygote, Failure> {
        self.choice().zygote(function, "".as_ref(), cached_progress()).map_err(Failure::usage)
    }
}

/// For a build into the cache.
pub fn cached_progress() -> impl FnMut(Progress) {
    progress_bar("building the zygote image, once")
}

/// Shows nothing until a build starts.
fn progress_bar(announcement: &str) -> impl FnMut(Progress) {
    let mut bar = None;
    move |Progress { done, total }| {
        if total == 0 {
            bar = None;
            return terminal::note(announcement);
        }
        let new_bar = || {
            let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} files");
            ProgressBar::new(total)
                .with_style(style.expect("the template is well-formed"))
                .with_finish(ProgressFinish::AndClear)
        };
        bar.get_or_insert_with(new_bar).set_position(done);
    }
}
