//! What a node tells Prometheus.

use std::collections::BTreeSet;
use std::sync::Arc;

use prometheus_client::encoding::text;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::keeper::Keeper;
use crate::lock;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    /// By status code.
    pub responses: Family<[(&'static str, u16); 1], Counter>,
    pub call_seconds: Histogram,
    pub vm_failures: Counter,
}

impl Metrics {
    pub fn new() -> Self {
        let call_seconds = Histogram::new(exponential_buckets(0.000_25, 4.0, 11));
        Self { responses: Family::default(), call_seconds, vm_failures: Counter::default() }
    }

    pub fn render(&self, keepers: &[Arc<Keeper>], store_bytes: u64) -> String {
        let mut registry = Registry::with_prefix("hushfire");
        registry.register("responses", "HTTP responses", self.responses.clone());
        registry.register("call_seconds", "Calls, with their wait", self.call_seconds.clone());
        registry.register(
            "vm_failures",
            "VMs that died or did not start",
            self.vm_failures.clone(),
        );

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
            ("providers", "Providers, which need a VM or a share of one", keepers.len()),
            ("vms", "VMs that are up", vms.len()),
            ("tenants", "Providers that are attached to the shared VM", tenants),
            ("deployments", "Deployments that can be called", count(false)),
            ("lost_deployments", "Deployments that have to be deployed again", count(true)),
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
