//! What a trustlet has asked to have mapped, whether or not it has touched it.

use alloc::vec::Vec;
use core::ops::Range;

use hushfire_protocol::PAGE_SIZE;
use hushfire_protocol::trustlet::{EXECUTE, READ, SPAN, USER_SPACE, WRITE, ZEROS};
use rangemap::RangeMap;

/// Bounds the monitor's own memory that one trustlet can tie up.
const MAX_REGIONS: usize = 16_384;

/// The arguments of a change are wrong.
#[derive(Debug, PartialEq, Eq)]
pub struct Refused;

/// What a page holds before it is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Zeros.
    Zeros,
    /// The zygote image's contents, from this offset on.
    Image(u64),
}

/// As the trustlet protocol writes it.
impl From<u64> for Source {
    fn from(source: u64) -> Self {
        if source == ZEROS { Self::Zeros } else { Self::Image(source) }
    }
}

/// A change to a range of addresses. Permissions are those of the trustlet protocol.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Replaces the range with new pages that have these permissions.
    Map(u64, Source),
    /// Removes the range.
    Unmap,
    /// Gives the range these permissions.
    Protect(u64),
    /// Returns the range's pages to their source.
    Discard,
}

/// A run of pages that are alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Region {
    pub permissions: u64,
    /// Offset minus address, which stays the same when a region is split or joined.
    image_shift: Option<u64>,
}

impl Region {
    pub fn is_writable(&self) -> bool {
        self.permissions & WRITE != 0
    }

    pub fn source(&self, address: u64) -> Source {
        self.image_shift.map_or(Source::Zeros, |shift| Source::Image(address.wrapping_add(shift)))
    }
}

#[derive(Clone, Default)]
pub(super) struct Regions(RangeMap<u64, Region>);

impl Regions {
    /// The region around `address`, if it allows any access.
    pub fn accessible(&self, address: u64) -> Option<(Range<u64>, Region)> {
        let (range, region) = self.0.get_key_value(&address)?;
        (region.permissions != 0).then(|| (range.clone(), *region))
    }

    /// Checks a change and records it. Returns the range, which lies within user space.
    pub fn apply(
        &mut self,
        (start, len): (u64, u64),
        change: Change,
        image_size: u64,
    ) -> Result<Range<u64>, Refused> {
        // Even an unmapping can split a region, but one that starts with its region cannot.
        let may_split = !matches!(change, Change::Unmap)
            || self.0.get_key_value(&start).is_some_and(|(region, _)| region.start < start);
        // One change to many copies of a span would copy all their tables before any limit is checked.
        if may_split && self.0.len() >= MAX_REGIONS || len > SPAN {
            return Err(Refused);
        }
        self.apply_any((start, len), change, image_size)
    }

    /// Copies the first span's regions over the second's, or else swaps them.
    pub fn move_spans(&mut self, [one, other]: [u64; 2], is_copy: bool) -> Result<(), Refused> {
        // Either end of either span may split a region. This also bounds the lists below.
        let room = MAX_REGIONS.checked_sub(self.0.len() + 4).ok_or(Refused)?;
        let moved = |from: u64, to: u64| -> Vec<_> {
            let (span, shift) = (from..from + SPAN, to.wrapping_sub(from));
            let moved = self.0.overlapping(&span).map(|(range, region)| {
                let [start, end] = [range.start.max(span.start), range.end.min(span.end)];
                let image_shift = region.image_shift.map(|it| it.wrapping_sub(shift));
                (start - from + to..end - from + to, Region { image_shift, ..*region })
            });
            moved.collect()
        };
        let (there, back) =
            (moved(one, other), if is_copy { Vec::new() } else { moved(other, one) });
        let is_too_low = there.iter().chain(&back).any(|it| it.0.start < USER_SPACE.start);
        if is_too_low || is_copy && there.len() > room {
            return Err(Refused);
        }
        self.0.remove(other..other + SPAN);
        if !is_copy {
            self.0.remove(one..one + SPAN);
        }
        self.0.extend(there.into_iter().chain(back));
        Ok(())
    }

    /// Each region's start, length, permissions and source.
    pub fn list(&self) -> impl Iterator<Item = [u64; 4]> {
        self.0.iter().map(|(&Range { start, end }, region)| {
            let source = region.image_shift.map_or(ZEROS, |shift| start.wrapping_add(shift));
            [start, end - start, region.permissions, source]
        })
    }

    /// The other end of [`Regions::list`].
    pub fn from_list(list: &[[u64; 4]], image_size: u64) -> Result<Self, Refused> {
        // The last change that was allowed may have split one in three.
        let list = (list.len() <= MAX_REGIONS + 2).then_some(list).ok_or(Refused)?;
        list.iter().try_fold(Self::default(), |mut regions, &[start, len, permissions, source]| {
            let change = Change::Map(permissions, Source::from(source));
            regions.apply_any((start, len), change, image_size).map(|_| regions)
        })
    }

    /// What to do to the pages in these regions, for them to be in the `new` ones.
    pub fn changes_to<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = (Range<u64>, Change)> {
        self.0.iter().flat_map(|(old, before)| {
            let changed =
                new.0.overlapping(old).filter(|it| it.1.permissions != before.permissions);
            let changed = changed.map(|(range, region)| {
                let both = range.start.max(old.start)..range.end.min(old.end);
                (both, Change::Protect(region.permissions))
            });
            changed.chain(new.0.gaps(old).map(|gap| (gap, Change::Unmap)))
        })
    }

    pub fn at(&self, address: u64) -> Option<Region> {
        self.0.get(&address).copied()
    }

    fn apply_any(
        &mut self,
        (start, len): (u64, u64),
        change: Change,
        image_size: u64,
    ) -> Result<Range<u64>, Refused> {
        let aligned = |value: u64| value.is_multiple_of(PAGE_SIZE as u64);
        let within = |start: u64, end: u64| {
            aligned(start) && start.checked_add(len).is_some_and(|stop| stop <= end)
        };
        let allowed = |permissions: u64| permissions & !(READ | WRITE | EXECUTE) == 0;
        if !(len > 0 && aligned(len) && start >= USER_SPACE.start && within(start, USER_SPACE.end))
        {
            return Err(Refused);
        }
        let range = start..start + len;
        match change {
            Change::Map(permissions, source) if allowed(permissions) => {
                let image_shift = match source {
                    Source::Zeros => None,
                    Source::Image(at) if within(at, image_size) => Some(at.wrapping_sub(start)),
                    Source::Image(_) => return Err(Refused),
                };
                self.0.insert(range.clone(), Region { permissions, image_shift });
            }
            Change::Protect(permissions)
                if allowed(permissions) && self.0.gaps(&range).next().is_none() =>
            {
                let mut next = start;
                while let Some((part, &region)) = self.0.get_key_value(&next) {
                    let end = part.end.min(range.end);
                    self.0.insert(next..end, Region { permissions, ..region });
                    if end == range.end {
                        break;
                    }
                    next = end;
                }
            }
            Change::Unmap => self.0.remove(range.clone()),
            Change::Discard => {}
            Change::Map(..) | Change::Protect(_) => return Err(Refused),
        }
        Ok(range)
    }
}
