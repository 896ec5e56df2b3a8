//! The AMD-SP, as a guest sees it: a key in the secrets page, reports and derived keys.

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::guest_message::{
    GuestMessage, Header, KEY_REQUEST, REPORT_REQUEST, REPORT_SIZE, ReportRequest, ReportResponse,
    VMPCK0_OFFSET,
};
use zerocopy::{FromBytes, FromZeros};

use super::{Rule, derived_key};
use crate::{LaunchDigest, LaunchError, Report, Settings};

const SECRETS_VERSION: u8 = 3;
pub const HIGHEST_VMPL: u32 = 3;
/// The status in the answer to a request that is well sealed, but out of range.
pub const INVALID_PARAMETER: u32 = 0x16;

pub struct AmdSp {
    vmpck0: [u8; 32],
    next_sequence: u64,
    digest: LaunchDigest,
    settings: Settings,
}

impl AmdSp {
    pub fn new(digest: LaunchDigest, settings: &Settings) -> Result<Self, LaunchError> {
        let mut vmpck0 = [0; 32];
        // In a static program the `getrandom` crate opens `/dev/random`, which a jail lacks.
        // SAFETY: The call writes at most the key's length, to the key.
        let filled = unsafe { libc::getrandom(vmpck0.as_mut_ptr().cast(), vmpck0.len(), 0) };
        if filled != vmpck0.len() as isize {
            return Err(LaunchError::Randomness(std::io::Error::last_os_error()));
        }
        Ok(Self { vmpck0, next_sequence: 1, digest, settings: settings.clone() })
    }

    pub fn secrets_page(&self) -> [u8; PAGE_SIZE] {
        let mut page = [0; PAGE_SIZE];
        page[0] = SECRETS_VERSION;
        page[VMPCK0_OFFSET..][..self.vmpck0.len()].copy_from_slice(&self.vmpck0);
        page
    }

    /// `SNP_GUEST_REQUEST`, for a report or a derived key.
    pub fn answer(&mut self, mut message: GuestMessage) -> Result<GuestMessage, Rule> {
        let Header { sequence, kind, key_index, .. } = message.header;
        let payload = message.open(&self.vmpck0).filter(|_| key_index == 0);
        let payload = payload.ok_or(Rule::BadMessage)?;
        if sequence != self.next_sequence {
            return Err(Rule::SequenceNumber { got: sequence, expected: self.next_sequence });
        }
        self.next_sequence += 2;

        let (key, sequence) = (&self.vmpck0, sequence + 1);
        match kind {
            REPORT_REQUEST => {
                Ok(GuestMessage::seal(key, sequence, kind + 1, &self.report(&parse(payload)?)))
            }
            KEY_REQUEST => {
                let response =
                    derived_key::derive(&parse(payload)?, &self.digest, &self.settings, key);
                Ok(GuestMessage::seal(key, sequence, kind + 1, &response))
            }
            _ => Err(Rule::BadMessage),
        }
    }

    fn report(&self, request: &ReportRequest) -> ReportResponse {
        if request.vmpl > HIGHEST_VMPL || request.reserved != [0; 28] {
            return ReportResponse { status: INVALID_PARAMETER, ..ReportResponse::new_zeroed() };
        }
        ReportResponse {
            report_size: REPORT_SIZE as u32,
            report: Report::simulate(&self.digest, &self.settings, request).to_bytes(),
            ..ReportResponse::new_zeroed()
        }
    }
}

fn parse<T: FromBytes>(payload: &[u8]) -> Result<T, Rule> {
    T::read_from_bytes(payload).map_err(|_| Rule::BadMessage)
}
