//! Asks the AMD-SP for the one attestation report of this boot.

use hushfire_protocol::ghcb::exit::{GUEST_REQUEST, GUEST_REQUEST_BUSY};
use hushfire_protocol::guest_message::{
    GuestMessage, REPORT_REQUEST, REPORT_SIZE, ReportRequest, ReportResponse,
};
use hushfire_protocol::layout;
use hushfire_protocol::stop::Stop;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{Machine, ghcb};

/// The key encrypts this one message, so no nonce can ever be used twice.
const SEQUENCE: u64 = 1;

/// A report that binds `report_data`. `key` is VMPCK0.
pub fn request(
    machine: &mut impl Machine,
    key: &[u8; 32],
    report_data: [u8; 64],
) -> Result<[u8; REPORT_SIZE], Stop> {
    let request = ReportRequest { report_data, ..ReportRequest::new_zeroed() };
    let request = GuestMessage::seal(key, SEQUENCE, REPORT_REQUEST, &request);
    loop {
        machine.write_shared(layout::GUEST_REQUEST, request.as_bytes());
        match ghcb::exit(machine, GUEST_REQUEST, [layout::GUEST_REQUEST, layout::GUEST_RESPONSE])? {
            0 => break,
            GUEST_REQUEST_BUSY => {}
            _ => return Err(Stop::Attestation),
        }
    }
    let mut response = GuestMessage::new_zeroed();
    machine.read_shared(layout::GUEST_RESPONSE, response.as_mut_bytes());
    open(&mut response, key).ok_or(Stop::Attestation)
}

fn open(response: &mut GuestMessage, key: &[u8; 32]) -> Option<[u8; REPORT_SIZE]> {
    let header = &response.header;
    if (header.sequence, header.kind, header.key_index) != (SEQUENCE + 1, REPORT_REQUEST + 1, 0) {
        return None;
    }
    let (response, _) = ReportResponse::read_from_prefix(response.open(key)?).ok()?;
    (response.status == 0 && response.report_size == REPORT_SIZE as u32).then_some(response.report)
}
