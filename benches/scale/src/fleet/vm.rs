//! One provider's VM on one node, and what a call costs there.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Random;
use crate::costs::CallCosts;

/// The default of `--reclaim-idle`. Reclaiming drops the trustlets that were kept for calls.
const RECLAIM_IDLE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct Vm {
    pub running: usize,
    /// The calls that wait for a vCPU.
    pub queue: VecDeque<usize>,
    /// When a call last started or ended.
    used: Option<Duration>,
    functions: Vec<Loaded>,
}

#[derive(Clone)]
struct Loaded {
    function: usize,
    /// When its first call has made its template.
    ready: Duration,
    spare_trustlets: usize,
}

impl Vm {
    /// Gives a call a vCPU, and says what it takes beside its function's own time.
    pub fn start(
        &mut self,
        now: Duration,
        function: usize,
        costs: &CallCosts,
        random: &mut Random,
    ) -> Duration {
        let used = self.used.replace(now);
        if self.running == 0 && used.is_some_and(|used| now - used >= RECLAIM_IDLE) {
            self.functions.iter_mut().for_each(|it| it.spare_trustlets = 0);
        }
        self.running += 1;
        let Some(loaded) = self.find(function) else {
            let costs = if used.is_some() { &costs.first_of_function } else { &costs.first_in_vm };
            let cost = costs.pick(random);
            self.functions.push(Loaded { function, ready: now + cost, spare_trustlets: 0 });
            return cost;
        };
        let costs = if loaded.spare_trustlets > 0 { &costs.reset } else { &costs.forked };
        loaded.spare_trustlets = loaded.spare_trustlets.saturating_sub(1);
        loaded.ready.saturating_sub(now) + costs.pick(random)
    }

    pub fn end(&mut self, now: Duration, function: usize) {
        (self.running, self.used) = (self.running - 1, Some(now));
        self.find(function).expect("its start loaded it").spare_trustlets += 1;
    }

    /// How many functions have been loaded.
    pub fn templates(&self) -> usize {
        self.functions.len()
    }

    fn find(&mut self, function: usize) -> Option<&mut Loaded> {
        self.functions.iter_mut().find(|it| it.function == function)
    }
}
