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

#[cfg(test)]
mod tests {
    use alloc::boxed::Box;
    use alloc::rc::Rc;
    use alloc::vec::Vec;
    use core::cell::RefCell;

    use hushfire_protocol::PAGE_SIZE;
    use hushfire_protocol::ghcb::{Field, VALID_BITMAP};

    use super::*;
    use crate::mock::{Exit, Mock};

    const KEY: [u8; 32] = [9; 32];

    fn answer(key: [u8; 32], sequence: u64, status: u32) -> Exit {
        Box::new(move |window| {
            let (report, report_size) = ([5; REPORT_SIZE], REPORT_SIZE as u32);
            let response = ReportResponse { status, report_size, reserved: [0; 24], report };
            let message = GuestMessage::seal(&key, sequence, REPORT_REQUEST + 1, &response);
            window.at(layout::GUEST_RESPONSE, PAGE_SIZE).copy_from_slice(message.as_bytes());
        })
    }

    #[test]
    fn a_busy_host_gets_the_same_bytes_again_and_the_ghcb_is_left_inert() {
        let (mut mock, sent) = (Mock::new(), Rc::new(RefCell::new(Vec::new())));
        for sent in [sent.clone(), sent.clone()] {
            mock.exits.push_back(Box::new(move |window| {
                sent.borrow_mut().push(window.at(layout::GUEST_REQUEST, PAGE_SIZE).to_vec());
                window.at(layout::GUEST_REQUEST, PAGE_SIZE).fill(0);
                let result = window.at(layout::GHCB + Field::ExitInfo2 as u64, 8);
                result.copy_from_slice(GUEST_REQUEST_BUSY.as_bytes());
            }));
        }
        mock.exits.push_back(answer(KEY, 2, 0));
        assert_eq!(request(&mut mock, &KEY, [1; 64]), Ok([5; REPORT_SIZE]));
        assert_eq!(sent.borrow()[0], sent.borrow()[1]);
        assert_eq!(mock.window.at(layout::GHCB + VALID_BITMAP as u64, 16), [0; 16]);
    }

    #[test]
    fn any_other_answer_ends_the_boot() {
        let silence: Exit = Box::new(|_| {});
        for exit in [answer([0; 32], 2, 0), answer(KEY, 4, 0), answer(KEY, 2, 22), silence] {
            let mut mock = Mock::new();
            mock.exits.push_back(exit);
            assert_eq!(request(&mut mock, &KEY, [1; 64]), Err(Stop::Attestation));
        }
    }
}
