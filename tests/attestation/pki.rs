//! A stand-in for AMD, whose certificates and lists OpenSSL encodes and signs.

use std::collections::HashMap;
use std::fs;
use std::process::Command;
use std::sync::LazyLock;

use hushfire_client::Amd;
use hushfire_sev::{Certificate, Expected, Product, Report, RevocationList, Roots};
use p384::ecdsa::signature::Signer;
use p384::ecdsa::{Signature, SigningKey};
use p384::pkcs8::DecodePrivateKey;

use crate::common::succeeds;
use crate::harness::Directory;

pub const CHIP_ID: [u8; 64] = [0xc1; 64];
/// Boot loader 3, TEE 1, SNP 24 and microcode 219, as Milan orders them.
pub const TCB: [u8; 8] = [3, 1, 0, 0, 0, 0, 24, 219];
/// Certificates last for this many days, and lists for a tenth of that.
pub const DAYS: u64 = 100;

const PSS: &str = "-sigopt rsa_padding_mode:pss -sigopt rsa_pss_saltlen:48";
const AMD: &str = "-addext 1.3.6.1.4.1.3704.1";
const LIST_SETTINGS: &str = "[list]
database = index
[whole]
crlNumber = ASN1:INTEGER:1
[partial]
deltaCRL = critical,ASN1:INTEGER:1
";

static FILES: LazyLock<HashMap<String, Vec<u8>>> = LazyLock::new(|| {
    let directory = Directory::new().with("settings", LIST_SETTINGS);
    let openssl = |line: String| {
        let mut command = Command::new("openssl");
        succeeds(command.args(line.split_whitespace()).current_dir(directory.path("")));
    };
    let issue = |file: &str, name: &str, issuer: &str, rest: &str| {
        let issuer = match issuer {
            "" => String::new(),
            _ => format!("-CA {issuer}.pem -CAkey {issuer}.key"),
        };
        openssl(format!(
            "req -config /dev/null -x509 -subj /CN={name} -days {DAYS} -sha384 {PSS} {issuer} \
             -noenc -keyout {file}.key -out {file}.pem {rest}"
        ));
    };
    for (file, name, issuer, serial) in [
        ("ark", "ARK-Milan", "", 0x10),
        ("ask", "SEV-Milan", "ark", 0x11),
        ("asvk", "SEV-VLEK-Milan", "ark", 0x12),
        ("old-ask", "SEV-Milan", "ark", 0x13),
        ("false-ark", "ARK-Milan", "", 0x10),
        ("false-asvk", "SEV-VLEK-Milan", "false-ark", 0x12),
        ("genoa-ark", "ARK-Genoa", "", 0x20),
    ] {
        let rest =
            format!("-newkey rsa:1024 -set_serial {serial} -addext basicConstraints=CA:TRUE");
        issue(file, name, issuer, &rest);
    }

    let versions = [(1, TCB[0]), (2, TCB[1]), (3, TCB[6]), (8, TCB[7])];
    let versions = versions.map(|(part, it)| format!("{AMD}.3.{part}=ASN1:INTEGER:{it}")).join(" ");
    let chip = format!("{AMD}.4=DER:{}", hex::encode(CHIP_ID));
    let provider = format!("{AMD}.5=ASN1:IA5STRING:cloud.example");
    for (file, name, issuer, holder) in [
        ("vcek", "SEV-VCEK", "ask", &chip),
        ("old-vcek", "SEV-VCEK", "old-ask", &chip),
        ("vlek", "SEV-VLEK", "asvk", &provider),
        ("false-vlek", "SEV-VLEK", "false-asvk", &provider),
    ] {
        let key = "-newkey ec -pkeyopt ec_paramgen_curve:P-384 -set_serial 0";
        issue(file, name, issuer, &format!("{key} {versions} {holder}"));
    }

    for (file, root, revoked, extent) in [
        ("clean", "ark", "13", "whole"),
        ("ask-revoked", "ark", "11", "whole"),
        ("asvk-revoked", "ark", "12", "whole"),
        ("partial", "ark", "13", "partial"),
        ("false", "false-ark", "13", "whole"),
        ("genoa", "genoa-ark", "13", "whole"),
    ] {
        let entry = format!("R\t491231000000Z\t250101000000Z\t{revoked}\tunknown\t/CN=any\n");
        fs::write(directory.path("index"), entry).unwrap();
        openssl(format!(
            "ca -config settings -name list -gencrl -crlexts {extent} -crldays {} -md sha384 {PSS} \
             -cert {root}.pem -keyfile {root}.key -out {file}.crl",
            DAYS / 10
        ));
    }
    let files = fs::read_dir(directory.path("")).unwrap().map(Result::unwrap);
    files.map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap())).collect()
});

pub fn file(name: &str) -> &'static [u8] {
    &FILES[name]
}

/// Believes the stand-in's root, and holds the named certificates and lists.
pub fn amd(files: &[&str]) -> Amd {
    let certificate = |name| Certificate::parse_all(file(name)).unwrap().remove(0);
    let roots = Roots::other(Product::Milan, certificate("ark.pem"), certificate("ask.pem"));
    let mut amd = Amd { roots, ..Amd::default() };
    for name in files {
        if name.ends_with(".crl") {
            amd.lists.extend(RevocationList::parse_all(file(name)).unwrap());
        } else {
            amd.add_certificates(file(name)).unwrap();
        }
    }
    amd
}

/// What [`report`] meets.
pub fn expected() -> Expected {
    Expected { host_data: Some([3; 32]), ..Expected::new([1; 48], [2; 64]) }
}

/// A Milan chip's report, with `changes` at their offsets, signed with the named key.
pub fn report(key: &str, changes: &[(usize, &[u8])]) -> Report {
    let holder: (usize, &[u8]) =
        if key.ends_with("vlek") { (0x48, &[4]) } else { (0x1a0, &CHIP_ID) };
    let fields: [(usize, &[u8]); 10] = [
        (0, &[3]),
        (0x0a, &[3]),
        (0x34, &[1]),
        (0x50, &[2; 64]),
        (0x90, &[1; 48]),
        (0xc0, &[3; 32]),
        (0x180, &TCB),
        (0x188, &[0x19, 1, 1]),
        (0x1f0, &TCB),
        holder,
    ];
    let mut bytes = [0; 1184];
    for (offset, value) in fields.iter().chain(changes) {
        bytes[*offset..][..value.len()].copy_from_slice(value);
    }
    let key = SigningKey::from_pkcs8_pem(str::from_utf8(file(&format!("{key}.key"))).unwrap());
    let signature: Signature = key.unwrap().sign(&bytes[..0x2a0]);
    for (offset, mut scalar) in
        [(0x2a0, signature.r().to_bytes()), (0x2e8, signature.s().to_bytes())]
    {
        scalar.reverse();
        bytes[offset..][..48].copy_from_slice(&scalar);
    }
    Report::parse(&bytes).unwrap()
}
