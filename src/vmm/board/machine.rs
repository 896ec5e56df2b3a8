//! A kernel's VM once it runs.

use std::ffi::c_int;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use hushfire_host::sync::lock;
use vmm_sys_util::signal::Killable;

use super::gate::Gate;
use super::{Error, Hardware, cannot};
use crate::devices::standard_input;
use crate::ending::Ending;
use crate::vcpu::{self, Run};

/// How long a vCPU may take to pause. One that writes to a full console never does.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(30);
/// A signal that lands between the gate and the guest is lost, so it is sent again this often.
const KICK_INTERVAL: Duration = Duration::from_millis(1);

/// The handle on a running VM.
pub struct Machine {
    hardware: Arc<Hardware>,
    gate: Arc<Gate>,
    kick: c_int,
    /// Locked for the whole of a pause or a resumption.
    vcpu_threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Machine {
    pub(super) fn run(
        hardware: Hardware,
        gate: Arc<Gate>,
        vcpus: Vec<impl Run>,
        ending: &Arc<Ending>,
    ) -> Result<Self, Error> {
        let hardware = Arc::new(hardware);
        let kick = vcpu::kick_signal().map_err(cannot("handle a signal"))?;

        let spawn = |(index, vcpu)| {
            vcpu::spawn(index, vcpu, Arc::clone(&hardware), gate.issue_pass(), Arc::clone(ending))
        };
        let threads = (0..).zip(vcpus).map(spawn).collect::<Result<_, _>>();
        // The guest may have begun, so this failure cannot be taken back.
        let threads = threads
            .map_err(cannot("start a vCPU's thread"))
            .inspect_err(|error| ending.announce(Err(error.to_string())))?;
        if let Err(error) = standard_input::attach(Arc::clone(&hardware.ports)) {
            log::warn!("The console gets no input: {error}");
        }
        Ok(Self { hardware, gate, kick, vcpu_threads: Mutex::new(threads) })
    }

    pub fn hardware(&self) -> &Hardware {
        &self.hardware
    }

    pub fn send_ctrl_alt_del(&self) -> Result<(), Error> {
        Ok(self.hardware.ports.i8042.type_ctrl_alt_del()?)
    }

    /// Returns once no vCPU runs.
    pub fn pause(&self) -> Result<(), Error> {
        let threads = lock(&self.vcpu_threads);
        self.gate.close();
        let started = Instant::now();
        while started.elapsed() < PAUSE_TIMEOUT {
            for thread in threads.iter() {
                // Only a thread that has ended cannot be signalled.
                let _ = thread.kill(self.kick);
            }
            if self.gate.empties_within(KICK_INTERVAL) {
                return Ok(());
            }
        }
        self.gate.open();
        Err(Error::Pause)
    }

    pub fn resume(&self) {
        let _threads = self.vcpu_threads.lock();
        self.gate.open();
    }

    pub fn is_paused(&self) -> bool {
        self.gate.is_closed()
    }
}
