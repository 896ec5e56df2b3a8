//! An experiment's results.

use serde::Serialize;

use crate::linux::is_simulated;

/// Where a figure's numbers come from. No figure mixes two.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Hardware,
    Simulated,
    Model,
}

#[derive(Serialize)]
pub struct Figure {
    pub title: &'static str,
    pub basis: Basis,
    pub unit: &'static str,
    /// What tells the rows apart.
    pub variable: &'static str,
    pub columns: Vec<&'static str>,
    pub rows: Vec<Row>,
}

#[derive(Serialize)]
pub struct Row {
    /// If every row's is a number, each column is drawn as a line. If not, each row is a bar.
    pub name: String,
    pub values: Vec<f64>,
}

impl Figure {
    /// Measured times, as yet without rows.
    pub fn new(title: &'static str, variable: &'static str, columns: &[&'static str]) -> Self {
        let basis = if is_simulated() { Basis::Simulated } else { Basis::Hardware };
        Self { title, basis, unit: "ms", variable, columns: columns.into(), rows: Vec::new() }
    }

    pub fn add(&mut self, name: impl ToString, values: impl Into<Vec<f64>>) {
        self.rows.push(Row { name: name.to_string(), values: values.into() });
    }

    pub fn caption(&self) -> String {
        let basis = match self.basis {
            Basis::Hardware => "measured on SEV-SNP",
            Basis::Simulated => "measured with SEV-SNP simulated",
            Basis::Model => "a model, not a measurement",
        };
        format!("{} ({}; {basis})", self.title, self.unit)
    }

    /// In Markdown.
    pub fn table(&self) -> String {
        let heading = format!("| {} | {} |\n", self.variable, self.columns.join(" | "));
        let rule = format!("|---|{}\n", "--:|".repeat(self.columns.len()));
        let rows = self.rows.iter().map(|Row { name, values }| {
            let values: Vec<_> = values.iter().map(|value| format!("{value:.1}")).collect();
            format!("| {name} | {} |\n", values.join(" | "))
        });
        format!("{}\n\n{heading}{rule}{}", self.caption(), rows.collect::<String>())
    }
}
