//! Live migration: moves every deployment, function and session to another monitor.
//!
//! ```text
//! source                                          destination
//! greeting                              ⇄         greeting
//! asks each deployment's broker about the other;  so does the destination, as they arrive
//! deployments and templates             →
//! in rounds, while calls go on:
//!     sessions' states that are new     →
//! paused:
//!     the last of those; sessions' keys →         has all but the last key
//!                                       ←         ready
//!     erases the sessions, and retires
//!     the last key                      →         serves
//!                                       ←         done
//! ```
//!
//! Any failure before the erasing leaves the source as it was, and the destination with nothing.

mod destination;
mod source;

use alloc::vec::Vec;

use hushfire_protocol::maintenance::{EXPORT, IMPORT, Turn};
use hushfire_protocol::trust::{Link, Meeting, Side};

use crate::refusal::Refusal;
use crate::requests::Vcpu;
use crate::{Machine, mailbox};

pub fn run(vcpu: &mut Vcpu<impl Machine>, argument: &[u8]) -> Result<Vec<u8>, Refusal> {
    vcpu.monitor.check_serving()?;
    match argument {
        EXPORT => source::run(vcpu)?,
        IMPORT => destination::run(vcpu)?,
        _ => return Err(Refusal::Argument("`export` or `import`")),
    }
    Ok(Vec::new())
}

fn meet(
    Vcpu { monitor, machine, .. }: &mut Vcpu<impl Machine>,
    side: Side,
) -> Result<Link, Refusal> {
    let (greeting, meeting) =
        Meeting::start(&monitor.gate, super::claim(monitor, machine), side, machine);
    mailbox::turn(machine, Turn::Send, &greeting)?;
    Ok(meeting.finish(&mailbox::turn(machine, Turn::Receive, &[])?)?)
}
