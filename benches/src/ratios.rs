//! Plots the ratios in the JSON lines of an earlier run.

use std::io;
use std::path::Path;

use anyhow::Result;
use hushfire_figures::draw;
use serde::Deserialize;

use crate::paper::measured;

#[derive(Deserialize)]
struct Line {
    name: String,
    case: Option<String>,
    ratio: Option<f64>,
}

pub fn plot(path: &Path) -> Result<()> {
    let lines = serde_json::Deserializer::from_reader(io::stdin()).into_iter::<Line>();
    let mut figure = measured("Cost beside the peer's", "Benchmark", &["Lower is better"]);
    figure.unit = "ratio";
    // Bars are drawn from the bottom up.
    for line in lines.collect::<Result<Vec<_>, _>>()?.into_iter().rev() {
        let name = format!("{} {}", line.name, line.case.unwrap_or_default());
        line.ratio.into_iter().for_each(|ratio| figure.add(&name, [ratio]));
    }
    draw(&figure, path)
}
