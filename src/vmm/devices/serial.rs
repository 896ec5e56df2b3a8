//! COM1, whose output is the process's.

use std::io::{self, Stdout};
use std::sync::{Condvar, Mutex};

use hushfire_host::sync::{lock, unpoisoned};
use serde::{Deserialize, Serialize};
use vm_superio::serial::{SerialEvents, SerialState};

use super::InterruptLine;
use crate::metrics::Counter;

pub const IRQ: u32 = 4;
pub const FIRST_PORT: u16 = 0x3f8;
pub const LAST_PORT: u16 = FIRST_PORT + 7;

type Uart = vm_superio::Serial<InterruptLine, Metrics, Stdout>;

/// A 16550A UART.
pub struct Serial {
    state: Mutex<State>,
    has_room: Condvar,
}

struct State {
    uart: Uart,
    /// Spares the guest's accesses a wake-up that nobody waits for.
    input_waits: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
pub struct SavedUart {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

struct Metrics;

impl SerialEvents for Metrics {
    fn buffer_read(&self) {
        Counter::SerialReads.add(1);
    }

    fn out_byte(&self) {
        Counter::SerialWrites.add(1);
    }

    fn tx_lost_byte(&self) {
        Counter::SerialLosses.add(1);
    }

    fn in_buffer_empty(&self) {}
}

impl Serial {
    pub fn new(interrupt: InterruptLine) -> Self {
        let uart = Uart::with_events(interrupt, Metrics, io::stdout());
        let state = State { uart, input_waits: false };
        Self { state: Mutex::new(state), has_room: Condvar::new() }
    }

    pub fn save(&self) -> SerialState {
        lock(&self.state).uart.state()
    }

    pub fn restore(&self, saved: &SerialState) -> io::Result<()> {
        let uart = &mut lock(&self.state).uart;
        let restored = Uart::from_state(saved, uart.interrupt_evt().clone(), Metrics, io::stdout());
        restored.map(|restored| *uart = restored).map_err(io::Error::other)
    }

    pub fn read(&self, port: u16) -> u8 {
        self.access(|uart| uart.read((port - FIRST_PORT) as u8))
    }

    pub fn write(&self, port: u16, value: u8) {
        // A console that nobody reads any more is no reason to stop a VM.
        let _ = self.access(|uart| uart.write((port - FIRST_PORT) as u8, value));
    }

    /// Hands `input` to the guest, as fast as the guest takes it.
    pub fn receive(&self, mut input: &[u8]) {
        let mut state = lock(&self.state);
        while !input.is_empty() {
            match state.uart.enqueue_raw_bytes(input) {
                Ok(taken @ 1..) => input = &input[taken..],
                // The FIFO is full, or the guest has the UART in loopback mode.
                _ => {
                    state.input_waits = true;
                    state = unpoisoned(self.has_room.wait(state));
                }
            }
        }
    }

    fn access<T>(&self, access: impl FnOnce(&mut Uart) -> T) -> T {
        let mut state = lock(&self.state);
        let result = access(&mut state.uart);
        if state.input_waits && state.uart.fifo_capacity() > 0 {
            state.input_waits = false;
            self.has_room.notify_one();
        }
        result
    }
}
