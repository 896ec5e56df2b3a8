//! One run of one procedure.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use hushfire_protocol::Digest;
use hushfire_protocol::maintenance::Turn;
use vm_memory::VolatileSlice;

use super::pause::Pause;
use super::{FULL_BUDGET, Maintenance, Stream};
use crate::metrics::Counter;
use crate::monitor::cpu_time::Meter;
use crate::monitor::workers::Workers;
use crate::monitor::{Attendant, Error, Shared};

pub struct Procedure<'a> {
    maintenance: &'a Maintenance,
    workers: &'a Workers,
    shared: Arc<Shared>,
    stream: Option<&'a mut Stream>,
    pause: Option<Pause<'a>>,
    has_handed_over: bool,
    meter: Meter,
    /// When it was last within its budget.
    paced: Instant,
}

impl<'a> Procedure<'a> {
    pub(in crate::monitor) fn new(
        maintenance: &'a Maintenance,
        workers: &'a Workers,
        shared: Arc<Shared>,
        stream: Option<&'a mut Stream>,
    ) -> Self {
        let (meter, paced) = (Meter::start(Counter::MaintenanceCpuTime), Instant::now());
        Self {
            maintenance,
            workers,
            shared,
            stream,
            pause: None,
            has_handed_over: false,
            meter,
            paced,
        }
    }

    pub fn finish(mut self, result: Result<Vec<u8>, Error>) -> Result<Vec<u8>, Error> {
        self.pause = None;
        self.pace();
        match result {
            Err(error @ (Error::Refused(_) | Error::Cancelled(_))) if self.has_handed_over => {
                Err(Error::Unconfirmed(error.into()))
            }
            result => result,
        }
    }

    /// Sleeps off the CPU time that it has used beyond its share. Callers never wait for that.
    fn pace(&mut self) {
        if self.pause.is_none() {
            let elsewhere = self.stream.as_mut().map_or(Duration::ZERO, |it| it.take_cpu_time());
            let due =
                (self.meter.lap() + elsewhere) * 100 / self.maintenance.settings().cpu_percent;
            let left = due.saturating_sub(self.paced.elapsed());
            // Even a sleep of nothing would cost the timer's slack.
            if left > Duration::from_micros(100) {
                thread::sleep(left);
            }
            self.paced = Instant::now();
        }
    }

    fn stream(&mut self) -> io::Result<&mut Stream> {
        let why = "it runs only through the routes /snapshot/… and /monitor/migration/…";
        self.stream.as_deref_mut().ok_or_else(|| io::Error::other(why))
    }
}

impl Attendant for Procedure<'_> {
    fn serve(&mut self, turn: Turn, data: VolatileSlice, room: VolatileSlice) -> io::Result<usize> {
        self.pace();
        let (shared, workers) = (self.shared.clone(), self.workers);
        match turn {
            Turn::Send => self.stream()?.send(data)?,
            Turn::Receive => {
                let has_spare_cpu = self.maintenance.settings().cpu_percent == FULL_BUDGET;
                return self.stream()?.receive(room, &shared.zygotes, has_spare_cpu);
            }
            Turn::Image => {
                let mut digest = Digest::default();
                data.copy_to(&mut digest);
                self.stream()?.send_image(&digest, &shared.zygotes)?;
            }
            Turn::AskBroker => {
                let mut application = vec![0; data.len()];
                data.copy_to(&mut application);
                let grant = self.maintenance.ask_broker(&application)?;
                self.stream.iter_mut().for_each(|stream| stream.is_cleared = true);
                room.copy_from(&grant);
                return Ok(grant.len());
            }
            Turn::Pause => {
                self.pause = None;
                let stream = self.stream()?;
                let pause = Pause::begin(workers, |held| stream.note_pause(held))?;
                stream.set_hurry(true)?;
                self.pause = Some(pause);
            }
            Turn::HandOver => {
                workers.mark_moved();
                self.has_handed_over = true;
            }
            Turn::Resume => {
                let held = mem::take(&mut self.pause).map(|pause| pause.since.elapsed());
                self.stream()?.note_pause(held.unwrap_or_default());
                self.stream()?.set_hurry(false)?;
            }
            Turn::Discard => {}
        }
        Ok(0)
    }
}
