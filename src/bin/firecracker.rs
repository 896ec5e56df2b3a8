//! Runs one microVM, with Firecracker's command line and API.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::Parser;
use hushfire_vmm::api::Server;
use hushfire_vmm::config::VmConfig;
use hushfire_vmm::{FIRECRACKER_VERSION, Instance, logger};

const BAD_ARGUMENTS: u8 = 153;

/// Runs one microVM, plain or confidential.
#[derive(Parser)]
#[command(name = "firecracker")]
struct Arguments {
    /// Where to create the API's socket
    #[arg(long, value_name = "PATH", default_value = "/run/firecracker.socket")]
    api_sock: PathBuf,
    /// Start the microVM that this JSON file describes
    #[arg(long, value_name = "PATH")]
    config_file: Option<PathBuf>,
    /// Serve no API
    #[arg(long, requires = "config_file")]
    no_api: bool,
    /// The microVM's name in the API and the log
    #[arg(long, default_value = "anonymous-instance", value_parser = parse_id)]
    id: String,
    /// Install no seccomp filter (this release has none)
    #[arg(long)]
    no_seccomp: bool,
    /// Log the boot time when the guest writes 123 to address 0xc0000000
    #[arg(long)]
    boot_timer: bool,
    /// Print the version
    #[arg(long)]
    version: bool,
}

fn parse_id(id: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    let valid = (1..=64).contains(&id.len()) && id.bytes().all(allowed);
    valid.then(|| id.to_owned()).ok_or("an id is 1 to 64 letters, digits and hyphens")
}

fn main() -> ExitCode {
    // If these messages cannot be printed, the exit code still tells.
    match Arguments::try_parse().map(run) {
        Ok(Ok(())) => ExitCode::SUCCESS,
        Ok(Err(error)) => {
            let _ = writeln!(io::stderr(), "Error: {}", logger::one_line(&format!("{error:#}")));
            ExitCode::FAILURE
        }
        Err(usage) => {
            let _ = usage.print();
            if usage.use_stderr() { BAD_ARGUMENTS.into() } else { ExitCode::SUCCESS }
        }
    }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    if arguments.version {
        let ours = env!("CARGO_PKG_VERSION");
        return Ok(writeln!(io::stdout(), "Firecracker v{FIRECRACKER_VERSION}\nHushfire v{ours}")?);
    }
    logger::install(&arguments.id).map_err(|error| anyhow!("{error}"))?;
    let config = arguments.config_file.as_deref().map(VmConfig::from_file).transpose()?;
    let server = (!arguments.no_api).then(|| Server::bind(&arguments.api_sock)).transpose()?;

    let starts_at_once = config.is_some();
    let instance = Instance::new(arguments.id, config.unwrap_or_default());
    let instance = Arc::new(instance.with_boot_timer(arguments.boot_timer));
    if starts_at_once {
        instance.start()?;
    }
    if let Some(server) = server {
        server.spawn(Arc::clone(&instance))?;
    }
    instance.wait().map_err(anyhow::Error::msg).context("The microVM has stopped")
}
