//! Linux's driver for messages to the AMD-SP (`include/uapi/linux/sev-guest.h`).

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use hushfire_protocol::guest_message::{REPORT_SIZE, ReportRequest, ReportResponse};
use zerocopy::FromBytes;

const DEVICE: &str = "/dev/sev-guest";
const SNP_GET_REPORT: libc::Ioctl = libc::_IOWR::<GuestRequest>(b'S' as u32, 0);
/// The size of `struct snp_report_resp`, all of which the driver writes.
const RESPONSE_SIZE: usize = 4000;

/// `struct snp_guest_request_ioctl`.
#[repr(C)]
struct GuestRequest {
    version: u8,
    request: *const ReportRequest,
    response: *mut [u8; RESPONSE_SIZE],
    /// The firmware's error, and above it the host's.
    errors: u64,
}

/// A report that binds `report_data`, at VMPL 0.
pub fn report(report_data: [u8; 64]) -> Result<[u8; REPORT_SIZE]> {
    let device = File::open(DEVICE).with_context(|| {
        format!("cannot open {DEVICE}, which takes an SEV-SNP guest with the sev-guest driver")
    })?;
    let request = ReportRequest { report_data, vmpl: 0, reserved: [0; 28] };
    let mut response = [0; RESPONSE_SIZE];
    let mut call =
        GuestRequest { version: 1, request: &request, response: &mut response, errors: 0 };
    // SAFETY: the driver reads `call` and `request`, and writes `call` and `response`. Each has
    // the size of the kernel's structure, and outlives the call.
    if unsafe { libc::ioctl(device.as_raw_fd(), SNP_GET_REPORT, &raw mut call) } != 0 {
        let cause = io::Error::last_os_error();
        return Err(cause).context(format!("cannot get a report (error {:#x})", call.errors));
    }
    let (ReportResponse { status, report_size, report, .. }, _) =
        ReportResponse::read_from_prefix(&response).expect("a report is the smaller");
    ensure!(status == 0, "the AMD-SP refused to make a report (status {status:#x})");
    ensure!(report_size as usize == REPORT_SIZE, "the AMD-SP's report has {report_size} bytes");
    Ok(report)
}
