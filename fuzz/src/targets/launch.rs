//! A confidential VM's kernel, initrd and sizes. The boot verifier believes the manifest that comes
//! of them, so that must keep all that the verifier's `unsafe` code relies on.

use std::ops::Range;

use hushfire_protocol::layout::{BOOT_TABLE, HOLE, IDENTITY_TABLES, STAGING, WINDOW};
use hushfire_sev::{DEFAULT_C_BIT, LaunchPlan, LaunchSpec};

use crate::support::{join, kernels, parts};

pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |kernel| join(&[b"\x02\x00\x01\x00quiet".into(), b"initrd".into(), kernel]);
    [kernels::linux(), kernels::monitor(), kernels::vmlinux()].map(seed).into()
}

pub fn run(input: &[u8]) -> bool {
    let [&[vcpu_count, a, b, c, ref line @ ..], initrd, kernel] = Vec::from_iter(parts(input))[..]
    else {
        return false;
    };
    let memory_size = u64::from(u32::from_le_bytes([a, b, c, 0])) << 20;
    let spec = LaunchSpec {
        initrd: Some(initrd).filter(|it| !it.is_empty()),
        command_line: str::from_utf8(line).unwrap_or_default(),
        acpi_tables: Some(b"tables"),
        vcpu_count,
        ..LaunchSpec::new(b"verifier", kernel, memory_size, DEFAULT_C_BIT)
    };
    let Ok(plan) = LaunchPlan::new(&spec) else { return false };
    let manifest = plan.manifest();
    let spans = Vec::from_iter(manifest.spans().map(|span| span.start..span.end));
    let placed = Vec::from_iter(manifest.parts().map(|it| it.address..it.address + it.len));
    let staged = Vec::from_iter(manifest.parts().map(|it| it.staged_at..it.staged_at + it.len));
    assert_eq!(placed.len(), plan.parts().len());
    assert_apart([&spans[..], &[BOOT_TABLE..IDENTITY_TABLES, HOLE]].concat());
    assert!(placed.iter().all(|part| spans.iter().any(|span| holds(span, part))));
    assert!(placed.iter().any(|part| part.contains(&manifest.entry)));
    assert!(staged.iter().all(|part| holds(&(STAGING..WINDOW.end), part)));
    assert_apart(placed);
    assert_apart(staged);
    true
}

fn holds(outer: &Range<u64>, inner: &Range<u64>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}

fn assert_apart(mut ranges: Vec<Range<u64>>) {
    ranges.sort_by_key(|range| range.start);
    let bounds = ranges.iter().flat_map(|range| [range.start, range.end]);
    assert!(bounds.is_sorted(), "{ranges:x?}");
}
