//! The benchmarks behind `cargo xtask bench`. docs/performance.md gives the method of each.

mod api_process;
mod calls;
mod chain;
mod compute;
mod cpu_clock;
mod daemons;
mod density;
mod firecracker;
mod fork_server;
mod join;
mod linux;
mod maintenance;
mod node;
mod paper;
mod peer;
mod ratios;
mod redis;
mod report;
mod restore;
mod sample;
mod sizes;
mod starts;
mod tcb;
mod tenants;
mod verify;
mod virtio;
mod wheels;
mod workload;

use std::env;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use hushfire_lab::Lab;

use report::Row;

/// Measures Hushfire and its peers. Every figure is a cost, so a lower ratio is better.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// The benchmarks to run. The default is all of them.
    names: Vec<Benchmark>,
    /// Print one JSON object a line.
    #[arg(long)]
    json: bool,
    /// Run the SEVeriFast paper's experiments instead, and write them to this directory.
    #[arg(long, value_name = "DIRECTORY", conflicts_with_all = ["names", "json"])]
    paper: Option<PathBuf>,
    /// How many boots each point of those experiments has.
    #[arg(long, default_value = "5", requires = "paper")]
    boots: NonZeroUsize,
    /// Run nothing, and plot the JSON lines on standard input to this SVG file.
    #[arg(long, value_name = "FILE", exclusive = true)]
    plot: Option<PathBuf>,
    /// This is the lab, and the caller has printed the heading.
    #[arg(long, hide = true)]
    in_lab: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    VmmStart,
    VmmMemory,
    JailerStart,
    VmmExit,
    SnapshotRestore,
    VerifierSize,
    RootOfTrust,
    Verify,
    LinuxBoot,
    Firmware,
    MonitorBoot,
    Cold,
    NumpyCold,
    Lukewarm,
    CleanCall,
    Warm,
    Compute,
    NodeCalls,
    NodeCompute,
    Density,
    Chain,
    Tcb,
    Wake,
    Elastic,
    Reclaim,
    Seal,
    SealedRestore,
    Migration,
    DbFork,
    DbRequests,
    TenantAttach,
    Tenants,
    Join,
    Virtio,
}

impl Benchmark {
    fn run(self) -> Result<Vec<Row>> {
        Ok(match self {
            Self::VmmStart => vec![starts::vmm_start()?],
            Self::VmmMemory => vec![sizes::vmm_memory()?],
            Self::JailerStart => vec![starts::jailer_start()?],
            Self::VmmExit => vec![starts::vmm_exit()?],
            Self::SnapshotRestore => vec![restore::snapshot_restore()?],
            Self::VerifierSize => vec![sizes::verifier()],
            Self::RootOfTrust => vec![sizes::root_of_trust()?],
            Self::Verify => vec![verify::verify()?],
            Self::LinuxBoot => vec![linux::linux_boot()?],
            Self::Firmware => vec![linux::firmware()?],
            Self::MonitorBoot => vec![starts::monitor_boot(256)?, starts::monitor_boot(16 << 10)?],
            Self::Cold => vec![starts::cold()?],
            Self::NumpyCold => vec![wheels::numpy_cold()?],
            Self::Lukewarm => vec![calls::lukewarm()?],
            Self::CleanCall => vec![calls::clean_call()?],
            Self::Warm => vec![calls::warm()?],
            Self::Density => vec![density::density()?],
            Self::Chain => vec![chain::hop(1)?, chain::hop(16)?],
            Self::Tcb => tcb::tcb()?,
            Self::Wake => vec![maintenance::wake::wake()?],
            Self::Elastic => maintenance::elastic::elastic()?,
            Self::Reclaim => vec![maintenance::reclaim::reclaim()?],
            Self::Seal => maintenance::snapshots::seal()?,
            Self::SealedRestore => vec![maintenance::snapshots::restore()?],
            Self::Migration => maintenance::migration::all_sizes()?,
            Self::DbFork => redis::db_fork()?,
            Self::DbRequests => redis::requests()?,
            Self::TenantAttach => tenants::attach::attach()?,
            Self::Tenants => tenants::crowd::crowd()?,
            Self::Join => join::join()?,
            Self::Virtio => virtio::run()?,
            Self::Compute => wheels::compute()?,
            Self::NodeCalls => node::calls()?,
            Self::NodeCompute => node::compute()?,
        })
    }

    fn needs_lab(self) -> bool {
        matches!(self, Self::Virtio)
            || matches!(self, Self::LinuxBoot | Self::Firmware) && linux::is_simulated()
    }
}

fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

fn run(Arguments { names, json, paper, boots, plot, in_lab }: &Arguments) -> Result<()> {
    if let Some(path) = plot {
        return ratios::plot(path);
    }
    match paper {
        Some(_) if linux::is_simulated() && !in_lab => return again_in_lab(env::args_os().skip(1)),
        Some(directory) => return paper::run(directory, boots.get()),
        None => {}
    }
    let mut out = io::stdout();
    if !json && !in_lab {
        writeln!(out, "{}", report::heading())?;
    }
    for benchmark in if names.is_empty() { Benchmark::value_variants() } else { names } {
        let name = benchmark.to_possible_value().expect("no benchmark is hidden");
        let name = name.get_name();
        if benchmark.needs_lab() && !in_lab {
            again_in_lab([name].into_iter().chain(json.then_some("--json")))?;
            continue;
        }
        for row in benchmark.run().map_err(|error| error.context(name.to_owned()))? {
            writeln!(out, "{}", if *json { row.json(name).to_string() } else { row.text(name) })?;
        }
    }
    Ok(())
}

fn again_in_lab(arguments: impl Iterator<Item: AsRef<OsStr>>) -> Result<()> {
    let mut this = Command::new(env::current_exe()?);
    ensure!(Lab::set_up()?.run(this.args(arguments).arg("--in-lab"))? == 0, "it failed in the lab");
    Ok(())
}
