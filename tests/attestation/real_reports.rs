//! Reports that AMD's hardware signed. They lie in `../shared/snp-vectors`, beside the checkout.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, SystemTime};

use hushfire_client::Amd;
use hushfire_sev::{Expected, Report, Signer, Tcb};

use crate::common::{fails, hushfire, succeeds, text};
use crate::harness::Directory;
use crate::mock::Mock;
use crate::pki;

/// When every VCEK among them is in date.
const AT: &str = "2027-01-01T00:00:00Z";
const AT_SINCE_1970: Duration = Duration::from_secs(1_798_761_600);

/// Reads a file, or returns from the test if it is absent.
macro_rules! vector {
    ($name:expr) => {{
        let places = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
        let mut files = places.map(|place| place.join("shared/snp-vectors").join($name));
        match files.find_map(|path| std::fs::read(path).ok()) {
            Some(bytes) => bytes,
            None => return crate::harness::skip(&format!("../shared/snp-vectors lacks {}", $name)),
        }
    }};
}

/// Each generation's name, report, certificate, and TCB from FMC to microcode.
macro_rules! generations {
    () => {
        [
            (
                "Milan",
                hex::decode(vector!("report_milan.hex").trim_ascii()).unwrap(),
                vector!("vcek_milan.der"),
                [0, 3, 0, 8, 115],
            ),
            (
                "Genoa",
                vector!("genoa_attestation_report.bin"),
                vector!("genoa_vcek.pem"),
                [0, 10, 0, 23, 84],
            ),
            (
                "Turin",
                vector!("turin_attestation_report.bin"),
                vector!("turin_vcek.pem"),
                [1, 1, 1, 4, 81],
            ),
        ]
    };
}

/// A directory with the files `report` and `cert`.
struct Files(Directory, String);

impl Files {
    fn new(report: &[u8], certificate: &[u8]) -> Self {
        let directory = Directory::new().with("report", report).with("cert", certificate);
        Self(directory, hex::encode(&report[0x90..0xc0]))
    }

    fn with(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        Self(self.0.with(name, contents), self.1)
    }

    fn verify_at(&self, time: &str, arguments: &str) -> Command {
        let mut command = hushfire(["verify-report", "report", "--measurement", &self.1]);
        command.args(["--at", time]).args(arguments.split_whitespace());
        command.current_dir(self.0.path("")).env("XDG_CACHE_HOME", self.0.path("cache"));
        command
    }

    fn verify(&self, arguments: &str) -> Command {
        self.verify_at(AT, arguments)
    }
}

#[test]
fn each_generation_passes_at_its_own_tcb_and_no_higher() {
    for (product, report, certificate, tcb) in generations!() {
        let files = Files::new(&report, &certificate);
        let parts = ["fmc", "boot_loader", "tee", "snp", "microcode"].into_iter().zip(tcb);
        let floor: Vec<_> = parts.clone().map(|(part, it)| format!("{part}={it}")).collect();
        let (data, host) = (hex::encode(&report[0x50..0x90]), hex::encode(&report[0xc0..0xe0]));
        let all = format!("--min-tcb {} --report-data {data} --host-data {host}", floor.join(","));
        let said = succeeds(&mut files.verify(&format!("--cert cert {all}")));
        assert!(said.contains(&format!("the VCEK of the {product} chip")), "{said}");

        for (part, version) in parts {
            let arguments = format!("--cert cert --min-tcb {part}={}", version + 1);
            fails(&mut files.verify(&arguments), 3, &["TCB floor"]);
        }
    }
}

#[test]
fn no_byte_of_a_report_can_change() {
    let now = SystemTime::UNIX_EPOCH + AT_SINCE_1970;
    for (product, report, certificate, _) in generations!() {
        let mut amd = Amd::default();
        amd.add_certificates(&certificate).unwrap();
        let endorsement = amd.roots.endorse(&amd.keys[0], &[], now).unwrap();
        // Against its own claims, so that only the signature's checks can refuse it.
        let verify = |bytes: &[u8]| {
            let report = Report::parse(bytes)?;
            let (digest, tcb_floor) = (*report.digest(), Tcb::default());
            let expected = Expected { digest, report_data: None, host_data: None, tcb_floor };
            report.verify(&expected, Signer::Chip(&endorsement))
        };
        assert_eq!(verify(&report), Ok(()));
        for offset in 0..report.len() {
            let mut changed = report.clone();
            changed[offset] ^= 1 << (offset % 8);
            assert!(verify(&changed).is_err(), "{product}, {offset:#x}");
        }
    }
}

#[test]
fn a_refusal_has_its_cause_and_exit_status() {
    let (report, der) = (vector!("report_milan.hex"), vector!("vcek_milan.der"));
    let mut report = hex::decode(report.trim_ascii()).unwrap();
    let replaced = |from: &[u8], to: &[u8]| {
        let (at, mut der) = (memchr::memmem::find(&der, from).unwrap(), der.clone());
        der[at..][..to.len()].copy_from_slice(to);
        der
    };
    let files = (Files::new(&report, &der).with("turin", vector!("turin_vcek.pem")))
        .with("renamed", replaced(b"SEV-VCEK", b"SEV-FAKE"))
        .with("genoa", replaced(b"SEV-Milan", b"SEV-Genoa"))
        .with("paris", replaced(b"SEV-Milan", b"SEV-Paris"))
        .with("list", pki::file("clean.crl"));
    for (arguments, status, cause) in [
        ("", 3, "--cert"),
        ("--simulate", 3, "not simulated"),
        ("--cert turin", 3, "another chip"),
        ("--cert renamed", 3, "not signed by AMD"),
        ("--cert genoa", 3, "not signed by AMD"),
        ("--cert paris", 3, "SEV-Paris"),
        ("--cert cert --crl list", 3, "the revocation list is"),
        (&format!("--cert cert --report-data {}", "11".repeat(64)), 3, "report data"),
        (&format!("--cert cert --host-data {}", "11".repeat(32)), 3, "host data"),
        ("--cert cert --host-data 11", 2, "64 hex digits"),
        ("--cert cert --simulate", 2, "--simulate"),
        ("--cert cert --config vm.json", 2, "--config"),
        ("--cert report", 2, "X.509 certificate"),
        ("--cert cert --crl cert", 2, "X.509 revocation list"),
        ("--cert missing", 2, "missing"),
    ] {
        fails(&mut files.verify(arguments), status, &[cause]);
    }
    for time in ["2019-01-01T00:00:00Z", "2031-01-01T00:00:00Z"] {
        fails(&mut files.verify_at(time, "--cert cert"), 3, &["valid only"]);
    }
    let files = Files(files.0, "00".repeat(48));
    fails(&mut files.verify("--cert cert"), 3, &["launch digest"]);
    report[4] ^= 1;
    let files = files.with("report", &report);
    fails(&mut files.verify("--cert cert"), 3, &["signature is not valid"]);
    fails(&mut files.with("report", &report[1..]).verify("--cert cert"), 2, &["1183"]);
}

#[test]
fn files_are_read_however_they_were_saved() {
    let (report, pem) = (vector!("genoa_attestation_report.bin"), text(&vector!("genoa_vcek.pem")));
    let mut files = Files::new(&report, pem.as_bytes());
    let clean = succeeds(&mut files.verify("--cert cert"));

    let lines: String = report.chunks(30).map(|line| hex::encode_upper(line) + "\n").collect();
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\r', "").replace('\n', "\r\n"));
    let utf16 = |text: &str| windows(text).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants: [(Vec<u8>, Vec<u8>); 4] = [
        (hex::encode(&report).into(), pem.trim().into()),
        (windows(&lines).into(), windows(&pem).into()),
        (utf16(&lines), utf16(&pem)),
        (lines.clone().into(), format!("My chip\n{pem}\n\n{pem}").into()),
    ];
    for (report, certificate) in variants {
        files = files.with("report", report).with("cert", certificate);
        assert_eq!(succeeds(&mut files.verify("--cert cert")), clean);
    }
    for broken in ["", "\n", &pem[..500]] {
        files = files.with("cert", broken);
        fails(&mut files.verify("--cert cert"), 2, &["X.509"]);
    }
}

#[test]
fn a_vcek_is_fetched_when_asked_for_and_only_once() {
    let mock = Mock::start();
    for (product, report, certificate, [fmc, loader, tee, snp, microcode]) in generations!() {
        let (len, fmc) =
            if product == "Turin" { (8, &*format!("fmcSPL={fmc}&")) } else { (64, "") };
        let target = format!(
            "/vcek/v1/{product}/{}?{fmc}blSPL={loader}&teeSPL={tee}&snpSPL={snp}&ucodeSPL={microcode}",
            hex::encode(&report[0x1a0..][..len])
        );
        let list = format!("/vcek/v1/{product}/crl");
        mock.answer(&target, &certificate).answer(&list, pki::file("clean.crl"));
        let files = Files::new(&report, b"");
        let verify = |arguments| files.verify(&format!("--key-service {} {arguments}", mock.url));

        fails(&mut verify(""), 3, &["--fetch-cert"]);
        assert_eq!(mock.requests(), [""; 0]);
        succeeds(&mut verify("--fetch-cert"));
        fails(&mut verify("--fetch-cert --fetch-crl"), 3, &["the revocation list is"]);
        assert_eq!(mock.requests(), [target, list]);
    }
}
