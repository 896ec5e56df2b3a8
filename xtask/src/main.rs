//! Project tasks.

use std::process::ExitCode;

fn main() -> anyhow::Result<ExitCode> {
    let mut words = std::env::args_os().skip(3);
    let program = words.next().ok_or(anyhow::anyhow!("usage: cargo xtask lab -- COMMAND…"))?;
    Ok(hushfire_lab::Lab::set_up()?.run(program, words.collect())?.into())
}
