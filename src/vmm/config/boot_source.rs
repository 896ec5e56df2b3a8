//! `boot-source`: the kernel, its initrd and its command line.

use std::path::PathBuf;

use hushfire_sev::DEFAULT_COMMAND_LINE;
use linux_loader::cmdline::Cmdline;
use serde::{Deserialize, Serialize};

use super::Error;
use crate::input::Input;

/// Linux's `COMMAND_LINE_SIZE` on x86, the final NUL included.
const MAX_COMMAND_LINE_SIZE: usize = 2048;
/// Saves the memory of the bounce buffers, which only a confidential VM needs.
const NO_BOUNCE_BUFFERS: &str = "swiotlb=noforce";

/// What to boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct BootSource {
    /// The kernel, or the monitor's bzImage.
    pub kernel_image_path: PathBuf,
    /// The initial RAM disk.
    pub initrd_path: Option<PathBuf>,
    /// Replaces the default command line.
    pub boot_args: Option<String>,
}

impl BootSource {
    pub(crate) fn kernel(&self) -> Input<'_> {
        Input::new("kernel", &self.kernel_image_path)
    }

    pub(crate) fn initrd(&self) -> Option<Input<'_>> {
        self.initrd_path.as_deref().map(|path| Input::new("initrd", path))
    }

    /// Finds mistakes when the API is told of them, and not only when the VM starts.
    pub(crate) fn check(&self) -> Result<(), Error> {
        self.kernel().open()?;
        self.initrd().map(Input::open).transpose()?;
        self.plain_command_line(&[]).map(drop)
    }

    /// An ordinary VM's command line. The VMM's own arguments go before any ` -- `.
    pub(crate) fn plain_command_line(&self, additions: &[String]) -> Result<String, Error> {
        let default = DEFAULT_COMMAND_LINE.replace("pci=off", NO_BOUNCE_BUFFERS);
        let args = self.boot_args.as_ref().unwrap_or(&default);
        let too_long = |_| Error::BootArgs("makes a command line of more than 2048 bytes");
        // The library knows `--` only between spaces, and Linux at either end too.
        let args = format!(" {args} ");
        let mut line = Cmdline::try_from(&args, MAX_COMMAND_LINE_SIZE).map_err(too_long)?;
        line.insert_str("pci=off").map_err(too_long)?;
        additions.iter().try_for_each(|argument| line.insert_str(argument)).map_err(too_long)?;
        let line = line.as_cstring().map_err(|_| Error::BootArgs("holds a NUL"))?;
        Ok(line.to_string_lossy().into_owned())
    }

    /// A confidential VM's command line. Its owner must predict its hash, so nothing is added.
    pub(crate) fn measured_command_line(&self) -> &str {
        self.boot_args.as_deref().unwrap_or(DEFAULT_COMMAND_LINE)
    }
}
