//! The experiments of the SEVeriFast paper (ASPLOS 2024), each as a table, JSON and a plot.

mod experiments;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use hushfire_figures::{Basis, Figure, draw};

use crate::linux::is_simulated;

/// A figure for times that are measured on this host.
pub fn measured(title: &str, variable: &'static str, columns: &[&'static str]) -> Figure {
    let basis = if is_simulated() { Basis::Simulated } else { Basis::Hardware };
    Figure::new(basis, title, variable, columns)
}

/// Runs every experiment with this many boots for each of its points.
pub fn run(directory: &Path, boots: usize) -> Result<()> {
    fs::create_dir_all(directory)?;
    for (name, experiment) in experiments::ALL {
        let figure = experiment(boots).map_err(|error| error.context(name))?;
        let (path, table) = (directory.join(name), figure.table());
        writeln!(io::stdout(), "{table}")?;
        fs::write(path.with_extension("md"), table)?;
        fs::write(path.with_extension("json"), serde_json::to_vec_pretty(&figure)?)?;
        draw(&figure, &path.with_extension("svg"))?;
    }
    Ok(writeln!(io::stdout(), "The tables, JSON and plots are in {}", directory.display())?)
}
