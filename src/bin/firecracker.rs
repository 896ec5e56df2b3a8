//! Runs one microVM, with Firecracker's command line and API.

use std::io::{self, Write};
use std::panic;
use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::sync::Arc;

use anyhow::{Context, anyhow};
use clap::Parser;
use clap::error::{ContextKind, ContextValue, ErrorKind};
use hushfire_jailer::{StartTime, parse_id};
use hushfire_vmm::api::{self, Server};
use hushfire_vmm::config::{self, VmConfig};
use hushfire_vmm::logger::{self, LoggerConfig};
use hushfire_vmm::metrics::{self, MetricsConfig};
use hushfire_vmm::{FIRECRACKER_VERSION, Instance, metadata, seccomp, signals, snapshot};

const BAD_LEVEL: u8 = 152;
const BAD_ARGUMENTS: u8 = 153;

/// Firecracker's flags that this release lacks.
const UNSUPPORTED: [&str; 2] = ["--enable-pci", "--seccomp-filter"];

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
    /// Install no seccomp filters
    #[arg(long)]
    no_seccomp: bool,
    /// Log the boot time when the guest writes 123 to address 0xc0000000
    #[arg(long)]
    boot_timer: bool,
    /// The most bytes in a request's JSON body
    #[arg(long, value_name = "BYTES", default_value_t = api::DEFAULT_JSON_LIMIT as u32)]
    http_api_max_payload_size: u32,
    /// Give the metadata service the JSON in this file
    #[arg(long, value_name = "PATH")]
    metadata: Option<PathBuf>,
    /// The most bytes in the metadata service's data [default: as in a request]
    #[arg(long, value_name = "BYTES")]
    mmds_size_limit: Option<u32>,
    /// Write the log to this file or FIFO
    #[arg(long, value_name = "PATH")]
    log_path: Option<PathBuf>,
    /// Off, Error, Warning, Info, Debug or Trace [default: Info]
    #[arg(long)]
    level: Option<String>,
    /// Log only from modules whose paths start with this
    #[arg(long)]
    module: Option<String>,
    /// Show each log line's level
    #[arg(long)]
    show_level: bool,
    /// Show each log line's source file and line
    #[arg(long)]
    show_log_origin: bool,
    /// Write metrics to this file or FIFO
    #[arg(long, value_name = "PATH")]
    metrics_path: Option<PathBuf>,
    #[command(flatten)]
    start_time: StartTime,
    /// Print the version
    #[arg(long)]
    version: bool,
    /// Print the version of the snapshots that this release writes and loads
    #[arg(long)]
    snapshot_version: bool,
    /// Print the version of this snapshot's state file
    #[arg(long, value_name = "PATH")]
    describe_snapshot: Option<PathBuf>,
}

fn main() -> ExitCode {
    // A VM without one of its threads would hang.
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        process::abort();
    }));
    let outcome = match Arguments::try_parse() {
        Ok(arguments) => run(arguments),
        Err(usage) => return explain(usage),
    };
    // If the last metrics and words cannot be written, the exit code still tells.
    let _ = metrics::flush();
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    let _ = writeln!(io::stderr(), "Error: {}", logger::one_line(&format!("{error:#}")));
    // A daemon has no standard error.
    if logger::has_file() {
        log::error!("{error:#}");
    }
    match error.downcast_ref() {
        Some(logger::Error::Level(_)) => BAD_LEVEL.into(),
        _ => ExitCode::FAILURE,
    }
}

fn explain(mut usage: clap::Error) -> ExitCode {
    if let Some(ContextValue::String(flag)) = usage.get(ContextKind::InvalidArg)
        && UNSUPPORTED.contains(&flag.as_str())
    {
        let refusal = config::Error::Unsupported(flag.clone());
        usage = clap::Error::raw(ErrorKind::UnknownArgument, format!("{refusal}\n"));
    }
    let _ = usage.print();
    if usage.use_stderr() { BAD_ARGUMENTS.into() } else { ExitCode::SUCCESS }
}

fn run(arguments: Arguments) -> anyhow::Result<()> {
    if arguments.version {
        let ours = env!("CARGO_PKG_VERSION");
        return Ok(writeln!(io::stdout(), "Firecracker v{FIRECRACKER_VERSION}\nHushfire v{ours}")?);
    }
    if arguments.snapshot_version {
        return Ok(writeln!(io::stdout(), "{}", snapshot::VERSION)?);
    }
    if let Some(path) = arguments.describe_snapshot {
        return Ok(writeln!(io::stdout(), "{}", snapshot::describe(&path)?)?);
    }
    signals::install().context("cannot install the signal handlers")?;
    logger::install(&arguments.id).map_err(|error| anyhow!("{error}"))?;
    if !arguments.no_seccomp {
        seccomp::enable()?;
    }
    logger::configure(LoggerConfig {
        log_path: arguments.log_path,
        level: arguments.level,
        show_level: Some(arguments.show_level),
        show_log_origin: Some(arguments.show_log_origin),
        module: arguments.module,
    })?;
    if let Some(metrics_path) = arguments.metrics_path {
        metrics::configure(&MetricsConfig { metrics_path, ..Default::default() }, &arguments.id)?;
    }
    let config = arguments.config_file.as_deref().map(|path| load_config(path, &arguments.id));
    let config = config.transpose()?;
    let limit = arguments.mmds_size_limit.unwrap_or(arguments.http_api_max_payload_size);
    let metadata = metadata::store(limit, arguments.metadata.as_deref())?;
    let server = (!arguments.no_api).then(|| Server::bind(&arguments.api_sock)).transpose()?;
    let (wall_us, cpu_us) = arguments.start_time.elapsed();
    metrics::record_startup(wall_us, cpu_us);

    let starts_at_once = config.is_some();
    let instance = Instance::new(arguments.id, config.unwrap_or_default()).with_metadata(metadata);
    let instance = Arc::new(instance.with_boot_timer(arguments.boot_timer));
    if starts_at_once {
        instance.start()?;
    }
    if let Some(server) = server {
        server.spawn(Arc::clone(&instance), arguments.http_api_max_payload_size as usize)?;
    }
    instance.wait().map_err(anyhow::Error::msg).context("The microVM has stopped")
}

/// Reads a config file, and applies the parts that concern the process and not the VM.
fn load_config(path: &Path, id: &str) -> anyhow::Result<VmConfig> {
    let mut config = VmConfig::from_file(path)?;
    if let Some(section) = config.logger.take() {
        // Only a bad `--level` has an exit code of its own.
        logger::configure(section).map_err(|error| anyhow!("{error}"))?;
    }
    config.metrics.take().iter().try_for_each(|section| metrics::configure(section, id))?;
    Ok(config)
}
