//! HACHER's scale-out study: one trace on more and more nodes.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use hushfire_figures::{Basis, Figure, Mark, draw_logarithmic, percentile};

use crate::costs::Costs;
use crate::fleet::{self, REFUSED};
use crate::trace::Trace;
use crate::{Random, growth, print, vm_per_function};

const NODES: [usize; 6] = [100, 150, 300, 1000, 3000, 10_000];
/// The paper's execution slots and cache size, for each node.
const SLOTS: usize = 32;
const CACHE: usize = 32;
/// The paper's boot times.
const CVM: Design = ("CVM", Duration::from_millis(8300));
const PLAIN_VM: Design = ("Plain VM", Duration::from_millis(3700));
/// All that its text gives for them: nodes, a percentile, and the delay in milliseconds.
const PUBLISHED: [(Design, usize, usize, f64); 6] = [
    (CVM, 100, 50, 489e3),
    (CVM, 100, 99, 881e3),
    (CVM, 150, 99, 50e3),
    (PLAIN_VM, 100, 50, 1.3e3),
    (PLAIN_VM, 100, 99, 33e3),
    (PLAIN_VM, 150, 99, 12e3),
];
const COLUMNS: [&str; 4] = [
    "Hushfire, p50",
    "Hushfire, p99",
    "A CVM for each function, p50",
    "A CVM for each function, p99",
];

/// The name of a kind of VM, and how long one takes to boot.
type Design = (&'static str, Duration);

pub struct Study<'a> {
    pub trace: &'a Trace,
    /// What every caption says of it.
    pub label: &'a str,
    pub costs: &'a Costs,
    pub random: Random,
}

impl Study<'_> {
    /// Prints the tables, and draws the first.
    pub fn run(&self, plot: &Path) -> Result<()> {
        let Self { trace, label, costs, .. } = self;
        print(&format!(
            "The {label} has {} calls to {} functions of {} providers, and keeps {:.0} cores busy.\n\
             Hushfire's costs were measured with SEV-SNP simulated.\n",
            trace.calls.len(),
            trace.provider_of.len(),
            trace.providers(),
            trace.cores(),
        ))?;
        let title = format!("A call's delay, on the {label}");
        let mut delays = Figure::new(Basis::Model, &title, "Nodes", &COLUMNS);
        let mut demands = growth::Demands::new(label);
        for nodes in NODES {
            let cluster =
                fleet::Cluster { nodes, cores: SLOTS as u32, vcpus: SLOTS, costs: &costs.call_ms };
            let mut ours = fleet::simulate(trace, cluster, &mut self.random.clone());
            demands.add(nodes, &ours, costs);
            let both = [&mut ours.delays, &mut self.baseline(CVM, nodes)];
            delays.add(nodes, both.map(|it| [50, 99].map(|rank| delay(it, rank))).concat());
        }
        print(&delays.table())?;
        print(&self.beside_the_paper().table())?;
        print(&demands.table())?;
        print(&growth::ceilings(trace, label, costs).table())?;
        draw(&delays, label, plot)
    }

    fn baseline(&self, (_, boot): Design, nodes: usize) -> Vec<Duration> {
        let call = &self.costs.call_ms.reset;
        let cluster = vm_per_function::Cluster { nodes, slots: SLOTS, cache: CACHE, boot, call };
        vm_per_function::simulate(self.trace, cluster, &mut self.random.clone())
    }

    fn beside_the_paper(&self) -> Figure {
        let title = format!("The paper's baselines, on the {}", self.label);
        let mut figure =
            Figure::new(Basis::Model, &title, "Case", &["Published", "Simulated here"]);
        for cases in PUBLISHED.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            let mut delays = self.baseline(cases[0].0, cases[0].1);
            for &((name, _), nodes, rank, published) in cases {
                let case = format!("{name}, {nodes} nodes, p{rank}");
                figure.add(case, [published, delay(&mut delays, rank)]);
            }
        }
        figure
    }
}

/// A percentile in milliseconds, which is infinite if it falls among the calls that were refused.
pub fn delay(delays: &mut [Duration], rank: usize) -> f64 {
    let milliseconds = percentile(delays, rank);
    if milliseconds < percentile(&mut [REFUSED], 100) { milliseconds } else { f64::INFINITY }
}

fn draw(delays: &Figure, label: &str, path: &Path) -> Result<()> {
    let curves = [0, 1, 2, 3].map(|column| {
        let points = NODES.iter().zip(&delays.rows).map(|(x, row)| (*x as f64, row.values[column]));
        (COLUMNS[column], points.filter(|(_, y)| y.is_normal()).collect())
    });
    let mark = |(_, nodes, rank, delay): (_, usize, _, _)| -> Mark {
        (format!("Paper's CVM p{rank}"), (nodes as f64, delay))
    };
    let marks: Vec<_> = PUBLISHED.into_iter().filter(|it| it.0 == CVM).map(mark).collect();
    let caption = format!("A model on the {label}. Our costs were measured with SEV-SNP simulated");
    draw_logarithmic(&caption, ["Nodes", "A call's delay (ms)"], (&curves, &marks), path)
}
