//! Where the guest's frames go: to the tap, or to the metadata service.

use std::fs::File;

use super::{HEADER_SIZE, MAX_FRAME_SIZE};
use crate::buffers::Buffers;
use crate::counts::Count;
use crate::device::{Fault, Turn};
use crate::mmds::Endpoint;

/// Enough of a frame to hold its destination, behind several VLAN tags.
const START_SIZE: usize = 96;

/// Sends a frame, which is consumed.
pub fn send(
    frame: &mut Buffers,
    tap: &File,
    mmds: Option<&mut Endpoint>,
    turn: &mut Turn,
) -> Result<(), Fault> {
    let len = frame.len();
    let written = match mmds {
        None => frame.write_to(tap),
        Some(mmds) => {
            // The tap gets the very copy that was judged, since the guest can rewrite its own.
            let start = &mut [0; START_SIZE][..len.min(START_SIZE)];
            frame.take_into(start)?;
            if mmds.claims(start.get(HEADER_SIZE..).unwrap_or_default(), frame.is_empty()) {
                let mut whole = start.to_vec();
                whole.resize(len.min(MAX_FRAME_SIZE), 0);
                frame.take_into(&mut whole[start.len()..])?;
                mmds.take(&whole[HEADER_SIZE..], turn);
                return Ok(());
            }
            frame.write_behind(start, tap)
        }
    };
    // The host's kernel checks the frame. As on a wire, one that cannot go is lost.
    match written {
        Ok(_) => turn.counts.transfer(Count::FromGuest, Count::BytesFromGuest, len),
        Err(cause) => {
            let is_malformed = cause.raw_os_error() == Some(libc::EINVAL);
            turn.counts.count(if is_malformed { Count::Invalid } else { Count::HostFailures });
            turn.complain(format_args!("has dropped a frame that its tap refused: {cause}"));
        }
    }
    Ok(())
}
