//! `hushfire verify-report`: every check of an attestation report, for any SNP guest.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use clap::{ArgGroup, Args};
use hushfire_client::{Error, Evidence};
use hushfire_sev::{Expected, LaunchDigest, Report, ReportError};
use hushfire_vmm::config::VmConfig;
use hushfire_vmm::input::{self, Input};
use x509_cert::der::DateTime;

use crate::failure::Failure;
use crate::trust::{TrustArgs, hex_bytes};
use crate::{measure, terminal};

/// Check an attestation report, and print what it says
#[derive(Args)]
#[command(group = ArgGroup::new("launch").required(true))]
pub struct VerifyReport {
    /// The report, as binary or hex, or a monitor's answer to GET /monitor/attestation
    report: PathBuf,
    /// The launch digest to expect
    #[arg(long, value_name = "HEX", group = "launch", value_parser = hex_bytes::<48>)]
    measurement: Option<LaunchDigest>,
    /// Expect the launch digest, and any host data, of this VM configuration
    #[arg(long, value_name = "FILE", group = "launch")]
    config: Option<PathBuf>,
    /// The 64 bytes that the guest must have bound, such as your nonce
    #[arg(long, value_name = "HEX", value_parser = hex_bytes::<64>)]
    report_data: Option<[u8; 64]>,
    /// The 32 bytes that the host must have bound
    #[arg(long, value_name = "HEX", value_parser = hex_bytes::<32>)]
    host_data: Option<[u8; 32]>,
    /// Check dates as of this time, such as 2026-06-30T12:00:00Z, and not as of now
    #[arg(long, value_name = "TIME", value_parser = time)]
    at: Option<SystemTime>,
    #[command(flatten)]
    trust: TrustArgs,
}

impl VerifyReport {
    pub fn execute(self) -> Result<(), Failure> {
        let report = read_report(&self.report)?;
        let expected = self.expected()?;
        let now = self.at.unwrap_or_else(SystemTime::now);
        let endorsement = self.trust.root()?.verify(&report, &expected, now)?;

        let key = endorsement.as_ref().map(|endorsement| endorsement.key());
        let mut lines = vec![
            ("Signed by", key.map_or("the simulator".into(), ToString::to_string)),
            ("Measurement", hex::encode(report.digest())),
            ("Policy", format!("{:#x}", report.policy())),
            ("Report data", hex::encode(report.report_data())),
            ("Host data", hex::encode(report.host_data())),
        ];
        lines.extend(key.map(|key| ("TCB", key.tcb().to_string())));
        self.warn_of_gaps();
        let lines: String = lines.iter().map(|(name, it)| format!("{name:<12} {it}\n")).collect();
        terminal::result(lines.as_bytes())
    }

    fn expected(&self) -> Result<Expected, Failure> {
        let (digest, configured_host_data) = match (self.measurement, &self.config) {
            (Some(digest), _) => (digest, None),
            (None, path) => {
                let path = path.as_ref().expect("one of the two is required");
                let config = VmConfig::from_file(path).map_err(Failure::usage)?;
                let sev = config.snp().filter(|sev| sev.host_data.is_some());
                let host_data = sev.map(|sev| sev.host_data()).transpose();
                (measure::digest(&config)?, host_data.map_err(Failure::usage)?)
            }
        };
        Ok(Expected {
            digest,
            report_data: self.report_data,
            host_data: self.host_data.or(configured_host_data),
            tcb_floor: self.trust.min_tcb.unwrap_or_default().into(),
        })
    }

    fn warn_of_gaps(&self) {
        if self.trust.simulate {
            return terminal::warn_of_simulation();
        }
        for (is_checked, gap) in [
            (self.report_data.is_some(), "the report may be old: give --report-data"),
            (self.trust.min_tcb.is_some(), "any firmware was accepted: give --min-tcb"),
            (self.trust.checks_revocation(), "revocation was not checked: give --crl"),
        ] {
            if !is_checked {
                terminal::note(gap);
            }
        }
    }
}

fn read_report(path: &Path) -> Result<Report, Failure> {
    let file = Input::new("report", path);
    let bytes = file.read_small()?;
    let digits = input::text(&bytes).map(|text| text.split_whitespace().collect::<String>());
    let from_hex = digits.and_then(|it| hex::decode(it.strip_prefix("0x").unwrap_or(&it)).ok());
    let evidence = Evidence::parse(&bytes).ok().map(|evidence| evidence.report);
    Report::parse(&from_hex.or(evidence).unwrap_or(bytes)).map_err(|error| match error {
        ReportError::Size(_) => file.invalid(format_args!("{error} (as binary or hex)")).into(),
        _ => Error::from(error).into(),
    })
}

fn time(text: &str) -> Result<SystemTime, &'static str> {
    text.parse().map(|it: DateTime| it.to_system_time()).or(Err("write it as 2026-06-30T12:00:00Z"))
}
