//! A container image's layers. No entry may lie outside the root, or beneath a link.

use tar::{Builder, EntryType, Header};

use crate::support::{join, parts};

/// A part is a kind of entry as tar has it, a path, this byte and a target. An empty one ends a layer.
const BEFORE_TARGET: u8 = b'>';

pub fn seeds() -> Vec<Vec<u8>> {
    let layers = "5usr/lib,2lib>usr/lib,0lib/a,1b>lib/a,,0usr/.wh..wh..opq,0.wh.b,0lib/../c";
    vec![join(&Vec::from_iter(layers.split(',').map(Vec::from)))]
}

pub fn run(input: &[u8]) -> bool {
    let entries = Vec::from_iter(parts(input));
    let layers: Option<Vec<_>> = entries.split(|it| it.is_empty()).map(archive).collect();
    layers.is_some_and(|it| hushfire_client::zygote::fuzzing::stack(&it))
}

fn archive(entries: &[&[u8]]) -> Option<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for entry in entries {
        let [kind @ b'0'..=b'7', ref names @ ..] = **entry else { return None };
        let names = names.splitn(2, |&byte| byte == BEFORE_TARGET);
        // The library would refuse the most telling names in a header.
        archive.append_pax_extensions(["path", "linkpath"].into_iter().zip(names)).unwrap();
        let mut header = Header::new_ustar();
        header.set_entry_type(EntryType::new(kind));
        header.set_size(0);
        archive.append_data(&mut header, "name", &[][..]).unwrap();
    }
    archive.into_inner().ok()
}
