//! `hushfire run`: the whole path, from a Python file to a checked result.

use std::time::Duration;
use std::{panic, thread};

use clap::Args;
use hushfire_client::zygote::Zygote;
use hushfire_client::{Error, Message, Reply, Transport, TransportError, Vm, VmOptions};

use crate::failure::Failure;
use crate::in_lab;
use crate::job::{Job, JobArgs};
use crate::terminal::{self, Narrator};

/// The longest timeout, in seconds: a day.
const MAX_TIMEOUT: f64 = 86_400.0;

/// Boot a microVM, attest it, call a function in it and check the receipt
#[derive(Args)]
pub struct Run {
    /// Abort the function if loading and calling it takes longer
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = timeout)]
    timeout: Duration,
    /// Tell each step and its time on standard error
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    job: JobArgs,
}

impl Run {
    pub fn execute(self) -> Result<(), Failure> {
        if self.job.trust.simulate
            && let Err(why) = hushfire_host::kvm()
        {
            return in_lab::run_again(&self.job, &why);
        }
        let mut narrator = Narrator::new(self.verbose);
        let job = self.job.read(Vm::VCPU_COUNT)?;
        // Before the zygote image, whose first build is long to wait for a VM that cannot start.
        let mut vm = self.boot()?;
        narrator.step("launched the microVM; its verifier checked and started the monitor");
        let zygote = self.job.image.zygote()?;
        narrator.step(format_args!("found the zygote image {}", hex::encode(&zygote.digest[..8])));

        let reply = self.call(&mut vm, job, &zygote, &mut narrator)?;
        if self.job.trust.simulate {
            terminal::warn_of_simulation();
        }
        // The VM is torn down only after this, so the result does not wait for that.
        terminal::reply(&reply)
    }

    fn boot(&self) -> Result<Vm, Failure> {
        let (memory, simulate) = (self.job.memory, self.job.trust.simulate);
        let firecracker = VmOptions::firecracker_beside_us()?;
        match Vm::start(&VmOptions { firecracker, memory_mib: memory, simulate }) {
            Err(Error::Transport(TransportError::Refused(why))) if !simulate => {
                Err(Failure::Trust(format!("{why}\nTo try it without protection, add --simulate.")))
            }
            started => Ok(started?),
        }
    }

    fn call(
        &self,
        vm: &mut Vm,
        job: Job,
        zygote: &Zygote,
        narrator: &mut Narrator,
    ) -> Result<Reply, Error> {
        let evidence = vm.evidence()?;
        // The zygote is public, so it can start while the report is still being checked.
        let (started, sealed) = thread::scope(|scope| {
            let sealing = scope.spawn(|| job.seal(&evidence, zygote.digest));
            (vm.load_zygote(&zygote.path), sealing.join())
        });
        let sealed = sealed.unwrap_or_else(|cause| panic::resume_unwind(cause))?;
        started?;
        narrator.step("checked the attestation report, while CPython started in the VM");

        vm.exchange(Message::Deploy(&sealed.deployment))?;
        vm.exchange(Message::LoadFunction(&sealed.function))?;
        narrator.step("deployed the sealed function");
        let reply = vm.exchange(Message::Call { sealed: &sealed.call, timeout: self.timeout })?;
        narrator.step("ran the sealed call in a trustlet");
        let reply = sealed.pending.open(reply, &sealed.monitor)?;
        narrator.step("opened the reply and checked its receipt");
        Ok(reply)
    }
}

fn timeout(seconds: &str) -> Result<Duration, String> {
    let seconds = seconds.parse().ok().filter(|it| (0.001..=MAX_TIMEOUT).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or(format!("give seconds, from 0.001 to {MAX_TIMEOUT}"))
}
