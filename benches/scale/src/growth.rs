//! What fleets ask of their memory, brokers, registry and balancer. This is arithmetic on the costs.

use hushfire_figures::{Basis, Figure};

use crate::costs::Costs;
use crate::fleet::plan::MAX_PROVIDERS;
use crate::fleet::{Outcome, REFUSED};
use crate::trace::{SPAN, Trace};

/// The default of `--poll`, in milliseconds.
const POLL: f64 = 10e3;
/// How many nodes the paper gives its trace.
const NODES_FOR_A_TRACE: f64 = 100.0;

pub struct Demands(Figure);

impl Demands {
    pub fn new(label: &str) -> Self {
        let columns = [
            "Calls refused",
            "Calls that load a function, %",
            "A node's memory, GB",
            "Brokers' cores for polls",
            "Brokers' CPU for keys, s",
            "Registry's CPU, s",
            "Pulled, GB",
        ];
        let title = format!("Hushfire's demands, on the {label}");
        let mut figure = Figure::new(Basis::Model, &title, "Nodes", &columns);
        figure.unit = "the last three are for starting every node once";
        Self(figure)
    }

    /// A provider is taken to have one deployment, and all to have the same zygote.
    pub fn add(&mut self, nodes: usize, outcome: &Outcome, Costs { cpu_ms, bytes, .. }: &Costs) {
        let refused = outcome.delays.iter().filter(|it| **it == REFUSED).count();
        let [count, vms, templates] = [nodes, outcome.vms, outcome.templates].map(|it| it as f64);
        let values = [
            refused as f64,
            100.0 * templates / outcome.delays.len() as f64,
            (vms * bytes.vm + templates * bytes.function) / count / 1e9,
            vms * cpu_ms.broker_poll / POLL,
            vms * cpu_ms.broker_key / 1e3,
            (count * cpu_ms.registry_zygote + vms * cpu_ms.registry_deployment) / 1e3,
            count * bytes.zygote / 1e9,
        ];
        self.0.add(nodes, values);
    }

    pub fn table(&self) -> String {
        self.0.table()
    }
}

/// How many full nodes one core of each shared part can serve, if the load grows with the nodes.
pub fn ceilings(trace: &Trace, label: &str, Costs { cpu_ms, .. }: &Costs) -> Figure {
    let title = format!("What one core can serve, on the {label}");
    let mut figure = Figure::new(Basis::Model, &title, "Part", &["Nodes"]);
    figure.unit = "nodes";
    let (providers, minute) = (MAX_PROVIDERS as f64, 60e3);
    let calls = trace.calls.len() as f64 / NODES_FOR_A_TRACE / SPAN.as_millis() as f64;
    let pull = cpu_ms.registry_zygote + providers * cpu_ms.registry_deployment;
    for (part, nodes) in [
        ("The registry, for nodes that join in a minute", minute / pull),
        ("A broker of all providers, for the same", minute / (providers * cpu_ms.broker_key)),
        ("A broker of all providers, for polls", POLL / (providers * cpu_ms.broker_poll)),
        ("A broker of one provider, for polls", POLL / cpu_ms.broker_poll),
        ("The balancer, with the trace on each 100 nodes", (calls * cpu_ms.balancer_call).recip()),
    ] {
        figure.add(part, [nodes]);
    }
    figure
}
