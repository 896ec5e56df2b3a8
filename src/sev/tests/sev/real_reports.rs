//! Reports that AMD's hardware signed. They lie in `../shared/snp-vectors`, beside the checkout.

use std::path::Path;
use std::time::{Duration, SystemTime};

use hushfire_sev::{Expected, Report, ReportError, Signer, Tcb, Vcek, VcekError};

/// Reads a file, or returns from the test if the reports are absent.
macro_rules! vector {
    ($name:expr) => {{
        let places = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
        match places.map(|place| place.join("shared/snp-vectors")).find(|found| found.is_dir()) {
            Some(directory) => std::fs::read(directory.join($name)).unwrap(),
            None => return crate::skip(format_args!("there is no ../shared/snp-vectors")),
        }
    }};
}

fn year(year: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_hours((year - 1970) * 8766)
}

fn vcek(bytes: &[u8]) -> Result<Vcek, VcekError> {
    Vcek::parse(bytes, year(2027))
}

/// Verifies a report against its own claims.
fn verify(bytes: &[u8], tcb_floor: Tcb, signer: Signer) -> Result<(), ReportError> {
    let report = Report::parse(bytes)?;
    let expected =
        Expected { digest: *report.digest(), report_data: *report.report_data(), tcb_floor };
    report.verify(&expected, signer)
}

#[test]
fn each_generation_meets_its_own_tcb_and_no_higher() {
    let milan = hex::decode(vector!("report_milan.hex").trim_ascii()).unwrap();
    for (report, certificate, parts) in [
        (milan, vector!("vcek_milan.der"), [0, 3, 0, 8, 0x73]),
        (
            vector!("genoa_attestation_report.bin"),
            vector!("genoa_vcek.pem"),
            [0, 10, 0, 0x17, 0x54],
        ),
        (vector!("turin_attestation_report.bin"), vector!("turin_vcek.pem"), [1, 1, 1, 4, 0x51]),
    ] {
        let vcek = vcek(&certificate).unwrap();
        let tcb = |[fmc, boot_loader, tee, snp, microcode]: [u8; 5]| Tcb {
            fmc,
            boot_loader,
            tee,
            snp,
            microcode,
        };
        assert_eq!(verify(&report, tcb(parts), Signer::Chip(&vcek)), Ok(()));
        for raised in 0..parts.len() {
            let mut floor = [0; 5];
            floor[raised] = parts[raised] + 1;
            let refusal = ReportError::BelowFloor { found: tcb(parts), floor: tcb(floor) };
            assert_eq!(verify(&report, tcb(floor), Signer::Chip(&vcek)), Err(refusal));
        }
        assert_eq!(
            verify(&report, Tcb::default(), Signer::Simulator),
            Err(ReportError::NotSimulated)
        );
    }
}

#[test]
fn a_changed_report_is_refused() {
    let report = vector!("genoa_attestation_report.bin");
    let (genoa, turin) = (vcek(&vector!("genoa_vcek.pem")), vcek(&vector!("turin_vcek.pem")));
    let check = |bytes: &[u8]| verify(bytes, Tcb::default(), Signer::Chip(genoa.as_ref().unwrap()));
    let changed = |offset: usize, bits: u8| {
        let mut bytes = report.clone();
        bytes[offset] ^= bits;
        check(&bytes).unwrap_err()
    };
    assert_eq!(changed(0, 0x10), ReportError::Version(0x13));
    assert_eq!(changed(0x34, 3), ReportError::Algorithm(2));
    assert_eq!(changed(0x48, 4), ReportError::KeyKind(1));
    assert!(matches!(changed(0x186, 1), ReportError::OtherTcb { .. }));
    assert_eq!(changed(0x1df, 1), ReportError::OtherChip);
    // The policy, report data, digest, a reserved byte, R, S, and the padding after each.
    for offset in [0x0a, 0x50, 0x90, 0x29f, 0x2a0, 0x2d0, 0x2e8, 0x318, 0x49f] {
        assert_eq!(changed(offset, 8), ReportError::Signature, "{offset:#x}");
    }
    assert_eq!(check(&report[1..]), Err(ReportError::Size(1183)));
    let other_chip = Signer::Chip(turin.as_ref().unwrap());
    assert_eq!(verify(&report, Tcb::default(), other_chip), Err(ReportError::OtherChip));
}

#[test]
fn a_vcek_is_read_however_it_was_saved() {
    let pem = String::from_utf8(vector!("genoa_vcek.pem")).unwrap();
    let clean = vcek(pem.as_bytes()).unwrap();
    let crlf = pem.replace("\r\n", "\n").replace('\n', "\r\n");
    for text in [format!("\u{feff}{crlf}"), format!("My chip\n{pem}\n\n"), pem.trim().into()] {
        assert_eq!(vcek(text.as_bytes()).as_ref(), Ok(&clean));
    }
    let utf16: Vec<_> = pem.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [&utf16[..], b"", b"\n", &pem.as_bytes()[..500], pem.repeat(2).as_bytes()] {
        assert_eq!(vcek(bytes), Err(VcekError::Encoding));
    }
}

#[test]
fn a_vcek_must_be_amds_and_in_date() {
    let der = vector!("vcek_milan.der");
    for now in [year(2019), year(2031)] {
        assert!(matches!(Vcek::parse(&der, now), Err(VcekError::Dates { .. })));
    }
    let replaced = |from: &[u8], to: &[u8]| {
        let mut der = der.clone();
        let at = der.windows(from.len()).position(|window| window == from).unwrap();
        der[at..][..to.len()].copy_from_slice(to);
        vcek(&der)
    };
    assert_eq!(replaced(b"SEV-VCEK", b"SEV-FAKE"), Err(VcekError::Signature));
    assert_eq!(replaced(b"SEV-Milan", b"SEV-Genoa"), Err(VcekError::Signature));
    assert!(matches!(replaced(b"SEV-Milan", b"SEV-Paris"), Err(VcekError::UnknownIssuer(_))));
}
