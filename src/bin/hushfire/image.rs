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
}

impl Image {
    pub fn execute(self) -> Result<(), Failure> {
        fs::write(&self.file, hushfire_images::MONITOR).map_err(Failure::writing(&self.file))
    }
}
