//! Well-signed reports, certificates and lists that no real chip has given us.

use std::time::{Duration, SystemTime};

use hushfire_client::{Amd, Root};
use hushfire_protocol::trust::SIMULATED_CHIP_ID;
use hushfire_sev::{Expected, Report, Tcb};

use crate::pki::{self, DAYS, amd, expected, report};

/// Who signed the report, or why it is refused, in `days` from now.
pub fn outcome(amd: Amd, report: &Report, days: u64) -> String {
    let time = SystemTime::now() + Duration::from_hours(24 * days);
    match Root::Amd(amd.into()).verify(report, &expected(), time) {
        Ok(endorsement) => format!("passed: {}", endorsement.unwrap().key()),
        Err(error) => error.to_string(),
    }
}

#[track_caller]
pub fn assert_says(outcome: String, words: &str) {
    assert!(outcome.contains(words), "no {words:?} in {outcome:?}");
}

#[test]
fn a_key_needs_its_own_chain_to_the_pinned_root() {
    for (key, files, words) in [
        ("vcek", &["vcek.pem"][..], "passed: the VCEK of the Milan chip c1c1"),
        ("vcek", &["old-vcek.pem", "vlek.pem", "vcek.pem"], "passed"),
        ("vcek", &[], "cannot be checked without the certificate"),
        ("vcek", &["old-vcek.pem"], "signature is not valid"),
        ("vcek", &["vlek.pem", "asvk.pem"], "signed with a VCEK, but the certificate is a VLEK's"),
        ("old-vcek", &["old-vcek.pem", "old-ask.pem"], "\"SEV-VCEK\" is not signed by AMD"),
        ("vlek", &["asvk.pem", "vlek.pem"], "passed: a Milan VLEK of \"cloud.example\""),
        ("vlek", &["vlek.pem", "ask.pem"], "its issuer, SEV-VLEK-Milan"),
        ("vlek", &["vcek.pem"], "signed with a VLEK, but the certificate is a VCEK's"),
        ("false-vlek", &["false-vlek.pem", "asvk.pem"], "\"SEV-VLEK\" is not signed by AMD"),
        (
            "false-vlek",
            &["false-vlek.pem", "false-asvk.pem", "false-ark.pem"],
            "\"SEV-VLEK-Milan\" is not signed by AMD",
        ),
    ] {
        assert_says(outcome(amd(files), &report(key, &[]), 0), words);
    }
    let good = report("vcek", &[]);
    assert_says(outcome(amd(&["vcek.pem"]), &good, DAYS + 1), "is valid only from");
    let real_roots =
        Amd { roots: Amd::default().roots, ..amd(&["vcek.pem", "ask.pem", "ark.pem"]) };
    assert_says(outcome(real_roots, &good, 0), "not signed by AMD");
}

#[test]
fn a_list_has_to_be_the_roots_whole_and_in_force() {
    for (key, lists, days, words) in [
        ("vcek", &["clean.crl"][..], 0, "passed"),
        ("vcek", &["genoa.crl", "asvk-revoked.crl"], 0, "passed"),
        ("vcek", &["clean.crl", "ask-revoked.crl"], 0, "revoked the certificate \"SEV-Milan\""),
        ("vlek", &["ask-revoked.crl"], 0, "passed"),
        ("vlek", &["asvk-revoked.crl"], 0, "revoked the certificate \"SEV-VLEK-Milan\""),
        ("vcek", &["false.crl"], 0, "the revocation list is not signed by AMD"),
        ("vcek", &["genoa.crl"], 0, "\"ARK-Genoa\"'s, not \"ARK-Milan\"'s"),
        ("vcek", &["partial.crl"], 0, "critical extension"),
        ("vcek", &["clean.crl"], DAYS / 2, "the revocation list is valid only from"),
    ] {
        let files = [&["vcek.pem", "vlek.pem", "asvk.pem"], lists].concat();
        assert_says(outcome(amd(&files), &report(key, &[]), days), words);
    }
}

#[test]
fn a_signature_does_not_excuse_what_a_report_says() {
    for (offset, value, words) in [
        (0x0a, &[0x0b][..], "allows debugging"),
        (0x0a, &[0x07], "allows a migration agent"),
        (0x30, &[1], "VMPL 1"),
        (0x34, &[2], "algorithm is 2"),
        (0x48, &[7 << 2], "neither a VCEK nor a VLEK"),
        (0x50, &[0], "report data"),
        (0x90, &[0], "launch digest"),
        (0xc0, &[0], "host data"),
        (0x186, &[25], "is not the certificate's"),
        (0x1a0, &[0], "another chip"),
        (0x1a0, &SIMULATED_CHIP_ID, "simulated"),
    ] {
        assert_says(outcome(amd(&["vcek.pem"]), &report("vcek", &[(offset, value)]), 0), words);
    }
}

#[test]
fn a_hidden_chip_id_leaves_the_signature_to_tell_the_chip() {
    let hidden = report("vcek", &[(0x1a0, &[0; 64])]);
    assert_says(outcome(amd(&["old-vcek.pem", "vcek.pem"]), &hidden, 0), "passed: the VCEK of");
    assert_says(outcome(amd(&["old-vcek.pem"]), &hidden, 0), "signature is not valid");
}

#[test]
fn firmware_that_was_updated_after_the_launch_misses_the_floor() {
    let root = Root::Amd(amd(&["vcek.pem"]).into());
    let expected = Expected { tcb_floor: Tcb { snp: pki::TCB[6], ..Tcb::default() }, ..expected() };
    let verify = |changes| root.verify(&report("vcek", changes), &expected, SystemTime::now());
    verify(&[]).unwrap();
    assert_says(verify(&[(0x1f6, &[23])]).unwrap_err().to_string(), "older than the TCB floor");
}
