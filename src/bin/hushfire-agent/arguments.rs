//! The command line.

use std::str::FromStr;

use hex::FromHex;
use hushfire_protocol::trust::BrokerId;

use crate::connection::Address;

xflags::xflags! {
    /// Attests a confidential Linux guest. Exits 2 on bad usage, and 3 on any other failure.
    cmd hushfire-agent {
        /// Get a secret from a broker, and write it to standard output.
        cmd get {
            /// The secret's name.
            required name: String
            /// IP:PORT, or vsock:PORT for a port of the host.
            required --broker address: Address
            /// What `hushfire broker key` printed. Take it from the command line or the initrd.
            required --broker-key key: BrokerId
        }
        /// Print an attestation report, in hex.
        cmd report {
            /// The 64 bytes for it to bind, in hex. The default is zeros.
            optional --report-data hex: ReportData
        }
    }
}

#[derive(Debug)]
pub struct ReportData(pub [u8; 64]);

impl FromStr for ReportData {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        FromHex::from_hex(text).map(Self).or(Err("it must be 128 hex digits"))
    }
}
