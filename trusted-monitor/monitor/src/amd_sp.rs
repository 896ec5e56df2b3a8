//! Asks the AMD-SP for this boot's one report and, if a deployment is to be kept, for one key.

use hushfire_protocol::ghcb::exit::{GUEST_REQUEST, GUEST_REQUEST_BUSY};
use hushfire_protocol::guest_message::{
    GuestMessage, KEY_REQUEST, KeyRequest, KeyResponse, REPORT_REQUEST, REPORT_SIZE, ReportRequest,
    ReportResponse,
};
use hushfire_protocol::layout;
use hushfire_protocol::stop::Stop;
use hushfire_protocol::trust::ChipKey;
use spin::Once;
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::{Machine, ghcb};

/// Each number is a nonce, and encrypts one message: a retry sends the same bytes.
const REPORT_SEQUENCE: u64 = 1;
const KEY_SEQUENCE: u64 = 3;

/// A report that binds `report_data`. `key` is VMPCK0.
pub fn report(
    machine: &mut impl Machine,
    key: &[u8; 32],
    report_data: [u8; 64],
) -> Result<[u8; REPORT_SIZE], Stop> {
    let request = ReportRequest { report_data, ..ReportRequest::new_zeroed() };
    let request = GuestMessage::seal(key, REPORT_SEQUENCE, REPORT_REQUEST, &request);
    let response: ReportResponse = exchange(machine, key, &request)?;
    let is_whole = response.status == 0 && response.report_size == REPORT_SIZE as u32;
    is_whole.then_some(response.report).ok_or(Stop::Attestation)
}

/// The [`ChipKey`], which most boots never need, and so do not wait for.
pub struct LazyChipKey {
    vmpck: [u8; 32],
    request: KeyRequest,
    key: Once<ChipKey>,
}

impl LazyChipKey {
    /// The key is bound to the firmware that `report` states, which is what providers check.
    pub fn new(vmpck: &[u8; 32], report: &[u8; REPORT_SIZE]) -> Self {
        const REPORTED_TCB: usize = 0x180;
        let mut request = KeyRequest::new_zeroed();
        request.root = KeyRequest::VCEK;
        request.fields = KeyRequest::POLICY | KeyRequest::MEASUREMENT | KeyRequest::TCB;
        request.tcb.as_mut_bytes().copy_from_slice(&report[REPORTED_TCB..][..8]);
        Self { vmpck: *vmpck, request, key: Once::new() }
    }

    pub fn get(&self, machine: &mut impl Machine) -> Option<&ChipKey> {
        let derive = || {
            let request = GuestMessage::seal(&self.vmpck, KEY_SEQUENCE, KEY_REQUEST, &self.request);
            match exchange(machine, &self.vmpck, &request) {
                Ok(KeyResponse { status: 0, key, .. }) => Ok(ChipKey::new(key)),
                _ => Err(()),
            }
        };
        self.key.try_call_once(derive).ok()
    }
}

fn exchange<T: FromBytes>(
    machine: &mut impl Machine,
    key: &[u8; 32],
    request: &GuestMessage,
) -> Result<T, Stop> {
    let pages = [layout::GUEST_REQUEST, layout::GUEST_RESPONSE].map(|it| machine.own_shared(it));
    loop {
        machine.write_shared(layout::GUEST_REQUEST, request.as_bytes());
        match ghcb::exit(machine, GUEST_REQUEST, pages)? {
            0 => break,
            GUEST_REQUEST_BUSY => {}
            _ => return Err(Stop::Attestation),
        }
    }
    let mut response = GuestMessage::new_zeroed();
    machine.read_shared(layout::GUEST_RESPONSE, response.as_mut_bytes());
    let (asked, header) = (&request.header, &response.header);
    if (header.sequence, header.kind, header.key_index) != (asked.sequence + 1, asked.kind + 1, 0) {
        return Err(Stop::Attestation);
    }
    let payload = response.open(key).and_then(|payload| T::read_from_prefix(payload).ok());
    payload.map(|(payload, _)| payload).ok_or(Stop::Attestation)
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
        assert_eq!(report(&mut mock, &KEY, [1; 64]), Ok([5; REPORT_SIZE]));
        assert_eq!(sent.borrow()[0], sent.borrow()[1]);
        assert_eq!(mock.window.at(layout::GHCB + VALID_BITMAP as u64, 16), [0; 16]);
    }

    #[test]
    fn any_other_answer_ends_the_boot() {
        let silence: Exit = Box::new(|_| {});
        for exit in [answer([0; 32], 2, 0), answer(KEY, 4, 0), answer(KEY, 2, 22), silence] {
            let mut mock = Mock::new();
            mock.exits.push_back(exit);
            assert_eq!(report(&mut mock, &KEY, [1; 64]), Err(Stop::Attestation));
        }
    }
}
