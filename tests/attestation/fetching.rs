//! The key service's client and its cache, against a mock.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use hushfire_client::{Amd, KeyService};

use crate::chains::{assert_says, outcome};
use crate::common::fails;
use crate::harness::{Directory, Firecracker, eventually};
use crate::mock::Mock;
use crate::pki::{CHIP_ID, DAYS, amd, file, report};
use crate::within;

const LIST: &str = "/vcek/v1/Milan/crl";

fn vcek_target() -> String {
    format!("/vcek/v1/Milan/{}?blSPL=3&teeSPL=1&snpSPL=24&ucodeSPL=219", hex::encode(CHIP_ID))
}

fn fetching(mock: &Mock, cache: &Directory, files: &[&str]) -> Amd {
    let service = Some(KeyService { url: mock.url.clone(), cache: Some(cache.path("cache")) });
    Amd { fetch_certificates: service.clone(), fetch_lists: service, ..amd(files) }
}

#[test]
fn what_is_fetched_is_kept_while_it_passes_its_checks() {
    let (mock, cache, good) = (Mock::start(), Directory::new(), report("vcek", &[]));
    let vcek = vcek_target();
    mock.answer(&vcek, file("vcek.pem")).answer(LIST, file("clean.crl"));
    let check = |days| outcome(fetching(&mock, &cache, &[]), &good, days);

    assert_says(check(0), "passed");
    assert_eq!(mock.requests(), [&vcek, LIST]);
    assert_says(check(0), "passed");
    assert_eq!(mock.requests(), [""; 0]);

    assert_says(check(DAYS / 2), "the revocation list is valid only");
    assert_eq!(mock.requests(), [LIST]);

    for entry in fs::read_dir(cache.path("cache")).unwrap() {
        fs::write(entry.unwrap().path(), file("false.crl")).unwrap();
    }
    mock.answer(LIST, file("ask-revoked.crl"));
    assert_says(check(0), "revoked");
    assert_eq!(mock.requests(), [&vcek, LIST]);
    // An older list does not undo that.
    mock.answer(LIST, file("clean.crl"));
    assert_says(check(0), "revoked");
}

#[test]
fn a_wrong_answer_is_refused_and_not_kept() {
    let (mock, cache, good) = (Mock::start(), Directory::new(), report("vcek", &[]));
    let check = |files| outcome(fetching(&mock, &cache, files), &good, 0);
    assert_says(check(&[]), &format!("cannot fetch the VCEK from {}: http status: 404", mock.url));
    assert_says(check(&["vcek.pem"]), "cannot fetch the revocation list");
    for (answer, words) in [
        (file("old-vcek.pem"), "not signed by AMD"),
        (b"<html>", "not an X.509 certificate"),
        (&vec![0; 2 << 20], "limit"),
    ] {
        mock.answer(&vcek_target(), answer);
        assert_says(check(&[]), words);
    }
    mock.answer(LIST, file("false.crl"));
    assert_says(check(&["vcek.pem"]), "the revocation list is not signed by AMD");

    mock.answer(&vcek_target(), file("vcek.pem"));
    let forged = report("old-vcek", &[]);
    assert_says(outcome(fetching(&mock, &cache, &[]), &forged, 0), "signature is not valid");
    assert!(!cache.path("cache").exists());
}

#[test]
fn only_what_is_missing_and_can_be_had_is_asked_for() {
    let (mock, cache) = (Mock::start(), Directory::new());
    let check = |files, report| outcome(fetching(&mock, &cache, files), &report, 0);
    assert_says(check(&["vcek.pem", "clean.crl"], report("vcek", &[])), "passed");
    assert_says(check(&[], report("vcek", &[(0x1a0, &[0; 64])])), "hidden its chip's ID");
    assert_says(check(&[], report("vcek", &[(0x188, &[0x1a, 0x50])])), "not a Milan, a Genoa or");
    assert_says(check(&[], report("vlek", &[])), "without the certificate");
    assert_eq!(mock.requests(), [""; 0]);

    mock.answer("/vlek/v1/Milan/cert_chain", &[file("asvk.pem"), file("ark.pem")].concat());
    mock.answer("/vlek/v1/Milan/crl", file("clean.crl"));
    assert_says(check(&["vlek.pem"], report("vlek", &[])), "passed");
    assert_eq!(mock.requests().len(), 2);

    // Version 2 does not say which generation the chip is of.
    assert_says(check(&[], report("vcek", &[(0, &[2]), (0x188, &[0; 3])])), "404");
    assert_eq!(mock.requests(), [vcek_target(), vcek_target().replace("Milan", "Genoa")]);
}

#[test]
fn a_service_with_tls_needs_a_certificate_from_a_public_authority() {
    let directory = Directory::new().with("report", report("vcek", &[]).to_bytes());
    let directory = directory.with("identity", [file("vcek.pem"), file("vcek.key")].concat());
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let mut server = Command::new("openssl");
    server.args(["s_server", "-www", "-cipher", "DEFAULT@SECLEVEL=0", "-accept"]);
    server.arg(address.to_string()).arg("-cert").arg(directory.path("identity"));
    let child = server.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let server = Firecracker { child, directory };
    eventually("the server", || TcpStream::connect(address).ok());

    // By name, which a static program has to be able to look up.
    let url = format!("https://localhost:{}", address.port());
    let line = format!("verify-report report --fetch-cert --key-service {url}");
    let mut command = within(&server.directory, &line);
    // The environment may name a proxy.
    command.args(["--measurement", &"01".repeat(48)]).env_clear();
    fails(&mut command, 3, &["cannot fetch the VCEK", "invalid peer certificate"]);
}
