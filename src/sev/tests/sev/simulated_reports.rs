//! Reports from the simulated AMD-SP. The guest hands out its key, so the test can speak for it.

use hushfire_protocol::guest_message::{
    GuestMessage, REPORT_REQUEST, ReportRequest, ReportResponse,
};
use hushfire_protocol::layout::{GUEST_REQUEST, GUEST_RESPONSE};
use hushfire_sev::{Exit, Expected, Report, ReportError, Rule, RunError, Signer, Tcb};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::guest::{Guest, guest, launch};

const REPORT_DATA: [u8; 64] = [7; 64];

fn relay() -> &'static [u8] {
    guest!(
        "mov esi, offset SECRETS + 0x20; mov edi, offset OUTPUT; mov ecx, 4; rep movsq",
        "register_ghcb",
        "2: hlt; fill_ghcb 0x80000011, 0xd0001000, 0xd0002000; use_ghcb; jmp 2b",
    )
}

fn ask(guest: &mut Guest, sequence: u64, vmpl: u32) -> Result<Vec<u8>, RunError> {
    if guest.vm.counters().exits == 0 {
        assert_eq!(guest.vcpu.run()?, Exit::Halt);
    }
    let key = guest.output();
    let request = ReportRequest { report_data: REPORT_DATA, vmpl, reserved: [0; 28] };
    let request = GuestMessage::seal(&key, sequence, REPORT_REQUEST, &request);
    guest.vm.window().write(GUEST_REQUEST, request.as_bytes()).unwrap();
    assert_eq!(guest.vcpu.run()?, Exit::Halt);

    let mut message = GuestMessage::new_zeroed();
    guest.vm.window().read(GUEST_RESPONSE, message.as_mut_bytes()).unwrap();
    let response = ReportResponse::read_from_bytes(message.open(&key).unwrap()).unwrap();
    assert_eq!((message.header.sequence, message.header.kind), (sequence + 1, REPORT_REQUEST + 1));
    assert_eq!((response.status, response.report_size), (0, 1184));
    Ok(response.report.to_vec())
}

fn expected(guest: &Guest) -> Expected {
    Expected::new(guest.digest, REPORT_DATA)
}

#[test]
fn a_report_states_the_launch() {
    let mut guest = launch!(relay(), |_, settings| {
        (settings.policy, settings.host_data) = (0x3001f, [9; 32]);
    });
    let bytes = ask(&mut guest, 1, 0).unwrap();
    let report = Report::parse(&bytes).unwrap();
    assert_eq!(report.verify(&expected(&guest), Signer::Simulator), Ok(()));
    assert!(report.is_simulated());
    assert_eq!((report.policy(), report.host_data()), (0x3001f, &[9; 32]));
    assert_eq!(guest.vm.counters().amd_sp_commands, 9);

    // An independent parser finds the same fields.
    let theirs: sev::firmware::guest::AttestationReport =
        sev::parser::ByteParser::from_bytes(&bytes).unwrap();
    assert_eq!((theirs.measurement, theirs.report_data), (guest.digest, REPORT_DATA));
}

#[test]
fn a_report_is_held_to_what_is_expected() {
    let mut guest = launch!(relay());
    let (good, mut bytes) = (expected(&guest), ask(&mut guest, 1, 0).unwrap());
    let refusal = |bytes: &[u8], expected: Expected| {
        Report::parse(bytes).unwrap().verify(&expected, Signer::Simulator).unwrap_err()
    };
    let other = Expected { digest: [0; 48], ..good };
    assert!(matches!(refusal(&bytes, other), ReportError::Digest { .. }));
    assert_eq!(
        refusal(&bytes, Expected { report_data: Some([0; 64]), ..good }),
        ReportError::ReportData
    );
    let newer = Expected { tcb_floor: Tcb { snp: 1, ..Tcb::default() }, ..good };
    assert!(matches!(refusal(&bytes, newer), ReportError::BelowFloor { .. }));

    bytes[0x50..0x90].fill(0);
    assert_eq!(
        refusal(&bytes, Expected { report_data: Some([0; 64]), ..good }),
        ReportError::Signature
    );
    assert_eq!(refusal(&ask(&mut guest, 3, 2).unwrap(), good), ReportError::Vmpl(2));
}

#[test]
fn a_sequence_number_is_neither_reused_nor_skipped() {
    for got in [1, 2, 5] {
        let mut guest = launch!(relay());
        ask(&mut guest, 1, 0).unwrap();
        let Err(RunError::Rule(rule)) = ask(&mut guest, got, 0) else { panic!("{got} passed") };
        assert_eq!(rule, Rule::SequenceNumber { got, expected: 3 });
    }
}
