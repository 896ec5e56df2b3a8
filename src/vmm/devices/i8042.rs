//! The keyboard controller: a reset line, and a keyboard that can type Ctrl-Alt-Del.
//!
//! The guest writes commands for the controller to one port. A byte written to the other is the
//! last command's argument, or else goes to the keyboard. All answers and key codes queue up to be
//! read from that second port, with an interrupt for each.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use hushfire_host::sync::lock;
use serde::{Deserialize, Serialize};

use super::InterruptLine;
use crate::metrics::Counter;

pub const IRQ: u32 = 1;
pub const DATA_PORT: u16 = 0x60;
pub const COMMAND_PORT: u16 = 0x64;

const READ_CONTROL: u8 = 0x20;
const WRITE_CONTROL: u8 = 0x60;
const SELF_TEST: u8 = 0xaa;
const SELF_TEST_PASSED: u8 = 0x55;
const PULSE_RESET: u8 = 0xfe;

const STATUS_HAS_OUTPUT: u8 = 1 << 0;
const STATUS_UNLOCKED: u8 = 1 << 4;
const CONTROL_INTERRUPT: u8 = 1 << 0;

const KEYBOARD_IDENTIFY: u8 = 0xf2;
const KEYBOARD_RESET: u8 = 0xff;
const ACKNOWLEDGE: u8 = 0xfa;

/// The three keys going down and then up, in scan code set 2.
const CTRL_ALT_DEL: [u8; 11] = [0x14, 0x11, 0xe0, 0x71, 0xe0, 0xf0, 0x71, 0xf0, 0x11, 0xf0, 0x14];
/// The most that Linux drains before it concludes that there is no controller.
const QUEUE_SIZE: usize = 16;

/// The guest has not read the keys that were typed before.
#[derive(Debug, thiserror::Error)]
#[error("the guest is not reading its keyboard, whose buffer is full")]
pub struct Full;

pub struct I8042 {
    registers: Mutex<Registers>,
    interrupt: InterruptLine,
    reset: AtomicBool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Registers {
    control: u8,
    awaits_control: bool,
    output: VecDeque<u8>,
}

impl I8042 {
    pub fn new(interrupt: InterruptLine) -> Self {
        Self { registers: Mutex::default(), interrupt, reset: AtomicBool::new(false) }
    }

    pub fn save(&self) -> Registers {
        lock(&self.registers).clone()
    }

    pub fn restore(&self, saved: Registers) {
        let mut registers = lock(&self.registers);
        *registers = saved;
        registers.announce_output(&self.interrupt);
    }

    /// Whether the guest has pulled the reset line, which is how Linux ends with `reboot=k`.
    pub fn wants_reset(&self) -> bool {
        self.reset.load(Ordering::Relaxed)
    }

    pub fn type_ctrl_alt_del(&self) -> Result<(), Full> {
        lock(&self.registers).send(&CTRL_ALT_DEL, &self.interrupt)
    }

    pub fn read_status(&self) -> u8 {
        STATUS_UNLOCKED
            | if lock(&self.registers).output.is_empty() { 0 } else { STATUS_HAS_OUTPUT }
    }

    pub fn read_data(&self) -> u8 {
        let mut registers = lock(&self.registers);
        let byte = registers.output.pop_front().unwrap_or(0);
        registers.announce_output(&self.interrupt);
        byte
    }

    pub fn write_command(&self, command: u8) {
        let mut registers = lock(&self.registers);
        let control = registers.control;
        registers.awaits_control = command == WRITE_CONTROL;
        match command {
            READ_CONTROL => registers.answer(&[control], &self.interrupt),
            SELF_TEST => registers.answer(&[SELF_TEST_PASSED], &self.interrupt),
            PULSE_RESET => {
                Counter::KeyboardResets.add(1);
                self.reset.store(true, Ordering::Relaxed);
            }
            _ => {}
        }
    }

    pub fn write_data(&self, value: u8) {
        let mut registers = lock(&self.registers);
        if std::mem::take(&mut registers.awaits_control) {
            registers.control = value;
            return registers.announce_output(&self.interrupt);
        }
        let answer: &[u8] = match value {
            KEYBOARD_IDENTIFY => &[ACKNOWLEDGE, 0xab, 0x83],
            KEYBOARD_RESET => &[ACKNOWLEDGE, 0xaa],
            _ => &[ACKNOWLEDGE],
        };
        registers.answer(answer, &self.interrupt);
    }
}

impl Registers {
    /// Replaces what is unread, so that a driver never takes a key for its answer.
    fn answer(&mut self, bytes: &[u8], interrupt: &InterruptLine) {
        self.output.clear();
        self.output.extend(bytes);
        self.announce_output(interrupt);
    }

    fn send(&mut self, bytes: &[u8], interrupt: &InterruptLine) -> Result<(), Full> {
        if self.output.len() + bytes.len() > QUEUE_SIZE {
            return Err(Full);
        }
        self.output.extend(bytes);
        self.announce_output(interrupt);
        Ok(())
    }

    fn announce_output(&self, interrupt: &InterruptLine) {
        if !self.output.is_empty() && self.control & CONTROL_INTERRUPT != 0 {
            interrupt.raise();
        }
    }
}
