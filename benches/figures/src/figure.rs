//! An experiment's results.

use serde::Serialize;

/// Where a figure's numbers come from. No figure mixes two.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Measured on SEV-SNP.
    Hardware,
    /// Measured with SEV-SNP simulated.
    Simulated,
    /// Computed.
    Model,
}

/// A table of numbers, which can be drawn too.
#[derive(Serialize)]
pub struct Figure {
    title: String,
    /// Where they come from.
    pub basis: Basis,
    /// That of every value.
    pub unit: &'static str,
    /// What tells the rows apart.
    pub variable: &'static str,
    pub(crate) columns: Vec<&'static str>,
    /// In the table's order.
    pub rows: Vec<Row>,
}

/// One line of a figure's table.
#[derive(Serialize)]
pub struct Row {
    /// If every row's is a number, each column is drawn as a line. If not, each row is a bar.
    pub name: String,
    /// One for each column.
    pub values: Vec<f64>,
}

impl Figure {
    /// Times, as yet without rows.
    pub fn new(
        basis: Basis,
        title: &str,
        variable: &'static str,
        columns: &[&'static str],
    ) -> Self {
        let (title, columns) = (title.into(), columns.into());
        Self { title, basis, unit: "ms", variable, columns, rows: Vec::new() }
    }

    /// Appends a row.
    pub fn add(&mut self, name: impl ToString, values: impl Into<Vec<f64>>) {
        self.rows.push(Row { name: name.to_string(), values: values.into() });
    }

    pub(crate) fn caption(&self) -> String {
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
