//! The AMD-SP, as a guest sees it: a key in the secrets page, and attestation reports.

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::guest_message::{
    GuestMessage, REPORT_REQUEST, REPORT_SIZE, ReportRequest, ReportResponse, VMPCK0_OFFSET,
};
use zerocopy::FromBytes;

use super::Rule;
use crate::{LaunchDigest, LaunchError, Report, Settings};

const SECRETS_VERSION: u8 = 3;
const HIGHEST_VMPL: u32 = 3;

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

    /// `SNP_GUEST_REQUEST`, for a report.
    pub fn answer(&mut self, mut message: GuestMessage) -> Result<GuestMessage, Rule> {
        let payload = message.open(&self.vmpck0).ok_or(Rule::BadMessage)?;
        let request = ReportRequest::read_from_bytes(payload).map_err(|_| Rule::BadMessage)?;
        let header = &message.header;
        if header.sequence != self.next_sequence {
            return Err(Rule::SequenceNumber {
                got: header.sequence,
                expected: self.next_sequence,
            });
        }
        let well_formed = request.vmpl <= HIGHEST_VMPL && request.reserved == [0; 28];
        if header.kind != REPORT_REQUEST || header.key_index != 0 || !well_formed {
            return Err(Rule::BadMessage);
        }
        self.next_sequence += 2;

        let response = ReportResponse {
            status: 0,
            report_size: REPORT_SIZE as u32,
            reserved: [0; 24],
            report: Report::simulate(&self.digest, &self.settings, &request).to_bytes(),
        };
        Ok(GuestMessage::seal(&self.vmpck0, header.sequence + 1, REPORT_REQUEST + 1, &response))
    }
}
