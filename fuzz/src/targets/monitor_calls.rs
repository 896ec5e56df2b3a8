//! A trustlet's traps. Those of the first step make a template. Whatever its forks do after that,
//! a new fork, or one that is reset, must find the template's memory as it was.

use hushfire_monitor::image::Image;
use hushfire_monitor::trustlet::{Finished, Registers, Stepped, Task, Trustlet};
use hushfire_protocol::mailbox::Outgoing;
use hushfire_protocol::trust::{Reach, Service, StoreAccess};
use hushfire_protocol::trustlet::*;
use hushfire_protocol::zygote::Index;

use crate::support::machine::{Board, Mock, answer};
use crate::support::vm::{CPUID, PROGRAM, call};
use crate::support::{join, operand, parties, parts, tagged};

const HEAP: u64 = 0x1f_c000;
const BASES: [u64; 8] = [0, HEAP, SPAN, LIBOS, STEP, LOG, IMAGE, OBJECTS.start];

// A trap is a call's number or one of these, and four operands.
const FAULT: u8 = 0xfe;
const ASK_CPUID: u8 = 0xff;
const TRAP_SIZE: usize = 17;

// A step starts with what is done to the trustlet before it.
const RESET: u8 = 1;
const PARK: u8 = 2;

pub fn seeds() -> Vec<Vec<u8>> {
    let trap = |kind: u8, operands: [[u8; 4]; 4]| tagged(&[kind], operands.as_flattened());
    let (number, pages) = (|it: u8| [0, 0, it, 0], |it: u8| [0, 12, it, 0]);
    let (zero, heap, span, zeros) = (number(0), [1, 0, 0, 0], [2, 0, 0, 0], [0, 0, 0xff, 0xff]);
    let ask = |call: Call, operands| trap(call as u8, operands);
    let map = ask(Call::Map, [heap, pages(8), number(3), zeros]);
    let write = ask(Call::Endpoint, [zero, zero, heap, number(99)]);
    let memory = [
        ask(Call::Map, [[1, 12, 4, 0], pages(2), number(3), pages(1)]),
        trap(FAULT, [[1, 12, 4, 0]; 4]),
        ask(Call::Copy, [zero, span, zero, zero]),
        ask(Call::Protect, [heap, pages(1), number(1), zero]),
        ask(Call::Discard, [heap, pages(2), zero, zero]),
        ask(Call::Swap, [zero, span, zero, zero]),
        ask(Call::Unmap, [heap, pages(1), zero, zero]),
        ask(Call::Create, [pages(1); 4]),
        trap(ASK_CPUID, [number(1); 4]),
    ];
    let outside = [
        ask(Call::Connect, [zero; 4]),
        ask(Call::Receive, [zero, zero, heap, number(99)]),
        ask(Call::Send, [zero, zero, heap, number(9)]),
        ask(Call::Store, [heap, zero, heap, number(9)]),
        ask(Call::Volume, [number(10), heap, heap, number(9)]),
    ];
    let seed = |traps: &[Vec<u8>]| {
        let first = [&[0][..], &map, &write].concat();
        join(&[first, tagged(&[0], &traps.concat()), tagged(&[PARK], &write), vec![RESET]])
    };
    vec![seed(&memory), seed(&outside)]
}

pub fn run(input: &[u8]) -> bool {
    let (board, mut steps) = (&mut Board::default(), parts(input));
    let (endpoints, service) = (vec!["a.example:1".into()], Some(Service::new(1, &[0; 32])));
    let reach = &Reach { store: StoreAccess::Write, endpoints, service };
    let task = |kind| Task { memory_mib: Some(8), reach, ..Task::bare(kind, 1) };
    let image = Image::new(&Index::parse(&parties::index()).unwrap()).unwrap();
    let first = with_machine(board, &[], |machine| Trustlet::new(machine, &PROGRAM, image));
    let Some([0, traps @ ..]) = steps.next() else { return false };
    let Some(template) = step(board, first.unwrap(), &task(StepKind::Load), traps).freeze() else {
        return false;
    };
    let task = &task(StepKind::Call);
    let fork = |board: &mut Board| with_machine(board, &[], |it| template.fork(it, &[]).unwrap());
    let look = |board: &mut Board, trustlet| -> Option<Finished> {
        let finish = [Call::Finish as u8, 0, 0, 0, 0, 1, 0, 0, 0, 0, 12, 8, 0, 0, 0, 0, 0];
        step(board, trustlet, task, &finish).result.ok()
    };
    let [first, mut trustlet, last] = [(); 3].map(|()| fork(board));
    let original = look(board, first);
    for (&before, traps) in steps.filter_map(<[u8]>::split_first) {
        if before == RESET {
            if let Some(clean) = template.reset(trustlet) {
                assert!(look(board, clean) == original, "a reset has left something");
            }
            trustlet = fork(board);
        } else if before == PARK
            && let Some(parked) = template.park(&mut trustlet)
        {
            let [one, other] = [(); 2].map(|()| {
                let clean = fork(board);
                with_machine(board, &[], |machine| parked.resume_in(clean, machine).unwrap())
            });
            assert!(look(board, one) == look(board, trustlet), "parking has lost something");
            trustlet = other;
        }
        trustlet = step(board, trustlet, task, traps).survivor.unwrap_or_else(|| fork(board));
    }
    assert!(look(board, last) == original, "a fork has changed its template");
    original.is_some()
}

fn step(board: &mut Board, trustlet: Trustlet, task: &Task, traps: &[u8]) -> Stepped {
    with_machine(board, traps, |machine| trustlet.step(machine, task))
}

/// After the last of `traps`, the trustlet finishes.
fn with_machine<T>(board: &mut Board, traps: &[u8], work: impl FnOnce(&mut Mock) -> T) -> T {
    let mut traps = traps.as_chunks::<TRAP_SIZE>().0.iter();
    let processor = &mut |registers: &mut Registers| {
        let Some([kind, operands @ ..]) = traps.next() else {
            return call(registers, Call::Finish as u64, [0; 4]);
        };
        let operands = std::array::from_fn(|index| operand(&BASES, operands.as_chunks().0[index]));
        match *kind {
            FAULT => Some(operands[0]),
            ASK_CPUID => {
                (registers.rip, registers.rax, registers.rcx) = (CPUID, operands[0], operands[1]);
                None
            }
            number => call(registers, number.into(), operands),
        }
    };
    // An errand succeeds, with as much data as it has room for, up to a limit.
    let host = &mut |_: &Outgoing, errand: &[u8]| {
        answer(tagged(&[0; 4], &vec![0x55; errand.get(4).map_or(0, |&room| room.into())]))
    };
    work(&mut Mock { board, host, processor })
}
