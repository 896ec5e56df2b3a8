//! Starts a VMM in a jail, with the command line of Firecracker's jailer.
//!
//! [`run`] takes the steps in order, and each has a file:
//!
//! | File | Step |
//! |---|---|
//! | `executable` | Checks that the program can run with no libraries |
//! | `root` | Makes the jail's directory, copies the program, and makes that the root |
//! | `cgroup` | Joins and configures cgroups |
//! | `devices` | Creates the device nodes |
//! | `launch` | Detaches, records the pid, sets `limits`, drops privileges and executes |

mod arguments;
mod cgroup;
mod devices;
mod error;
mod executable;
mod launch;
mod limits;
mod mounts;
mod root;
mod start_time;
mod sys;

use std::fs::File;

pub use self::arguments::{Arguments, parse_id};
use self::devices::Devices;
use self::error::Context;
pub use self::error::Error;
use self::executable::Executable;
use self::launch::Launch;
use self::root::Root;
use self::start_time::Clocks;
pub use self::start_time::StartTime;

/// Becomes the jailed VMM. If that is to be another process, returns once it has been executed.
///
/// # Safety
///
/// This must be the process's only thread, and nothing may own a descriptor above 2.
pub unsafe fn run(arguments: &Arguments) -> Result<(), Error> {
    let started = Clocks::now();
    // SAFETY: The caller vouches that no value will use or close one of them later.
    unsafe { sys::close_from(3) }.cannot(|| "close the inherited descriptors".into())?;

    let executable = Executable::open(&arguments.exec_file)?;
    let name = executable.name().to_owned();
    let root = Root::create(arguments, executable)?;
    if let Some(path) = &arguments.netns {
        File::open(path)
            .and_then(|namespace| sys::join_network_namespace(&namespace))
            .cannot(|| format!("join the network namespace {path:?}"))?;
    }
    cgroup::join(arguments, &name)?;

    // These two look at the host's `/dev`, which is about to go out of sight.
    let devices = Devices::survey();
    let launch = Launch::prepare(arguments, &name, started)?;
    root.enter()?;
    devices.create(arguments.owner)?;
    // SAFETY: The caller vouches that there is one thread, and none has been started since.
    unsafe { launch.execute() }
}
