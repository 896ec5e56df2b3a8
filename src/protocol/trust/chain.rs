//! Chains: functions that hand their results to each other inside a monitor, under one receipt.
//!
//! A chain's *values* are numbered: 0 is the caller's input, and `n` the result of the `n`th stage.

use alloc::collections::BTreeSet;
use alloc::string::String;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

use super::{Result, TrustError};

/// The most stages in a chain.
pub const MAX_STAGES: usize = 64;
const MAX_STAGE_NAME: usize = 64;

/// Stages, in the order in which they run. The last one's result is the chain's.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Chain {
    /// What callers ask for.
    pub name: String,
    /// Its stages.
    pub stages: Vec<Stage>,
}

/// One run of a function in a chain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    /// What a stage with several inputs knows this one's result by.
    pub name: String,
    /// The function's name.
    pub function: String,
    /// The values that it is given, and with them their data objects.
    pub inputs: Vec<u8>,
}

impl Chain {
    /// The name of value 0.
    pub const INPUT: &str = "input";

    /// The name of a value. It has no character that JSON would escape.
    pub fn value_name(&self, value: usize) -> &str {
        value.checked_sub(1).map_or(Self::INPUT, |stage| &self.stages[stage].name)
    }

    /// Whether `value` is given to the stage at index `from`, or to a later one.
    pub fn needs(&self, value: usize, from: usize) -> bool {
        let inputs = self.stages.iter().skip(from).flat_map(|stage| &stage.inputs);
        inputs.copied().map(usize::from).any(|input| input == value)
    }

    pub(super) fn check(&self, functions: &BTreeSet<&str>) -> Result<()> {
        let refuse = |what| Err(TrustError::Inconsistent(what));
        if !(1..=MAX_STAGES).contains(&self.stages.len()) {
            return refuse("a chain with no stage, or with more than 64");
        }
        let mut names = BTreeSet::from([Self::INPUT]);
        for (index, Stage { name, function, inputs }) in self.stages.iter().enumerate() {
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
            if !(1..=MAX_STAGE_NAME).contains(&name.len()) || !name.bytes().all(is_plain) {
                return refuse("a stage whose name is not 1 to 64 letters, digits or `-_.`");
            }
            if !names.insert(name) {
                return refuse("two stages of one name in a chain, or one called `input`");
            }
            if !functions.contains(function.as_str()) {
                return refuse("a stage with a function that it lacks");
            }
            if BTreeSet::from_iter(inputs).len() != inputs.len().max(1) {
                return refuse("a stage with no input, or with the same one twice");
            }
            if inputs.iter().any(|&input| usize::from(input) > index) {
                return refuse("a stage whose input is not an earlier stage");
            }
        }
        Ok(())
    }
}
