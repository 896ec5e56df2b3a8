//! What each experiment measures.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{panic, thread};

use anyhow::{Result, ensure};
use hushfire_figures::{Basis, Figure, percentile};
use hushfire_images::{MONITOR, VERIFIER};
use hushfire_lab::Lab;
use hushfire_sev::{LaunchPlan, LaunchSpec};

use super::measured;
use crate::firecracker::stock_program;
use crate::linux::{Boot, Milestone, our_program, part};
use crate::sizes::resident;

type Experiment = fn(usize) -> Result<Figure>;

pub const ALL: [(&str, Experiment); 7] = [
    ("pre-encryption-model", pre_encryption_model),
    ("pre-encryption", pre_encryption),
    ("kernels", kernels),
    ("initrds", initrds),
    ("distribution", distribution),
    ("memory", memory),
    ("concurrency", concurrency),
];

/// The paper's section 3.1: the AMD-SP takes 256.65 ms for OVMF's mebibyte.
const AMD_SP_MS_PER_PAGE: f64 = 1.0;
const STAGES: [&str; 4] = ["VMM", "Pre-encryption", "Boot verifier", "Linux"];

fn initrd() -> PathBuf {
    part("initramfs.cpio")
}

/// The paper's figure 4.
fn pre_encryption_model(_: usize) -> Result<Figure> {
    let mut figure = measured("Time in the AMD-SP", "What it is given", &["At 1 ms a page"]);
    figure.basis = Basis::Model;
    let spec = LaunchSpec::new(VERIFIER, MONITOR, 256 << 20, hushfire_sev::c_bit(true));
    let pages_of = |path: PathBuf| fs::metadata(path).map(|it| it.len().div_ceil(4096) as usize);
    for (name, pages) in [
        ("Our launch", LaunchPlan::new(&spec)?.pages().len()),
        ("SEVeriFast's", 8),
        ("OVMF", 256),
        ("LZ4 bzImage", pages_of(part("bzImage"))?),
        ("vmlinux", pages_of(part("vmlinux"))?),
    ] {
        figure.add(format!("{name}, {pages} pages"), [pages as f64 * AMD_SP_MS_PER_PAGE]);
    }
    Ok(figure)
}

/// Each vCPU adds a page to the launch, and nothing else can.
fn pre_encryption(boots: usize) -> Result<Figure> {
    let mut figure = measured("Pre-encryption", "vCPUs, a page each", &["Median"]);
    for vcpus in [1, 2, 4, 8, 16, 32] {
        let boot = Boot::to_entry(&part("bzImage"), &initrd(), vcpus)?;
        let [start, done, _] = to_entry(&boot, boots)?;
        figure.add(vcpus, [done - start]);
    }
    Ok(figure)
}

/// The paper's figures 5, 10 and 11.
fn kernels(boots: usize) -> Result<Figure> {
    let mut figure = measured("Boot time by kernel", "Kernel", &STAGES);
    for (name, kernel) in [
        ("Small, LZ4", part("bzImage")),
        ("Small, zstd", part("bzImage.zstd")),
        ("Small, gzip", part("bzImage.gzip")),
        ("Small, vmlinux", part("vmlinux")),
        ("Debian's cloud kernel", Lab::kernel_directory()?.join("vmlinuz")),
    ] {
        figure.add(with_size(name, &kernel)?, stages(&kernel, &initrd(), boots)?);
    }
    Ok(figure)
}

/// The paper's figure 5.
fn initrds(boots: usize) -> Result<Figure> {
    let mut figure = measured("Boot time by initrd", "Initrd", &STAGES);
    let packed = tempfile::NamedTempFile::new()?;
    for (name, program, flags) in [
        ("Uncompressed", "cat", "-u"),
        ("LZ4", "lz4", "-l9c"),
        ("zstd", "zstd", "-9c"),
        ("gzip", "gzip", "-9c"),
    ] {
        let mut command = Command::new(program);
        command.arg(flags).stdin(File::open(initrd())?).stdout(File::create(&packed)?);
        ensure!(command.status()?.success(), "{program} failed");
        figure
            .add(with_size(name, packed.path())?, stages(&part("bzImage"), packed.path(), boots)?);
    }
    Ok(figure)
}

/// The paper's figure 9, with four times as many boots as the other experiments have.
fn distribution(boots: usize) -> Result<Figure> {
    let (names, vms): (Vec<_>, Vec<_>) = contenders()?.into_iter().unzip();
    let mut times = vec![Vec::new(); vms.len()];
    for _ in 0..4 * boots {
        for (boot, times) in vms.iter().zip(&mut times) {
            times.push(boot.start()?.time_to(Milestone::Init)?);
        }
    }
    let mut figure = measured("Time to init", "Percentile", &names);
    for percent in [1, 10, 25, 50, 75, 90, 99] {
        figure.add(percent, times.iter_mut().map(|it| percentile(it, percent)).collect::<Vec<_>>());
    }
    Ok(figure)
}

/// The paper's section 6.3. On hardware, a guest's private memory is not the process's.
fn memory(_: usize) -> Result<Figure> {
    let mut figure = measured("Memory at init, the guest's included", "VM", &["Resident"]);
    figure.unit = "MiB";
    for (name, boot) in contenders()? {
        let mut running = boot.start()?;
        running.time_to(Milestone::Init)?;
        figure.add(name, [resident(running.id())? as f64 / f64::from(1 << 20)]);
    }
    Ok(figure)
}

/// The paper's figure 12.
fn concurrency(_: usize) -> Result<Figure> {
    let mut figure = measured("Time to init", "VMs started at once", &["Median"]);
    let boot = Boot::confidential(&part("bzImage"), &initrd(), 1)?;
    for count in [1, 5, 10, 20, 50] {
        let times = thread::scope(|scope| {
            let run = || boot.start()?.time_to(Milestone::Init);
            let threads: Vec<_> = (0..count).map(|_| scope.spawn(run)).collect();
            let ends = threads.into_iter().map(|thread| thread.join());
            ends.map(|end| end.unwrap_or_else(|it| panic::resume_unwind(it))).collect::<Result<_>>()
        });
        figure.add(count, [median(times?)]);
    }
    Ok(figure)
}

fn contenders() -> Result<Vec<(&'static str, Boot)>> {
    let kernel = part("bzImage");
    let mut all = vec![
        ("Confidential", Boot::confidential(&kernel, &initrd(), 1)?),
        ("Plain", Boot::plain(our_program()?, &kernel, &initrd())?),
    ];
    if let Some(stock) = stock_program() {
        all.push(("Stock Firecracker", Boot::plain(stock, &kernel, &initrd())?));
    }
    Ok(all)
}

/// The length of each of the [`STAGES`], from the median time of its end.
fn stages(kernel: &Path, initrd: &Path, boots: usize) -> Result<[f64; 4]> {
    let [start, done, entry] = to_entry(&Boot::to_entry(kernel, initrd, 1)?, boots)?;
    let [init] = medians(&Boot::confidential(kernel, initrd, 1)?, [Milestone::Init], boots)?;
    Ok([start, done - start, entry - done, init - entry])
}

fn to_entry(boot: &Boot, boots: usize) -> Result<[f64; 3]> {
    use Milestone::*;
    medians(boot, [PreEncryptionStart, PreEncryptionDone, KernelEntry], boots)
}

fn medians<const N: usize>(boot: &Boot, ends: [Milestone; N], boots: usize) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..boots {
        let mut running = boot.start()?;
        for (milestone, times) in ends.into_iter().zip(&mut times) {
            times.push(running.time_to(milestone)?);
        }
    }
    Ok(times.map(median))
}

fn median(mut times: Vec<Duration>) -> f64 {
    percentile(&mut times, 50)
}

fn with_size(name: &str, file: &Path) -> Result<String> {
    Ok(format!("{name}, {:.1} MB", fs::metadata(file)?.len() as f64 / 1e6))
}
