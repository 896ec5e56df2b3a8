//! The guest images, built from this workspace and embedded.
//!
//! The same commit and compiler give the same bytes in any directory.

/// The boot verifier, as it is measured.
pub static VERIFIER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/verifier.bin"));

/// The monitor's bzImage: the nucleus and the unpacker, then the monitor and library OS in LZ4.
pub static MONITOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/monitor.bzImage"));

#[cfg(test)]
mod tests {
    use std::process::Command;

    /// Ordinary KVM raises no #VC, so only a scan can find what would raise one on hardware.
    #[test]
    fn trusted_code_never_executes_cpuid() {
        for (binary, known) in
            [("boot-verifier", "sha256rnds2"), ("nucleus", "iretq"), ("monitor", "aesenc")]
        {
            let file = format!("{}/{binary}", env!("OUT_DIR"));
            let listing = Command::new("objdump").args(["-d", &file]).output().unwrap().stdout;
            let listing = String::from_utf8(listing).unwrap();
            let mnemonics = listing.lines().filter_map(|line| line.split('\t').nth(2));
            let mnemonics: Vec<_> = mnemonics.filter_map(|it| it.split(' ').next()).collect();
            assert!(mnemonics.iter().any(|it| it.ends_with(known)), "{binary} was not read");
            assert!(!mnemonics.contains(&"cpuid"), "{binary}");
        }
    }
}
