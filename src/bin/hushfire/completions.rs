//! `hushfire completions`: a script that teaches a shell the commands and their options.

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use crate::failure::Failure;
use crate::{Command, terminal};

/// Print a shell's completions, as for `source <(hushfire completions bash)`
#[derive(Args)]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Completions {
    pub fn execute(self) -> Result<(), Failure> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Command::command(), "hushfire", &mut script);
        terminal::result(script.trim_ascii_end())
    }
}
