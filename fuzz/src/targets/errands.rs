//! What a VMM asks of the node's gateway. All that is stored must count against the quota.

use std::io::Read;

use hushfire_protocol::errand::{Errand, Verb};
use hushfire_protocol::volume::{Block, CATALOGUE, Order};
use zerocopy::{FromBytes, IntoBytes};

use crate::support::{connection, join, parts, tagged};

const QUOTA: u64 = 32 << 10;

pub fn seeds() -> Vec<Vec<u8>> {
    let errand = |verb, data: &[u8]| {
        tagged(Errand { verb, room: 9, subject: 0, amount: 0 }.as_bytes(), data)
    };
    let block = |number| Block { tenure: 1, number };
    let order = |verb, number, data: &[u8]| {
        let order = Order { volume: [1; 32], tenure: 1, block: block(number) };
        errand(verb, &tagged(order.as_bytes(), data))
    };
    let id = &[2; 32];
    let file = [errand(Verb::Write, b"file"), errand(Verb::Commit, id), errand(Verb::Read, id)];
    let volume = [
        order(Verb::Mount, 0, b""),
        order(Verb::Put, 1, b"block"),
        order(Verb::Put, CATALOGUE, b"catalogue"),
        order(Verb::Save, CATALOGUE, block(1).as_bytes()),
        order(Verb::Mount, 0, b""),
        order(Verb::Saved, 0, b""),
        order(Verb::Get, 1, b""),
    ];
    vec![join(&file), join(&volume)]
}

/// Each part is an errand. It is accepted if each is answered with success.
pub fn run(input: &[u8]) -> bool {
    // The fuzzer must not choose a host to look up or to connect to.
    if parts(input).any(|it| it.starts_with(Verb::Connect.as_bytes())) {
        return false;
    }
    let frames = parts(input).flat_map(|it| tagged((it.len() as u32).as_bytes(), it));
    let (mut vmm, gateway) = connection(&Vec::from_iter(frames));
    hushfire_node::fuzzing::serve(&gateway, QUOTA);

    let mut answers = Vec::new();
    let _ = vmm.read_to_end(&mut answers);
    let mut rest = &answers[..];
    parts(input).all(|_| match <[u32; 2]>::read_from_prefix(rest) {
        Ok(([len, 0], _)) => rest.split_off(..4 + len as usize).is_some(),
        _ => false,
    })
}
