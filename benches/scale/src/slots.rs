//! How many slots of each node the baseline's scheduler has filled.

use std::collections::BTreeSet;

pub struct Slots {
    /// Each node's count of calls, and the number of the change that gave it that.
    standings: Vec<(usize, u64)>,
    order: BTreeSet<((usize, u64), usize)>,
    changes: u64,
}

impl Slots {
    pub fn new(nodes: usize) -> Self {
        let order = (0..nodes).map(|node| ((0, 0), node)).collect();
        Self { standings: vec![(0, 0); nodes], order, changes: 0 }
    }

    /// Of nodes that tie, the one that has been so for longest.
    pub fn least_busy(&self) -> usize {
        self.order.first().expect("there is a node").1
    }

    pub fn calls(&self, node: usize) -> usize {
        self.standings[node].0
    }

    pub fn fill(&mut self, node: usize) {
        self.set(node, self.calls(node) + 1);
    }

    pub fn free(&mut self, node: usize) {
        self.set(node, self.calls(node) - 1);
    }

    fn set(&mut self, node: usize, calls: usize) {
        self.order.remove(&(self.standings[node], node));
        self.changes += 1;
        self.standings[node] = (calls, self.changes);
        self.order.insert((self.standings[node], node));
    }
}
