//! What the host plans for one entry into the guest: a deed, and the moments to wait for first.

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::ghcb::{Field, USAGE, VALID_BITMAP};
use hushfire_protocol::mailbox::{CHUNK_SIZE, Incoming};

use crate::events::{Event, UNDEFINED_OPCODE, every_event};
use crate::scene::Scene;

const PAGE: u64 = PAGE_SIZE as u64;
const MARKS: [usize; 2] = [offset_of!(Incoming, expired), offset_of!(Incoming, is_wanted)];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    /// The guest is about to touch this shared page.
    Touching(u64),
    /// A function is about to run.
    InFunction,
    After(Duration),
    /// One more instruction has run.
    Stepped,
}

#[derive(Clone, Copy, Debug)]
pub enum Deed {
    /// Changes the byte at this address, or changes it back.
    Flip(u64),
    /// The same, before the guest starts to read and again at the moment.
    FlipTwice(u64),
    /// Sets the field at this offset in [`Incoming`].
    Mark(usize),
    /// Interrupts a function as a deadline does, perhaps with a mark.
    Tick(Option<usize>),
    Inject(Event),
    /// Writes this word at this offset in the GHCB.
    Ghcb(usize, u64),
    /// Takes the page of the instruction, or else of the stack.
    TakePage {
        of_code: bool,
    },
    /// Leaves the vCPU where it is, and runs another.
    Yield,
}

#[derive(Debug)]
pub struct Trick {
    /// The last comes first.
    pub moments: Vec<Moment>,
    pub deed: Deed,
}

/// What the guest is about to do.
pub struct Entry {
    /// The shared memory that it will copy.
    pub data: Range<u64>,
    pub is_booting: bool,
    pub may_run_function: bool,
}

impl Trick {
    pub fn draw(entry: &Entry, scene: &mut Scene) -> Option<Self> {
        let Entry { data, is_booting, may_run_function } = entry;
        let now = |deed| Some(Self { moments: Vec::new(), deed });
        let in_function = |deed, scene: &mut Scene| {
            let delay = (scene.is_timed && scene.dice.bool()).then(|| delay(scene));
            Some(Self { moments: [Moment::InFunction].into_iter().chain(delay).collect(), deed })
        };
        let anywhere =
            |deed, scene: &mut Scene| Some(Self { moments: any_moments(entry, scene), deed });
        let (kinds, mark) =
            (if scene.rules.can_inject { 14 } else { 10 }, MARKS[scene.dice.usize(..2)]);
        match scene.dice.u8(..kinds) {
            0 if !data.is_empty() => now(Deed::Flip(scene.dice.u64(data.clone()))),
            1 | 2 if !data.is_empty() => {
                let (page, address) = (any_page(data, scene), scene.dice.u64(data.clone()));
                let is_twice = address < page && scene.dice.bool();
                let deed = if is_twice { Deed::FlipTwice(address) } else { Deed::Flip(address) };
                Some(Self { moments: vec![Moment::Touching(page)], deed })
            }
            3 if *may_run_function => in_function(Deed::Mark(mark), scene),
            4 | 5 if *may_run_function => {
                in_function(Deed::Tick((scene.dice.u8(..4) > 0).then_some(mark)), scene)
            }
            6 if !is_booting => {
                let fields = [Field::ExitInfo1, Field::ExitInfo2, Field::Rax].map(|it| it as usize);
                let offset =
                    scene.dice.choice([&fields[..], &[VALID_BITMAP, USAGE - 4]].concat())?;
                now(Deed::Ghcb(offset, scene.dice.u64(..) | 1))
            }
            // With events these mostly end the VM, and the next takes a boot.
            7 | 10 if scene.rules.can_inject && scene.dice.bool() => None,
            // The verifier's page is its IDT too, and software KVM cannot wait for that.
            7 if *is_booting && !scene.rules.can_inject => None,
            7 => anywhere(Deed::TakePage { of_code: scene.dice.bool() }, scene),
            8 | 9 => {
                let mut trick = anywhere(Deed::Yield, scene)?;
                // A step may end under a lock, and only a timer stops the vCPU that spins for it.
                trick.moments.retain(|&it| scene.is_timed || it != Moment::Stepped);
                Some(trick)
            }
            10 => anywhere(Deed::Inject(any_event(scene)), scene),
            11.. if *may_run_function => in_function(Deed::Inject(any_event(scene)), scene),
            _ => None,
        }
    }
}

/// Changes one field of a request's header.
pub fn lie_in_header(incoming: &mut Incoming, Scene { dice, .. }: &mut Scene) {
    let (len, chunks) = (incoming.len, dice.u64(1..3 * CHUNK_SIZE as u64));
    match dice.u8(..7) {
        0 | 1 => incoming.operation = (incoming.operation + dice.u32(1..20)) % 20,
        2 | 3 => {
            incoming.len =
                [len ^ 1, len.wrapping_sub(16), len + chunks, 1 << 28, !len][dice.usize(..5)]
        }
        4 | 5 => {
            incoming.tsc_khz = [0, 1, u64::MAX, dice.u64(..) >> dice.u32(..64)][dice.usize(..4)]
        }
        _ => dice.fill(&mut incoming.tenant),
    }
}

fn any_moments(entry: &Entry, scene: &mut Scene) -> Vec<Moment> {
    let steps = if scene.rules.can_inject { (1 << scene.dice.u32(..8)) - 1 } else { 0 };
    let mut moments = vec![Moment::Stepped; scene.dice.usize(..=steps)];
    moments.extend(match scene.dice.u8(..8) {
        0..3 if scene.is_timed => Some(delay(scene)),
        0..6 if entry.may_run_function => Some(Moment::InFunction),
        0..7 if !entry.data.is_empty() => Some(Moment::Touching(any_page(&entry.data, scene))),
        _ => None,
    });
    moments
}

/// A third each are interrupts, exceptions, and the two exceptions that the guest has a use for.
fn any_event(Scene { dice, .. }: &mut Scene) -> Event {
    const PAGE_FAULT: u8 = 14;
    const VMM_COMMUNICATION: u8 = 29;
    let third = dice.u8(..3);
    let events = every_event().filter(|event| match *event {
        Event::Interrupt(_) => third == 0,
        // KVM may drop it, so it could not be counted.
        Event::Exception(VMM_COMMUNICATION, _) => false,
        Event::Exception(UNDEFINED_OPCODE | PAGE_FAULT, _) => third == 1,
        Event::Exception(..) => third == 2,
    });
    dice.choice(Vec::from_iter(events)).unwrap()
}

fn any_page(data: &Range<u64>, scene: &mut Scene) -> u64 {
    scene.dice.u64(data.clone()) / PAGE * PAGE
}

fn delay(scene: &mut Scene) -> Moment {
    let least = 10 << scene.dice.u32(..6);
    Moment::After(Duration::from_micros(scene.dice.u64(least..2 * least)) * scene.rules.slowness)
}
