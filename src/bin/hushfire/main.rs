//! `hushfire`: runs functions in attested microVMs. Each command has a file of its name.

mod broker;
mod broker_config;
mod completions;
mod deploy;
mod doctor;
mod event;
mod failure;
mod fleet;
mod hash;
mod image;
mod in_lab;
mod invoke;
mod job;
mod key;
mod log;
mod maintenance;
mod measure;
mod nodes;
mod open;
mod run;
mod seal;
mod serve;
mod signals;
mod store;
mod terminal;
mod trace;
mod trust;
mod tunnel;
mod verify_receipt;
mod verify_report;
mod withdraw;
mod zygote;

use std::process::ExitCode;

use clap::Parser;

/// Runs functions in attested, confidential microVMs (AMD SEV-SNP).
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 on success, 1 if the function fails, 2 on bad usage or input, \
                  3 if trust cannot be established."
)]
enum Command {
    Run(run::Run),
    #[command(subcommand)]
    Zygote(zygote::ZygoteCommand),
    Serve(serve::Serve),
    #[command(subcommand)]
    Key(key::Key),
    Deploy(deploy::Deploy),
    Invoke(invoke::Invoke),
    Tunnel(tunnel::Tunnel),
    VerifyReceipt(verify_receipt::VerifyReceipt),
    Log(log::Log),
    Withdraw(withdraw::Withdraw),
    #[command(subcommand)]
    Store(store::StoreCommand),
    Hash(hash::Hash),
    Measure(measure::Measure),
    VerifyReport(verify_report::VerifyReport),
    Image(image::Image),
    Seal(seal::Seal),
    Open(open::Open),
    #[command(subcommand)]
    Broker(broker::Broker),
    Doctor(doctor::Doctor),
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(command) => command.execute(),
        Command::Zygote(command) => command.execute(),
        Command::Serve(command) => command.execute(),
        Command::Key(command) => command.execute(),
        Command::Deploy(command) => command.execute(),
        Command::Invoke(command) => command.execute(),
        Command::Tunnel(command) => command.execute(),
        Command::VerifyReceipt(command) => command.execute(),
        Command::Log(command) => command.execute(),
        Command::Withdraw(command) => command.execute(),
        Command::Store(command) => command.execute(),
        Command::Hash(command) => command.execute(),
        Command::Measure(command) => command.execute(),
        Command::VerifyReport(command) => command.execute(),
        Command::Image(command) => command.execute(),
        Command::Seal(command) => command.execute(),
        Command::Open(command) => command.execute(),
        Command::Broker(command) => command.execute(),
        Command::Doctor(command) => command.execute(),
        Command::Completions(command) => command.execute(),
    };
    result.map_or_else(failure::Failure::report, |()| ExitCode::SUCCESS)
}
