//! `hushfire-agent`: attests a confidential Linux guest, from inside it. It is linked statically.

mod arguments;
mod connection;
mod sev_guest;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use hushfire_client::rng;
use hushfire_protocol::trust::broker::{CHALLENGES_PATH, Challenge, Petition, RELEASES_PATH};

use self::arguments::{Get, HushfireAgent, HushfireAgentCmd, Report};

fn main() -> ExitCode {
    let result = match HushfireAgent::from_env_or_exit().subcommand {
        HushfireAgentCmd::Get(request) => get(&request),
        HushfireAgentCmd::Report(Report { report_data }) => {
            sev_guest::report(report_data.map_or([0; 64], |data| data.0))
                .and_then(|report| print(format!("{}\n", hex::encode(report)).as_bytes()))
        }
    };
    let Err(error) = result else { return ExitCode::SUCCESS };
    // There is nowhere left to report that standard error is broken.
    let _ = writeln!(io::stderr(), "hushfire-agent: {error:#}");
    3.into()
}

fn get(Get { name, broker, broker_key }: &Get) -> Result<()> {
    let challenge = Challenge::parse(&broker.post(CHALLENGES_PATH, &[])?)?;
    let petition = Petition::new(*broker_key, challenge, name, &mut rng())?;
    let request = petition.request(&sev_guest::report(petition.report_data())?)?;
    print(&petition.open(broker.post(RELEASES_PATH, &request.to_bytes())?)?)
}

fn print(bytes: &[u8]) -> Result<()> {
    let mut output = io::stdout().lock();
    output.write_all(bytes).and_then(|()| output.flush()).context("cannot write the result")
}
