//! One result, as a line of a table or of JSON.

use serde_json::{Value, json};

use crate::sample::Summary;

/// What a figure counts.
#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Bytes,
    Pages,
    Lines,
    Milliseconds,
    /// Ours are taken with SNP simulated, and always say so.
    SimulatedMilliseconds,
}

pub struct Row {
    /// What tells it from the benchmark's other rows.
    pub case: Option<String>,
    pub unit: Unit,
    pub ours: Summary,
    pub peer: Option<Summary>,
    /// What the peer is, or why there is none.
    pub peer_name: &'static str,
}

impl Row {
    pub fn timing((ours, peer): (Summary, Option<Summary>), peer_name: &'static str) -> Self {
        Self { case: None, unit: Unit::SimulatedMilliseconds, ours, peer, peer_name }
    }

    pub fn json(&self, name: &str) -> Value {
        json!({
            "name": name,
            "case": self.case,
            "ours": self.ours.median,
            "ours_p99": self.ours.p99,
            "peer": self.peer.map(|peer| peer.median),
            "peer_p99": self.peer.map(|peer| peer.p99),
            "peer_name": self.peer_name,
            "unit": self.unit(),
            "ratio": self.ratio(),
            "simulated": self.is_simulated(),
        })
    }

    pub fn text(&self, name: &str) -> String {
        let figures = |summary: Option<Summary>| match summary {
            Some(it) if self.is_timing() => [format!("{:.3}", it.median), format!("{:.3}", it.p99)],
            Some(it) => [it.median.to_string(), "-".into()],
            None => ["-".into(), "-".into()],
        };
        let ([ours, ours_p99], [peer, peer_p99]) = (figures(Some(self.ours)), figures(self.peer));
        let name = format!("{name} {}", self.case.as_deref().unwrap_or_default());
        let unit = if self.is_simulated() { "ms, simulated" } else { self.unit() };
        let ratio = self.ratio().map_or("-".into(), |ratio| format!("{ratio:.2}"));
        line([&name, unit, &ours, &ours_p99, &peer, &peer_p99, &ratio, self.peer_name])
    }

    fn ratio(&self) -> Option<f64> {
        Some(self.ours.median / self.peer?.median)
    }

    fn is_timing(&self) -> bool {
        self.unit() == "ms"
    }

    fn is_simulated(&self) -> bool {
        self.unit == Unit::SimulatedMilliseconds
    }

    fn unit(&self) -> &'static str {
        match self.unit {
            Unit::Bytes => "bytes",
            Unit::Pages => "pages",
            Unit::Lines => "lines",
            Unit::Milliseconds | Unit::SimulatedMilliseconds => "ms",
        }
    }
}

pub fn heading() -> String {
    let columns = line(["name", "unit", "ours", "p99", "peer", "p99", "ratio", "the peer"]);
    format!("Medians. A time that is marked as simulated is not an SNP timing.\n{columns}")
}

fn line([name, unit, ours, ours_p99, peer, peer_p99, ratio, peer_name]: [&str; 8]) -> String {
    format!(
        "{name:<22} {unit:<13} {ours:>8} {ours_p99:>8} {peer:>8} {peer_p99:>8} {ratio:>6}  {peer_name}"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ratio_is_ours_over_the_peer_or_nothing() {
        let (ours, peer) = (Summary::exactly(3), Summary::exactly(12));
        assert_eq!(Row::timing((ours, Some(peer)), "it").json("warm")["ratio"], 0.25);
        let alone = Row::timing((ours, None), "no peer").json("warm");
        assert_eq!([&alone["peer"], &alone["ratio"]], [&Value::Null; 2]);
        assert_eq!(alone["simulated"], true);
    }
}
