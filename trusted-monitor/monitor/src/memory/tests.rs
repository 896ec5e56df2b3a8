//! Address spaces against a model that copies everything.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

use fastrand::Rng;
use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::layout::GIB;
use hushfire_protocol::trustlet::{EXECUTE, LIBOS, READ, SPAN, USER_SPACE, WRITE, ZEROS};
use hushfire_protocol::zygote::BLOCK_SIZE;

use super::{AddressSpace, Change, Page, Refused, Source, UserAddress};
use crate::ending::{Abort, Ending};
use crate::mock::{IMAGE_BLOCKS, Mock};

const PAGE: u64 = PAGE_SIZE as u64;
const PAGES: u64 = 48;
/// The pages in play straddle tables at every level.
const BASE: u64 = 512 * GIB - PAGES / 2 * PAGE;
const IMAGE_SIZE: u64 = (IMAGE_BLOCKS * BLOCK_SIZE) as u64;

/// One page, of which only the first byte is watched.
#[derive(Clone, Copy)]
struct Modelled {
    permissions: u64,
    original: u8,
    now: u8,
}

struct Pair {
    space: AddressSpace,
    model: BTreeMap<u64, Modelled>,
}

impl Pair {
    fn fork(&self) -> Self {
        Self { space: self.space.fork(true).unwrap(), model: self.model.clone() }
    }

    fn change_at_random(&mut self, mock: &Mock, random: &mut Rng) {
        let first = random.u64(..PAGES);
        let pages = first..random.u64(first..PAGES) + 1;
        let permissions = [0, READ, READ | WRITE, WRITE, READ | EXECUTE][random.usize(..5)];
        let offset = random.u64(..IMAGE_SIZE / PAGE - PAGES) * PAGE;
        let change = match random.u8(..7) {
            0 | 1 => Change::Map(permissions, Source::Zeros),
            2 | 3 => Change::Map(permissions, Source::Image(offset)),
            4 => Change::Protect(permissions),
            5 => Change::Discard,
            _ => Change::Unmap,
        };
        let (start, len) = (UserAddress(BASE + first * PAGE), (pages.end - first) * PAGE);
        let result = self.space.change(start, len, change).unwrap();
        let has_gap = pages.clone().any(|page| !self.model.contains_key(&page));
        if matches!(change, Change::Protect(_)) && has_gap {
            return assert_eq!(result, Err(Refused));
        }
        assert_eq!(result, Ok(()));
        for page in pages {
            match (change, self.model.get_mut(&page)) {
                (Change::Map(_, source), _) => {
                    let original = match source {
                        Source::Zeros => 0,
                        Source::Image(at) => mock.contents[(at + (page - first) * PAGE) as usize],
                    };
                    self.model.insert(page, Modelled { permissions, original, now: original });
                }
                (Change::Protect(_), Some(modelled)) => modelled.permissions = permissions,
                (Change::Discard, Some(modelled)) => modelled.now = modelled.original,
                _ => drop(self.model.remove(&page)),
            }
        }
    }

    fn write_at_random(&mut self, mock: &mut Mock, random: &mut Rng) {
        let (page, byte) = (random.u64(..PAGES), random.u8(..));
        let address = UserAddress(BASE + page * PAGE);
        let result = self.space.write(mock, address, &[byte]);
        match self.model.get_mut(&page).filter(|it| it.permissions & WRITE != 0) {
            Some(modelled) => modelled.now = result.map(|()| byte).unwrap(),
            None => assert_eq!(result, Err(Ending::Segfault(address))),
        }
    }

    fn check(&mut self, mock: &mut Mock, pages: impl Iterator<Item = u64>) {
        for page in pages {
            let (address, mut byte) = (UserAddress(BASE + page * PAGE), [0]);
            let expected = self.model.get(&page).filter(|it| it.permissions != 0).map(|it| it.now);
            let found = self.space.read(mock, address, &mut byte).map(|()| byte[0]);
            assert_eq!(found, expected.ok_or(Ending::Segfault(address)), "page {page}");
        }
        self.space.tables().assert_isolated();
    }

    fn act_at_random(&mut self, mock: &mut Mock, random: &mut Rng, may_change: bool) {
        for _ in 0..random.u8(..30) {
            match random.u8(..4) {
                0 if may_change => self.change_at_random(mock, random),
                1 => self.check(mock, [random.u64(..PAGES)].into_iter()),
                _ => self.write_at_random(mock, random),
            }
        }
    }
}

#[test]
fn forks_are_apart_and_a_reset_forgets_everything() {
    let (mut mock, mut resets) = (Mock::new(), 0);
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let mut zygote = Pair { space: mock.space(), model: BTreeMap::new() };
        zygote.act_at_random(&mut mock, random, true);
        let mut template = zygote.fork();
        template.act_at_random(&mut mock, random, true);

        let (mut used, mut sibling) = (template.fork(), template.fork());
        for _ in 0..4 {
            let may_change = random.bool();
            used.act_at_random(&mut mock, random, may_change);
            sibling.act_at_random(&mut mock, random, true);
            let written = used.space.written_pages();
            if used.space.reset(&template.space) {
                (used.model, resets) = (template.model.clone(), resets + 1);
            } else {
                used = template.fork();
                used.space.prepare_to_write(&mut mock, &written).unwrap();
            }
        }
        for mut pair in [used, sibling, template.fork(), zygote.fork()] {
            pair.check(&mut mock, 0..PAGES);
        }
    }
    assert!(resets > 60, "only {resets} resets were in place");
}

#[test]
fn a_difference_makes_a_used_fork_read_as_the_parked_one() {
    let mut mock = Mock::new();
    for seed in 0..60 {
        let random = &mut Rng::with_seed(seed);
        let mut template = Pair { space: mock.space(), model: BTreeMap::new() };
        template.act_at_random(&mut mock, random, true);
        let [mut parked, mut other] = [template.fork(), template.fork()];
        parked.act_at_random(&mut mock, random, false);
        other.act_at_random(&mut mock, random, false);

        assert!(other.space.reset(&template.space));
        for (at, bytes) in parked.space.difference(&template.space).unwrap().runs() {
            other.space.write(&mut mock, at, bytes).unwrap();
        }
        other.model = parked.model.clone();
        other.check(&mut mock, 0..PAGES);
        parked.change_at_random(&mock, random);
        assert!(parked.space.difference(&template.space).is_none());
    }
}

#[test]
fn a_space_is_charged_for_its_pages_and_tables_while_it_has_them() {
    const TABLES: u64 = 3 * 2 * PAGE;
    let mut mock = Mock::new();
    let (mut space, at, len) = (mock.space(), UserAddress(GIB), 32 * PAGE);
    for _ in 0..3 {
        space.change(at, len, Change::Map(WRITE, Source::Zeros)).unwrap().unwrap();
        space.write(&mut mock, at, &[1; 32 * PAGE_SIZE]).unwrap();
        space.change(at, len, Change::Protect(0)).unwrap().unwrap();
        assert_eq!(space.size(), TABLES + len);
    }
    space.change(at, len, Change::Unmap).unwrap().unwrap();
    assert_eq!(space.size(), TABLES);
}

#[test]
fn no_change_reaches_outside_user_space_or_the_image() {
    let mut space = Mock::new().space();
    let zeros = Change::Map(READ, Source::Zeros);
    let refused: Vec<(u64, u64, Change)> = Vec::from([
        (0, PAGE, zeros),
        (BASE, 0, zeros),
        (BASE + 1, PAGE, zeros),
        (BASE, PAGE + 1, zeros),
        (USER_SPACE.end - PAGE, 2 * PAGE, zeros),
        (u64::MAX - PAGE + 1, PAGE, Change::Unmap),
        (BASE, u64::MAX - PAGE + 1, Change::Discard),
        (BASE, PAGE, Change::Map(8, Source::Zeros)),
        (BASE, PAGE, Change::Map(READ, Source::Image(1))),
        (BASE, 2 * PAGE, Change::Map(READ, Source::Image(IMAGE_SIZE - PAGE))),
        (BASE, 2 * PAGE, Change::Map(READ, Source::Image(u64::MAX - PAGE + 1))),
    ]);
    for (start, len, change) in refused {
        let result = space.change(UserAddress(start), len, change);
        assert_eq!(result, Ok(Err(Refused)), "{start:#x} {len:#x} {change:?}");
    }
    // A whole span at once takes no time.
    assert_eq!(space.change(UserAddress(SPAN), SPAN + PAGE, zeros), Ok(Err(Refused)));
    assert_eq!(space.change(UserAddress(SPAN), SPAN, zeros), Ok(Ok(())));
}

#[test]
fn regions_are_limited_but_can_always_be_freed() {
    let mut space = Mock::new().space();
    let mut apply = |number: u64, change| {
        space.change(UserAddress(BASE + 2 * number * PAGE), PAGE, change).unwrap().is_ok()
    };
    let zeros = Change::Map(READ, Source::Zeros);
    assert_eq!((0..20_000).take_while(|&number| apply(number, zeros)).count(), 16_384);
    assert!(apply(0, Change::Unmap) && apply(0, zeros));
}

#[test]
fn a_changed_block_aborts_and_is_never_kept() {
    let mut mock = Mock::new();
    let (mut space, at, mut byte) = (mock.space(), UserAddress(BASE), [0]);
    let change = Change::Map(READ, Source::Image(3 * BLOCK_SIZE as u64));
    space.change(at, PAGE, change).unwrap().unwrap();

    mock.contents[4 * BLOCK_SIZE - 1] ^= 1;
    assert_eq!(space.read(&mut mock, at, &mut byte), Err(Abort::Block(3).into()));
    mock.contents[4 * BLOCK_SIZE - 1] ^= 1;
    assert_eq!(space.read(&mut mock, at, &mut byte), Ok(()));
    assert_eq!(byte[0], mock.contents[3 * BLOCK_SIZE]);
}

impl Pair {
    /// Takes in what tells `new` from `base`, as another monitor would.
    fn follow(&mut self, new: &Self, base: &Self) {
        let delta = new.space.delta(&base.space).unwrap();
        self.space.reshape(&delta.regions, &delta.discarded).unwrap().unwrap();
        for (address, page) in delta.written.into_iter().zip(delta.pages) {
            self.space.place(address, page.copy().unwrap()).unwrap().unwrap();
        }
        self.model = new.model.clone();
    }
}

#[test]
fn the_deltas_of_a_running_space_make_a_copy_read_the_same() {
    let mut mock = Mock::new();
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let [mut base, mut copy] =
            [(); 2].map(|()| Pair { space: mock.space(), model: BTreeMap::new() });
        let mut running = base.fork();
        for _ in 0..6 {
            running.act_at_random(&mut mock, random, true);
            let checkpoint =
                Pair { space: running.space.checkpoint().unwrap(), model: running.model.clone() };
            assert!(!running.space.is_near(&checkpoint.space));
            running.act_at_random(&mut mock, random, true);
            copy.follow(&checkpoint, &base);
            copy.fork().check(&mut mock, 0..PAGES);
            base = checkpoint;
        }
        // Writes find the right permissions.
        for mut pair in [running, copy] {
            pair.act_at_random(&mut mock, random, false);
            pair.check(&mut mock, 0..PAGES);
        }
    }
}

#[test]
fn a_forged_delta_maps_nothing_outside_user_space_or_its_regions() {
    let mut space = Mock::new().space();
    for region in [
        [USER_SPACE.end, PAGE, READ, ZEROS],
        [u64::MAX - PAGE + 1, PAGE, READ, ZEROS],
        [BASE, PAGE, READ, IMAGE_SIZE],
        [BASE, PAGE, 8, ZEROS],
    ] {
        assert_eq!(space.reshape(&[region], &[]), Ok(Err(Refused)));
    }
    assert_eq!(space.reshape(&[[BASE, PAGE, READ, ZEROS]], &[u64::MAX]), Ok(Ok(())));
    for address in [BASE + 1, BASE + PAGE, u64::MAX - PAGE + 1] {
        assert_eq!(space.place(address, Page::zeroed().unwrap()), Ok(Err(Refused)));
    }
}

#[test]
fn spans_are_apart_after_copies_and_swaps_and_all_their_memory_comes_back() {
    const SPANS: u64 = 4;
    let mut mock = Mock::new();
    for seed in 0..40 {
        let random = &mut Rng::with_seed(seed);
        let mut pair = Pair { space: mock.space(), model: BTreeMap::new() };
        let mut waiting = [(); SPANS as usize].map(|()| BTreeMap::new());
        for _ in 0..20 {
            pair.act_at_random(&mut mock, random, true);
            let (span, is_copy) = (random.u64(1..SPANS), random.bool());
            pair.space.move_spans([0, span * SPAN].map(UserAddress), is_copy).unwrap();
            match is_copy {
                true => waiting[span as usize] = pair.model.clone(),
                false => core::mem::swap(&mut waiting[span as usize], &mut pair.model),
            }
            pair.check(&mut mock, 0..PAGES);
            // This visits every table that is recorded as ours.
            pair.space.written_pages();
        }
        for span in 0..SPANS {
            pair.space.move_spans([SPANS * SPAN, span * SPAN].map(UserAddress), true).unwrap();
        }
        assert_eq!(pair.space.size(), 0, "seed {seed}");
    }
}

#[test]
fn only_whole_spans_of_the_program_move_and_nothing_lands_below_user_space() {
    let mut space = Mock::new().space();
    let low = Change::Map(READ, Source::Zeros);
    space.change(UserAddress(SPAN), PAGE, low).unwrap().unwrap();
    for spans in
        [[0, 0], [0, PAGE], [0, LIBOS], [LIBOS, 0], [SPAN, 0], [0, 0u64.wrapping_sub(SPAN)]]
    {
        for is_copy in [false, true] {
            assert_eq!(space.move_spans(spans.map(UserAddress), is_copy), Err(Refused));
        }
    }
}
