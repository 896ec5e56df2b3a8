//! One module a target, each with `seeds` and `run`.

pub struct Target {
    pub name: &'static str,
    /// Inputs that are accepted.
    seeds: fn() -> Vec<Vec<u8>>,
    /// Says whether the input was accepted.
    pub run: fn(&[u8]) -> bool,
}

impl Target {
    /// A target that accepts nothing, or everything, would be fuzzed in vain.
    pub fn checked_seeds(&self) -> Vec<Vec<u8>> {
        let seeds = (self.seeds)();
        assert!(!seeds.is_empty() && !(self.run)(&[0xff; 100]));
        for (number, seed) in seeds.iter().enumerate() {
            assert!((self.run)(seed), "seed {number} is refused");
        }
        seeds
    }

    /// Runs each input that once broke it.
    #[cfg(test)]
    fn replay_findings(&self) {
        let directory = format!("{}/findings/{}", env!("CARGO_MANIFEST_DIR"), self.name);
        for file in std::fs::read_dir(directory).into_iter().flatten() {
            (self.run)(&std::fs::read(file.unwrap().path()).unwrap());
        }
    }
}

mod api;
mod broker;
mod certificates;
mod config;
mod errands;
mod function;
mod kernel;
mod launch;
mod layers;
mod log;
mod mailbox;
mod migration;
mod mmds;
mod monitor_calls;
mod receipt;
mod replies;
mod report;
mod sealed_snapshot;
mod snapshot;
mod stream;
mod system_calls;
mod virtio;
mod zygote;

macro_rules! targets {
    ($($name:ident),+) => {
        pub const TARGETS: &[Target] =
            &[$(Target { name: stringify!($name), seeds: $name::seeds, run: $name::run }),+];

        #[cfg(test)]
        mod accepts_its_seeds_and_survives_its_findings {
            $(#[test]
            fn $name() {
                let target = super::TARGETS.iter().find(|it| it.name == stringify!($name)).unwrap();
                target.checked_seeds();
                target.replay_findings();
            })+
        }
    };
}

targets! {
    api, config, virtio, mmds, kernel, launch, mailbox, replies, broker, errands, monitor_calls,
    system_calls, zygote, layers, function, snapshot, sealed_snapshot, migration, stream, report,
    certificates, receipt, log
}
