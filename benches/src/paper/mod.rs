//! The experiments of the SEVeriFast paper (ASPLOS 2024), each as a table, JSON and a plot.

mod experiments;
mod figure;
mod plot;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;

pub use self::figure::Figure;
pub use self::plot::{draw, draw_curves};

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
