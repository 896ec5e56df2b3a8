//! What all parts of an episode share. An episode is the life of one VM.

use fastrand::Rng;
use hushfire_sev::StalePage;

use crate::secrets::Secrets;

/// What is the same for all episodes of a run.
#[derive(Clone, Copy)]
pub struct Rules {
    pub is_hostile: bool,
    /// Whether KVM delivers injected events as a processor does.
    pub can_inject: bool,
    /// Whether some episodes may have [`Scene::is_timed`].
    pub may_time: bool,
    /// How many times slower than a real machine this one is.
    pub slowness: u32,
}

pub struct Scene {
    pub rules: Rules,
    /// Every choice comes from here.
    pub dice: Rng,
    /// Whether timers stop vCPUs and functions sleep. Then the seed does not fix what happens.
    pub is_timed: bool,
    pub secrets: Secrets,
    pub stale_pages: Vec<StalePage>,
    /// Whether the guest may have missed an answer of the AMD-SP's, which has counted it.
    pub has_lied_for_amd_sp: bool,
}

impl Scene {
    pub fn new(rules: Rules, seed: u64) -> Self {
        let mut dice = Rng::with_seed(seed);
        let (is_timed, secrets) = (dice.bool() && rules.may_time, Secrets::new());
        Self { rules, dice, is_timed, secrets, stale_pages: Vec::new(), has_lied_for_amd_sp: false }
    }

    /// Whether the host misbehaves now, which it does one time in `chances`.
    pub fn strikes(&mut self, chances: u32) -> bool {
        self.rules.is_hostile && self.dice.u32(..chances) == 0
    }
}
