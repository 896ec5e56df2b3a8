//! The simulation behind `cargo xtask scale`. docs/scale.md gives its method.

mod agenda;
mod arguments;
mod check;
mod costs;
mod fleet;
mod growth;
mod slots;
mod study;
#[cfg(test)]
mod tests;
mod trace;
mod vm_per_function;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};
use rand::SeedableRng;
use serde::de::DeserializeOwned;

use arguments::{Check, Scale, ScaleCmd};
use costs::Costs;
use trace::{azure, synthetic};

/// A named generator, so that a seed means the same with every release of the library.
type Random = rand::rngs::Xoshiro256PlusPlus;

fn main() -> ExitCode {
    run(Scale::from_env_or_exit()).map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(Scale { costs, seed, subcommand }: Scale) -> Result<()> {
    let costs: Costs = read_json(&costs)?;
    let mut random = Random::seed_from_u64(seed.unwrap_or(1));
    match subcommand {
        ScaleCmd::Check(Check { replays }) => {
            check::run(read_json(&replays)?, &costs.call_ms, &mut random)
        }
        ScaleCmd::Study(arguments) => {
            let (trace, label) = match &arguments.trace {
                Some(path) => (reading(path, || azure::read(File::open(path)?))?, "Azure trace"),
                None => (synthetic::generate(&mut random), "synthetic trace"),
            };
            let study = study::Study { trace: &trace, label, costs: &costs, random };
            study.run(&arguments.plot)?;
            print(&format!("The plot is {}", arguments.plot.display()))
        }
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    reading(path, || Ok(serde_json::from_slice(&fs::read(path)?)?))
}

fn reading<T>(path: &Path, read: impl FnOnce() -> Result<T>) -> Result<T> {
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn print(text: &str) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}
