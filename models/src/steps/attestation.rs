//! Monitors, their reports, and `Root::attest`.

use crate::symbolic::*;
use crate::variant::{Guard, Variant};

/// The firmware on which the host can take a guest over.
pub const BROKEN: u8 = 1;
/// The firmware on which it cannot.
pub const SOUND: u8 = 2;
/// The launch digests of the release that deployments list, and of the host's own code.
const LISTED: u8 = 0;
const UNLISTED: u8 = 1;

/// The private keys of `MonitorKeys::generate`.
pub fn signing_key(monitor: u8) -> Term {
    nth("signing key", monitor)
}

pub fn sealing_key(monitor: u8) -> Term {
    nth("sealing key", monitor)
}

fn chip() -> Term {
    nth("chip key", 0)
}

/// Two public keys, and a report that may bind them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Evidence {
    pub signing: Term,
    pub sealing: Term,
    pub report: Term,
}

impl Evidence {
    /// `Monitor::attest`, in an honest monitor.
    pub fn of(monitor: u8) -> Self {
        Self::new([signing_key(monitor), sealing_key(monitor)], chip(), LISTED, SOUND)
    }

    /// The host's own: other code, the right code on broken firmware, and a simulated VM.
    pub fn rogues() -> [Self; 3] {
        [(chip(), UNLISTED, SOUND), (chip(), LISTED, BROKEN), (own("chip key"), LISTED, SOUND)]
            .map(|it| Self::new(["signing key", "sealing key"].map(own), it.0, it.1, it.2))
    }

    fn new(keys: [Term; 2], root: Term, digest: u8, firmware: u8) -> Self {
        let [signing, sealing] = keys.map(public);
        let data = hash("report data", &[signing, sealing]);
        let report = sign(root, record("report", &[number(digest), number(firmware), data]));
        Self { signing, sealing, report }
    }

    pub fn term(self) -> Term {
        record("evidence", &[self.signing, self.sealing, self.report])
    }

    pub fn parse(term: Term) -> Self {
        let [signing, sealing, report] = term.fields();
        Self { signing, sealing, report }
    }

    /// `Root::attest`, for a deployment with this `floor`.
    pub fn is_accepted(self, floor: u8, variant: Variant) -> bool {
        let [digest, firmware, data] = self.report.body().fields();
        let keys = || hash("report data", &[self.signing, self.sealing]);
        variant.passes(Guard::ReportSignature, self.report.is_signed_by(public(chip())))
            && variant.passes(Guard::LaunchDigest, digest.value() == LISTED)
            && variant.passes(Guard::TcbFloor, firmware.value() >= floor)
            && variant.passes(Guard::ReportData, data == keys())
    }
}

/// A host with its own monitors and this many honest ones. To boot one later would gain it nothing.
///
/// Also gives all that it can present as evidence: each report with each two keys.
pub fn boot(monitors: u8) -> (Host, Vec<Evidence>) {
    let mut host = Host::default();
    let booted: Vec<_> = (0..monitors).map(Evidence::of).chain(Evidence::rogues()).collect();
    host.learn(booted.iter().map(|it| it.term()));
    let reports = booted.iter().map(|it| it.report).collect();
    let choices = [host.public_keys("signing key"), host.public_keys("sealing key"), reports];
    (host, product("evidence", &choices).into_iter().map(Evidence::parse).collect())
}

/// Those that pass at this `floor`.
pub fn accepted(all: &[Evidence], floor: u8, variant: Variant) -> Vec<Evidence> {
    all.iter().copied().filter(|it| it.is_accepted(floor, variant)).collect()
}
