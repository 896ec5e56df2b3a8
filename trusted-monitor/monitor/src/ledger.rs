//! Whose each byte of the heap is.
//!
//! The allocator charges every allocation to an account, and keeps that account's name with it. So a
//! quota covers whatever a tenant's requests leave behind, in any shape. Quotas are never
//! overbooked, and what belongs to no tenant has to fit in the rest.

/// The most accounts at a time, beside the common one.
pub const MAX_TENANTS: usize = 511;
const SLOTS: u32 = MAX_TENANTS as u32 + 1;

/// The name of an account: its slot, and how often that has been used before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Account(u32);

impl Account {
    /// The host's requests, zygotes, and whatever has outlived its tenant.
    pub const COMMON: Self = Self(0);
}

/// Whom an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Payer {
    /// Who asks for it.
    pub account: Account,
    /// Whether all tenants have the use of it. It is then common, for as long as that has room.
    pub is_for_all: bool,
}

impl From<Account> for Payer {
    fn from(account: Account) -> Self {
        Self { account, is_for_all: false }
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// The account that it holds, or will hold next, without its slot's number.
    round: u32,
    used: usize,
    /// Zero while it is closed.
    quota: usize,
}

/// All accounts.
pub struct Ledger {
    slots: [Slot; SLOTS as usize],
    /// The sum of the quotas.
    promised: usize,
    /// What quotas and the common account may come to.
    capacity: usize,
}

impl Ledger {
    /// Zeros, so that it takes no room in the monitor's image.
    pub const EMPTY: Self =
        Self { slots: [Slot { round: 0, used: 0, quota: 0 }; _], promised: 0, capacity: 0 };

    /// Opens an account, or changes the quota of an open one, if `capacity` has room for that.
    pub fn set_quota(
        &mut self,
        open: Option<Account>,
        quota: usize,
        capacity: usize,
    ) -> Option<Account> {
        let vacant = || (1..self.slots.len()).find(|&index| self.slots[index].quota == 0);
        let index = open.map_or_else(vacant, |account| Some(self.index(account)))?;
        let slot = self.slots[index];
        let promised = (self.promised - slot.quota).checked_add(quota)?;
        if index == 0
            || quota < slot.used.max(1)
            || promised > capacity.saturating_sub(self.slots[0].used)
        {
            return None;
        }
        (self.slots[index].quota, self.promised, self.capacity) = (quota, promised, capacity);
        Some(Account(slot.round | index as u32))
    }

    /// What is left in it becomes common.
    pub fn close(&mut self, account: Account) {
        if let index @ 1.. = self.index(account) {
            let Slot { round, used, quota } = self.slots[index];
            self.slots[index] = Slot { round: round.wrapping_add(SLOTS), used: 0, quota: 0 };
            self.slots[0].used += used;
            self.promised -= quota;
        }
    }

    /// The bytes that an account has left, or `None` if it is overdrawn.
    pub fn room(&self, account: Account) -> Option<usize> {
        let index = self.index(account);
        let limit = match index {
            0 if self.promised == 0 => usize::MAX,
            0 => self.capacity - self.promised,
            _ => self.slots[index].quota,
        };
        limit.checked_sub(self.slots[index].used)
    }

    /// Charges `bytes`, and says to which account. Only what `may_fail` is ever refused.
    pub fn charge(&mut self, payer: Payer, bytes: usize, may_fail: bool) -> Option<Account> {
        let fits = |account| self.room(account) >= Some(bytes);
        let account = match payer {
            Payer { is_for_all: true, .. } if fits(Account::COMMON) => Account::COMMON,
            Payer { account, .. } if !may_fail || fits(account) => account,
            _ => return None,
        };
        self.slots[self.index(account)].used += bytes;
        Some(account)
    }

    /// Takes back a charge.
    pub fn refund(&mut self, account: Account, bytes: usize) {
        let used = &mut self.slots[self.index(account)].used;
        *used = used.saturating_sub(bytes);
    }

    fn index(&self, Account(name): Account) -> usize {
        let index = name % SLOTS;
        if self.slots[index as usize].round == name - index { index as usize } else { 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COMMON: Account = Account::COMMON;

    #[test]
    fn nobody_can_take_what_is_promised_to_another() {
        let mut ledger = Ledger::EMPTY;
        assert_eq!(ledger.charge(COMMON.into(), 10, true), Some(COMMON));
        let [first, second] = [(); 2].map(|()| ledger.set_quota(None, 40, 100).unwrap());
        assert_eq!(ledger.set_quota(None, 11, 100), None);
        assert_eq!(ledger.set_quota(Some(first), 51, 100), None);
        assert_eq!(ledger.charge(COMMON.into(), 11, true), None);
        assert_eq!(ledger.charge(first.into(), 41, true), None);

        assert_eq!(ledger.charge(first.into(), 41, false), Some(first));
        assert_eq!((ledger.room(first), ledger.room(second)), (None, Some(40)));
        ledger.refund(first, 11);
        assert_eq!(ledger.set_quota(Some(first), 29, 100), None);
        assert_eq!(ledger.set_quota(Some(first), 30, 100), Some(first));
    }

    #[test]
    fn what_is_for_all_is_common_until_that_is_full() {
        let mut ledger = Ledger::EMPTY;
        let account = ledger.set_quota(None, 60, 100).unwrap();
        let payers = [(); 4].map(|()| ledger.charge(Payer { account, is_for_all: true }, 30, true));
        assert_eq!(payers, [Some(COMMON), Some(account), Some(account), None]);
    }

    #[test]
    fn a_slots_next_account_inherits_nothing() {
        let mut ledger = Ledger::EMPTY;
        let old = ledger.set_quota(None, 90, 100).unwrap();
        ledger.charge(old.into(), 20, true);
        ledger.close(old);
        assert_eq!(ledger.set_quota(None, 81, 100), None);
        let new = ledger.set_quota(None, 80, 100).unwrap();
        ledger.charge(new.into(), 30, true);
        ledger.refund(old, 20);
        assert_eq!((ledger.room(new), ledger.room(COMMON)), (Some(50), Some(20)));
    }
}
