//! `hushfire doctor`: what this host can do, and how to get the rest. It installs nothing.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use clap::Args;
use hushfire_client::zygote;
use hushfire_lab::{Emulator, Lab};
use kvm_ioctls::Kvm;

use crate::failure::Failure;
use crate::terminal;

/// Say what this host can do, and how to get the rest
#[derive(Args)]
pub struct Doctor {
    /// The CPython to check
    #[arg(long, value_name = "PATH", default_value = zygote::DEFAULT_PYTHON)]
    python: PathBuf,
}

/// What was found, or why not and what to do about it.
type Finding = Result<String, String>;

impl Doctor {
    pub fn execute(self) -> Result<(), Failure> {
        let (snp, kvm, lab, python) = (snp(), kvm(), lab(), python(&self.python));
        let mut report = String::new();
        for (name, finding) in
            [("SEV-SNP", &snp), ("KVM", &kvm), ("Lab", &lab), ("Python", &python)]
        {
            report += &match finding {
                Ok(detail) => format!("{name:<8} yes  {detail}\n"),
                Err(advice) => format!("{name:<8} no   {advice}\n"),
            };
        }
        let verdict = match (python.is_ok(), snp.is_ok(), kvm.is_ok(), lab.is_ok()) {
            (false, ..) => "No function can run here without Python.",
            (_, true, ..) => {
                "Functions can run protected: hushfire run FILE --fetch-cert --min-tcb VERSIONS"
            }
            (_, _, true, _) => "Functions can run, unprotected: hushfire run FILE --simulate",
            (.., true) => "Functions can run, unprotected and slowly: hushfire run FILE --simulate",
            _ => "No function can run here without KVM or the lab.",
        };
        terminal::result(format!("{report}\n{verdict}").as_bytes())
    }
}

fn snp() -> Finding {
    let kvm = hushfire_host::kvm().ok().and_then(|()| Kvm::new().ok());
    hushfire_sev::probe(&kvm.ok_or("it needs KVM")?).map_err(|error| error.to_string())?;
    Ok("KVM offers SNP guests, and /dev/sev is open to this user".into())
}

fn kvm() -> Finding {
    let Err(error) = hushfire_host::kvm() else { return Ok("/dev/kvm is usable".into()) };
    let advice = match error.kind() {
        ErrorKind::PermissionDenied => "run `sudo usermod -aG kvm \"$USER\"` and log in again",
        _ => {
            "turn on virtualisation in the firmware (in a VM, nested virtualisation), \
             or give a container `--device /dev/kvm`"
        }
    };
    Err(format!("cannot use /dev/kvm: {error}; {advice}"))
}

fn lab() -> Finding {
    Emulator::find().map_err(|error| error.to_string())?;
    let kernel = if Lab::is_downloaded() {
        "its kernel is in the cache"
    } else {
        "its kernel is downloaded on first use, which takes Debian 12 or 13"
    };
    Ok(format!("QEMU can emulate a machine with KVM; {kernel}"))
}

fn python(command: &Path) -> Finding {
    let executable = zygote::find_python(command).map_err(|error| error.to_string())?;
    Ok(executable.display().to_string())
}
