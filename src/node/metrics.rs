//! What a node tells Prometheus.

use std::collections::BTreeSet;
use std::sync::Arc;

use hushfire_host::sync::lock;
use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::fleet::Source;
use crate::keeper::Keeper;
use crate::node::Node;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    /// By status code.
    pub responses: Family<[(&'static str, u16); 1], Counter>,
    pub call_seconds: Histogram,
    pub vm_failures: Counter,
    pub pulled_bytes: Counter,
    follow_failures: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        let call_seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 11));
        let (responses, vm_failures, pulled_bytes, follow_failures) = Default::default();
        let metrics = Self { responses, call_seconds, vm_failures, pulled_bytes, follow_failures };
        // An alert sees no rise in a series that starts at one.
        Source::ALL.into_iter().for_each(|source| drop(metrics.failure_at(source)));
        metrics
    }

    pub fn failure_at(&self, source: Source) -> Counter {
        self.follow_failures.get_or_create(&[("source", source.name())]).clone()
    }

    pub fn render(&self, node: &Node) -> String {
        let (keepers, store_bytes) = (node.deployments.keepers(), node.context().store.used());
        let missing = node.fleet.as_ref().map_or(0, |fleet| fleet.missing());
        let mut registry = Registry::with_prefix("hushfire");
        registry.register("responses", "HTTP responses", self.responses.clone());
        registry.register("call_seconds", "Calls, with their wait", self.call_seconds.clone());
        registry.register(
            "vm_failures",
            "VMs that died or did not start",
            self.vm_failures.clone(),
        );
        registry.register("pulled_bytes", "What registries have given", self.pulled_bytes.clone());
        let failures = self.follow_failures.clone();
        registry.register("follow_failures", "Failures to follow a lineup", failures);

        let running: Vec<_> = keepers.iter().filter_map(|it| it.running()).collect();
        let loads: Vec<_> = running.iter().map(|vm| vm.callers.load()).collect();
        let vms: BTreeSet<_> = running.iter().map(|vm| vm.report).collect();
        let tenants = running.iter().filter(|vm| vm.tenant.is_some()).count();
        let count = |is_faulty| {
            let of = |it: &Arc<Keeper>| {
                lock(&it.deployments).values().filter(|it| it.fault.is_some() == is_faulty).count()
            };
            keepers.iter().map(of).sum()
        };
        for (name, help, value) in [
            ("ready", "Whether /readyz answers 200", node.readiness().is_ok().into()),
            ("providers", "Providers, which need a VM or a share of one", keepers.len()),
            ("vms", "VMs that are up", vms.len()),
            ("tenants", "Providers that are attached to the shared VM", tenants),
            ("deployments", "Deployments that can be called", count(false)),
            ("lost_deployments", "Deployments that have to be deployed again", count(true)),
            ("missing_deployments", "Deployments that could not be pulled", missing),
            ("running_calls", "Requests that have a vCPU", loads.iter().map(|it| it.0).sum()),
            ("queued_calls", "Requests that wait for one", loads.iter().map(|it| it.1).sum()),
            ("store_bytes", "What counts against the store's quota", store_bytes as usize),
        ] {
            registry.register(name, help, ConstGauge::new(value as i64));
        }
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}
