//! Compiles one guest binary, with a Cargo of its own.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use elf::ElfBytes;
use elf::abi::{PF_W, PF_X};
use elf::endian::LittleEndian;
use elf::segment::ProgramHeader;
use hushfire_protocol::trustlet::{EXECUTE, Program, READ, Segment, WRITE};
use zerocopy::IntoBytes;

const TARGET: &str = "x86_64-unknown-linux-gnu";

/// A guest binary.
pub struct Guest {
    /// The binary's name, which is its package's without `hushfire-`.
    pub name: &'static str,
    /// The Cargo profile.
    pub profile: &'static str,
    /// The address of its first byte.
    pub base: u64,
    /// The alignment of its code, constants and data.
    pub grain: usize,
}

impl Guest {
    /// Returns the ELF file.
    pub fn build(&self, target_dir: &Path) -> Vec<u8> {
        let Self { name, profile, base, grain } = self;
        let workspace = Path::new("../..").canonicalize().expect("the workspace exists");
        let cargo_home = PathBuf::from(env::var_os("CARGO_HOME").expect("Cargo sets CARGO_HOME"));
        let flags = [
            "--cfg=sha2_backend_soft=\"compact\"".into(),
            format!("-Ctarget-feature=+bmi1,+bmi2{}", self.vector_features()),
            // Paths end up in panic locations, and must not depend on the machine.
            format!("--remap-path-prefix={}=", workspace.display()),
            format!("--remap-path-prefix={}=", cargo_home.display()),
        ];
        let link = format!(
            "-Wl,-Ttrusted-monitor/freestanding/link.ld,--defsym=BASE={base},--defsym=GRAIN={grain}"
        );

        let mut cargo = Command::new(env::var_os("CARGO").expect("Cargo sets CARGO"));
        // The host's settings (Clippy, coverage, profile overrides) must not change the images.
        for (key, _) in env::vars_os() {
            let inherited = ["CARGO_PROFILE_", "CARGO_BUILD_", "CARGO_INCREMENTAL", "RUSTC_W"];
            if inherited.iter().any(|prefix| key.to_string_lossy().starts_with(prefix)) {
                cargo.env_remove(key);
            }
        }
        let status = cargo
            .current_dir(&workspace)
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .args(["rustc", "--locked", "--features=guest", "--target", TARGET])
            .args(["--package", &format!("hushfire-{name}"), "--bin", name, "--profile", profile])
            .args(["--config", "paths=['trusted-monitor/cpufeatures']", "--target-dir"])
            .arg(target_dir)
            .args(["--", "-Clink-arg=-nostdlib", "-Clink-arg=-static", "-Clink-arg=-Wl,-znorelro"])
            .arg(format!("-Clink-arg={link}"))
            .args(self.code_model())
            .status()
            .expect("Cargo runs");
        assert!(status.success(), "the guest binary `{name}` did not build");
        fs::read(target_dir.join(TARGET).join(profile).join(name)).expect("Cargo built the binary")
    }

    /// They let AES-GCM be inlined. The other guests leave the wide registers alone.
    fn vector_features(&self) -> &'static str {
        if self.name == "monitor" { ",+aes,+pclmulqdq,+avx2" } else { "" }
    }

    /// Absolute addresses make smaller code, but reach only the first 2 GiB.
    fn code_model(&self) -> &'static [&'static str] {
        if self.base < 1 << 31 { &["-Crelocation-model=static"] } else { &["-Clink-arg=-no-pie"] }
    }
}

fn parse(file: &[u8]) -> ElfBytes<'_, LittleEndian> {
    ElfBytes::minimal_parse(file).expect("the linker wrote an ELF file")
}

fn segments(file: &[u8]) -> Vec<ProgramHeader> {
    let segments = parse(file).segments().expect("an executable has segments");
    segments.iter().filter(|segment| segment.p_memsz > 0).collect()
}

/// The library OS's ELF file as a [`Program`], and the bytes of its segments.
pub fn program(file: &[u8]) -> Vec<u8> {
    let (headers, mut bytes) = (segments(file), Vec::new());
    let segments = headers.iter().map(|it| {
        bytes.extend(&file[it.p_offset as usize..][..it.p_filesz as usize]);
        let permission = |flag, bit| if it.p_flags & flag == 0 { 0 } else { bit };
        let permissions = READ | permission(PF_W, WRITE) | permission(PF_X, EXECUTE);
        Segment { address: it.p_vaddr, len: it.p_memsz, stored_len: it.p_filesz, permissions }
    });
    let segments = Vec::from_iter(segments)[..].try_into().expect("link.ld makes three segments");
    [Program { entry: parse(file).ehdr.e_entry, segments }.as_bytes(), &bytes].concat()
}

/// The bytes of an ELF file as they lie in memory, zero-initialised data included.
pub fn flatten(file: &[u8]) -> Vec<u8> {
    let segments = segments(file);
    let mut image = Vec::new();
    for segment in &segments {
        let start = (segment.p_vaddr - segments[0].p_vaddr) as usize;
        image.resize(start, 0);
        image.extend(&file[segment.p_offset as usize..][..segment.p_filesz as usize]);
        image.resize(start + segment.p_memsz as usize, 0);
    }
    image
}
