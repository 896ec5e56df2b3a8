//! `hushfire verify-receipt`: checks what ran on what, offline.

use std::path::PathBuf;

use clap::Args;
use hushfire_client::remote::{self, Expectation};
use hushfire_client::{Payload, Proof, Salts};
use hushfire_protocol::Digest;
use hushfire_protocol::trustlet::MAX_DATA_SIZE;
use hushfire_sev::LaunchDigest;
use hushfire_vmm::input::Input;

use crate::failure::Failure;
use crate::invoke::salts_beside;
use crate::terminal;
use crate::trust::{TrustArgs, hex_bytes};

/// Check a receipt up to AMD's root, and print what it proves
#[derive(Args)]
pub struct VerifyReceipt {
    /// From `hushfire invoke --receipt`
    receipt: PathBuf,
    /// Demand this deployment. Anyone can make one, under any name
    #[arg(long, value_name = "HASH", value_parser = hex_bytes::<32>)]
    deployment: Option<Digest>,
    /// Demand that this was the input
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    input: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    input_file: Option<PathBuf>,
    /// Demand that this was the output
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    output: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE", conflicts_with = "output")]
    output_file: Option<PathBuf>,
    /// The input was sent as bytes, and not as JSON
    #[arg(long, requires = "input_file")]
    raw: bool,
    /// The output was returned as bytes
    #[arg(long, requires = "output_file")]
    raw_output: bool,
    /// Accept a later call of a session, whose state its caller could have shaped
    #[arg(long)]
    allow_state: bool,
    /// The salts, which an input or an output needs [default: RECEIPT.salts]
    #[arg(long, value_name = "FILE")]
    salts: Option<PathBuf>,
    /// Also accept the monitor of another release, by its launch digest. May be repeated
    #[arg(long, value_name = "HEX", value_parser = hex_bytes::<48>)]
    measurement: Vec<LaunchDigest>,
    #[command(flatten)]
    trust: TrustArgs,
}

impl VerifyReceipt {
    pub fn execute(self) -> Result<(), Failure> {
        let file = Input::new("receipt", &self.receipt);
        let proof = Proof::parse(&file.read_small()?).map_err(|error| file.invalid(error))?;
        let input = given("input", &self.input, &self.input_file)?;
        let output = given("output", &self.output, &self.output_file)?;
        let salts = (input.is_some() || output.is_some()).then(|| self.salts()).transpose()?;
        let expected = Expectation {
            deployment: self.deployment,
            input: input.as_deref().map(|bytes| Payload::new(bytes, self.raw)),
            output: output.as_deref().map(|bytes| Payload::new(bytes, self.raw_output)),
            salts,
            allows_state: self.allow_state,
        };

        let mut trust = self.trust.trust()?;
        trust.demands.other_digests = self.measurement;
        let facts = remote::verify(&proof, &trust, &expected)?;
        if self.trust.simulate {
            terminal::warn_of_simulation();
        }
        if self.deployment.is_none() {
            terminal::note("any deployment was accepted: give --deployment");
        }
        terminal::result(format!("{facts:#}").as_bytes())
    }

    fn salts(&self) -> Result<Salts, Failure> {
        let path = self.salts.clone().unwrap_or_else(|| salts_beside(&self.receipt));
        let file = Input::new("salts", &path);
        Ok(Salts::parse(&file.read_small()?).map_err(|error| file.invalid(error))?)
    }
}

fn given(
    role: &'static str,
    text: &Option<String>,
    file: &Option<PathBuf>,
) -> Result<Option<Vec<u8>>, Failure> {
    // A saved output may have gained a line end.
    let read = |path: &PathBuf| Input::new(role, path).read_stream(MAX_DATA_SIZE as u64 + 2);
    Ok(file.as_ref().map(read).transpose()?.or(text.clone().map(String::into_bytes)))
}
