//! Tests of the launch plan, the simulator and report checks, through the public interface.

mod guest;
mod kernel;
mod plan;
mod rules;
mod simulated_reports;
mod simulator;

use hushfire_host::testing::skip;
