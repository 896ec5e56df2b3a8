//! What a provider signs for its fleet.

use crate::symbolic::*;
use crate::variant::{Guard, Variant};

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Lineup {
    pub serial: u8,
    pub replaces: Term,
    /// A set of deployments is a number, with a bit for each.
    pub entries: u8,
}

/// No lineup.
impl Default for Lineup {
    fn default() -> Self {
        Self { serial: 0, replaces: number(0), entries: 0 }
    }
}

impl Lineup {
    pub fn term(self, provider: Term) -> Term {
        record("lineup", &[provider, number(self.serial), self.replaces, number(self.entries)])
    }

    pub fn parse(signed: Term) -> Self {
        let [_, serial, replaces, entries] = signed.body().fields();
        Self { serial: serial.value(), replaces, entries: entries.value() }
    }

    /// `Lineup::digest`.
    pub fn name(self, provider: Term, variant: Variant) -> Term {
        match self.serial > 0 && variant.has(Guard::ReplacesByHash) {
            true => hash("lineup hash", &[self.term(provider)]),
            false => number(self.serial),
        }
    }
}
