//! Exits to the host, through the GHCB.

use hushfire_protocol::ghcb::{self, Field};
use hushfire_protocol::layout::GHCB;
use hushfire_protocol::stop::Stop;

use crate::Machine;

/// Makes the exit `code` with two arguments, and returns the host's second result.
pub fn exit(machine: &mut impl Machine, code: u64, info: [u64; 2]) -> Result<u64, Stop> {
    let at = |offset: usize| GHCB + offset as u64;
    let fields = [
        (Field::ExitCode, code),
        (Field::ExitInfo1, info[0]),
        (Field::ExitInfo2, info[1]),
        (Field::Rax, 0),
    ];
    let mut valid = 0;
    for (field, value) in fields {
        machine.write_shared(at(field as usize), &value.to_le_bytes());
        valid |= field.valid_bit();
    }
    machine.write_shared(at(ghcb::PROTOCOL_VERSION), &ghcb::VERSION.to_le_bytes());
    machine.write_shared(at(ghcb::USAGE), &[0; 4]);
    machine.write_shared(at(ghcb::VALID_BITMAP), &valid.to_le_bytes());

    machine.vmgexit();

    // A trustlet can execute VMGEXIT too, and must find no request here to repeat.
    machine.write_shared(at(ghcb::VALID_BITMAP), &[0; 16]);
    let (mut error, mut result) = ([0; 4], [0; 8]);
    machine.read_shared(at(Field::ExitInfo1 as usize), &mut error);
    machine.read_shared(at(Field::ExitInfo2 as usize), &mut result);
    if error == [0; 4] { Ok(u64::from_le_bytes(result)) } else { Err(Stop::Ghcb) }
}
