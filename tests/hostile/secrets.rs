//! The oracle for secrecy: it looks for planted secrets in what the host can read.
//!
//! It knows every eight bytes in a row of each secret, and looks up each aligned word. So it finds
//! any 15 bytes in a row, wherever they lie.

use std::collections::HashMap;
use std::ops::Range;

use hushfire_sev::SharedWindow;
use serde::Serialize;
use zerocopy::IntoBytes;

const SIEVE_SIZE: usize = 1 << 18;

pub struct Secrets {
    names: HashMap<u64, &'static str>,
    /// By a word's low bits, whether it can be in `names`. It spares most words the look-up.
    sieve: Vec<bool>,
}

impl Secrets {
    pub fn new() -> Self {
        Self { names: HashMap::new(), sieve: vec![false; SIEVE_SIZE] }
    }

    /// `secret` has to be random, or it would be found by chance.
    pub fn plant(&mut self, name: &'static str, secret: &[u8]) {
        for word in secret.array_windows().map(|it| u64::from_le_bytes(*it)) {
            self.sieve[word as usize % SIEVE_SIZE] = true;
            self.names.insert(word, name);
        }
    }

    /// Plants the private field of `holder` at this JSON pointer.
    pub fn plant_field(&mut self, name: &'static str, holder: &impl Serialize, pointer: &str) {
        let field = serde_json::to_value(holder).unwrap().pointer_mut(pointer).unwrap().take();
        self.plant(name, &serde_json::from_value::<[u8; 32]>(field).unwrap());
    }

    pub fn check_register(&self, value: u64) {
        if let Some(name) = self.names.get(&value) {
            panic!("{name} has reached the GHCB MSR");
        }
    }

    /// `range` starts at a whole word.
    pub fn check_shared(&self, window: &SharedWindow, range: Range<u64>) {
        let mut words = vec![0_u64; (range.end - range.start).div_ceil(8) as usize];
        window.read(range.start, words.as_mut_bytes()).unwrap();
        for (index, &word) in words.iter().enumerate() {
            if word != 0
                && self.sieve[word as usize % SIEVE_SIZE]
                && let Some(name) = self.names.get(&word)
            {
                panic!(
                    "{name} has reached shared memory, at {:#x}",
                    range.start + 8 * index as u64
                );
            }
        }
    }
}
