//! An attestation report, as it is or signed by a chip. None may pass that was changed, or that is
//! for another VM, chip or privilege level, or that lets the host debug.

use std::sync::LazyLock;

use hushfire_sev::{Endorsement, Report, Signer};

use crate::support::amd::{self, CHIP_ID, REPORT, SIGNATURE_OFFSET};
use crate::support::parties::{LAUNCH_DIGEST, simulated_report};
use crate::support::tagged;

const OF_CHIP: u8 = 0;
const OF_SIMULATOR: u8 = 1;
const TO_SIGN: u8 = 2;
const DEBUG: u64 = 1 << 19;

static SIMULATED: LazyLock<Vec<u8>> = LazyLock::new(|| simulated_report([2; 64]).into());
static ENDORSEMENT: LazyLock<Endorsement> = LazyLock::new(|| {
    let mut believer = amd::believer();
    believer.add_certificates(&amd::certify(amd::vcek())).unwrap();
    believer.roots.endorse(&believer.keys[0], &[], amd::now()).unwrap()
});

pub fn seeds() -> Vec<Vec<u8>> {
    let fields = tagged(&[TO_SIGN], &REPORT[..SIGNATURE_OFFSET]);
    vec![tagged(&[OF_CHIP], &*REPORT), tagged(&[OF_SIMULATOR], &SIMULATED), fields]
}

pub fn run(input: &[u8]) -> bool {
    let chip = Signer::Chip(&ENDORSEMENT);
    let (bytes, signer, genuine) = match *input {
        [OF_CHIP, ref bytes @ ..] => (bytes, chip, Some(&REPORT[..])),
        [OF_SIMULATOR, ref bytes @ ..] => (bytes, Signer::Simulator, Some(&SIMULATED[..])),
        [TO_SIGN, ref fields @ ..] => (&amd::sign_report(fields)[..], chip, None),
        _ => return false,
    };
    let Ok(report) = Report::parse(bytes) else { return false };
    assert_eq!(report.to_bytes(), bytes);
    assert!(report.products().iter().all(|&it| bytes[0x1a0..].starts_with(report.chip_id(it))));
    if report.verify(&amd::expected(), signer).is_err() {
        return false;
    }
    // A host can have the chip's ID left as zeros.
    let is_of_chip = [CHIP_ID, [0; 64]].iter().any(|id| bytes[0x1a0..].starts_with(id));
    assert!(genuine.map_or(is_of_chip, |genuine| genuine == bytes));
    assert_eq!((&bytes[0x50..0x90], &bytes[0x90..0xc0]), (&[2; 64][..], &LAUNCH_DIGEST[..]));
    assert_eq!((&bytes[0x30..0x34], report.policy() & DEBUG), (&[0; 4][..], 0));
    true
}
