//! The command line, and the tasks that are a single step.

mod audit;
mod bench;
mod clients;
mod cluster;
mod container;
mod cpython;
mod demo;
mod fuzz;
mod hardware;
mod hostile;
mod kernel;
mod lint;
mod release;
mod scale;
mod sdk;
mod setup;
mod soak;
mod step;
mod test;
mod workspace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};

use workspace::Workspace;

xflags::xflags! {
    /// Sets up, demonstrates, tests and benchmarks Hushfire.
    cmd xtask {
        /// Build Hushfire and run a Python function in an attested microVM.
        cmd demo {
            /// On an SNP host, `-- --cert VCEK --min-tcb VERSIONS`. Without them it simulates SNP.
            repeated trust: OsString
        }
        /// Run every lint and test, directly and in the lab.
        cmd test {
            /// Test on this host's SEV-SNP instead, and write hardware-report.txt.
            optional --hardware
            /// With --hardware, the chip's VCEK. Without this, the tests fetch it from AMD.
            optional --cert file: PathBuf
        }
        /// Run only the lints.
        cmd lint {}
        /// Build a small Linux and its root file system in the cache, and link them in kernels/out.
        cmd kernel {}
        /// Build the programs in tests/clients, which the tests run.
        cmd clients {}
        /// Build the Python SDK's wheel in target/wheels.
        cmd sdk {}
        /// Make many calls to a node while it is killed, and its disk and memory run out.
        cmd soak {
            /// How many. The default is a million.
            optional --calls count: u64
            /// What the calls and the faults are drawn from.
            optional --seed number: u64
        }
        /// Build an archive of the programs and the SDK's wheel in target/dist.
        cmd release {}
        /// Check the dependencies' licences, and look for advisories against them.
        cmd audit {
            /// Use the advisories that were fetched last time.
            optional --offline
        }
        /// Build a node's container image in target/container.
        cmd container {}
        /// Run three nodes on Nomad, with a registry, a balancer and a broker, until Ctrl-C.
        cmd cluster {
            /// Use the hushfire, firecracker and jailer in this directory, and build nothing.
            optional --programs directory: PathBuf
        }
        /// Measure Hushfire and its peers.
        cmd bench {
            /// The benchmarks to run. The default is all of them.
            repeated names: String
            /// Print one JSON object a line.
            optional --json
        }
        /// Time each feature at small and large sizes, through each interface.
        cmd wide {}
        /// Reproduce the SEVeriFast paper's experiments, as tables, JSON and plots in target/paper.
        cmd paper {
            /// How many boots each point has. The default is 5.
            optional --boots count: String
        }
        /// Simulate fleets of 100 to 10,000 nodes, print tables, and draw target/scale/scale.svg.
        cmd scale {
            /// A trace in the format of Azure Functions' of 2021. The default is a synthetic one.
            optional --trace file: PathBuf
            /// The default is 1.
            optional --seed number: String
            /// First measure the costs anew on a Nomad cluster, and check the simulation against it.
            optional --measure
            /// With --measure, use the programs and the SDK's wheel in this directory.
            optional --programs directory: PathBuf
        }
        /// Run CPython's regression suite natively and in trustlets, and compare them.
        cmd cpython {
            /// The suite's modules to run, such as test_os. The default is all of them.
            repeated modules: String
        }
        /// Run the guest against a seeded, hostile host.
        cmd hostile {
            /// Go on until it has delivered this many. The default is 100000, and in the lab 3000.
            optional --faults count: u64
            /// The first VM's seed. The default is a new one.
            optional --seed seed: u64
            /// Run it in the lab, where it can inject events even if this host's KVM cannot.
            optional --lab
            /// Instead, remove ten guards from copies of the guest, and demand that it finds each.
            optional --guards
        }
        /// Fuzz the parsers, and keep their corpora in the cache.
        cmd fuzz {
            /// The targets to run. The default is all of them.
            repeated targets: String
            /// The CPU time that each gets. The default is 1.
            optional --minutes count: f64
        }
        /// Run a command in the lab: `cargo xtask lab -- PROGRAM ARGUMENTS…`
        cmd lab {
            required program: OsString
            repeated arguments: OsString
        }
    }
}

pub fn run() -> Result<ExitCode> {
    let task = Xtask::from_env_or_exit().subcommand;
    let workspace = Workspace::locate()?;
    match task {
        XtaskCmd::Demo(Demo { trust }) => demo::run(&workspace, &trust)?,
        XtaskCmd::Test(Test { hardware: true, cert }) => {
            hardware::run(&workspace, cert.as_deref())?
        }
        XtaskCmd::Test(Test { cert: Some(_), .. }) => bail!("--cert is for --hardware"),
        XtaskCmd::Test(_) => test::run(&workspace)?,
        XtaskCmd::Lint(_) => lint::run(&workspace)?,
        XtaskCmd::Kernel(_) => kernel::run(&workspace)?,
        XtaskCmd::Clients(_) => clients::run(&workspace)?,
        XtaskCmd::Sdk(_) => sdk::release(&workspace)?,
        XtaskCmd::Soak(Soak { calls, seed }) => {
            soak::run(&workspace, calls.unwrap_or(1_000_000), seed.unwrap_or(0))?
        }
        XtaskCmd::Release(_) => release::run(&workspace)?,
        XtaskCmd::Audit(Audit { offline }) => audit::run(&workspace, offline)?,
        XtaskCmd::Container(_) => container::run(&workspace)?,
        XtaskCmd::Cluster(Cluster { programs }) => cluster::run(&workspace, programs)?,
        XtaskCmd::Bench(Bench { names, json }) => bench::rows(&workspace, &names, json)?,
        XtaskCmd::Wide(_) => bench::wide(&workspace)?,
        XtaskCmd::Paper(Paper { boots }) => bench::paper(&workspace, boots.as_deref())?,
        XtaskCmd::Scale(options) => scale::run(&workspace, options)?,
        XtaskCmd::Cpython(Cpython { modules }) => cpython::run(&workspace, &modules)?,
        XtaskCmd::Hostile(options) => hostile::run(&workspace, &options)?,
        XtaskCmd::Fuzz(Fuzz { targets, minutes }) => {
            fuzz::run(&workspace, &targets, minutes.unwrap_or(1.0))?
        }
        XtaskCmd::Lab(Lab { program, arguments }) => {
            return Ok(setup::lab()?.run(Command::new(program).args(arguments))?.into());
        }
    }
    Ok(ExitCode::SUCCESS)
}
