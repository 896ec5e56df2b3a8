//! `hushfire image`: the monitor's bzImage, for a VM that the user configures.

use std::fs;
use std::path::PathBuf;

use clap::Args;

use crate::failure::Failure;

/// Write the monitor's bzImage, to be a VM's kernel_image_path
#[derive(Args)]
pub struct Image {
    /// Where to write it
    file: PathBuf,
    /// Where to write the boot verifier too
    #[arg(long, value_name = "FILE")]
    verifier: Option<PathBuf>,
}

impl Image {
    pub fn execute(self) -> Result<(), Failure> {
        let write = |path: &PathBuf, image| fs::write(path, image).map_err(Failure::writing(path));
        write(&self.file, hushfire_images::MONITOR)?;
        self.verifier.iter().try_for_each(|path| write(path, hushfire_images::VERIFIER))
    }
}
