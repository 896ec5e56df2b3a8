//! Tests of the launch plan, the simulator and report checks, through the public interface.

mod guest;
mod kernel;
mod plan;
mod rules;
mod simulated_reports;
mod simulator;

/// Says that the running test is skipped, past the harness's capture of output.
fn skip(why: std::fmt::Arguments) {
    use std::io::Write;
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
