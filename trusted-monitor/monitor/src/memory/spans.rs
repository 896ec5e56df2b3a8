//! Copying and swapping [spans](SPAN), which is how a trustlet has several processes.
//!
//! They all lie in one address space. So its limit, its reset and its snapshot cover them all.

use alloc::sync::Arc;

use hushfire_protocol::trustlet::{LIBOS, SPAN};

use super::{AddressSpace, Refused, UserAddress};

impl AddressSpace {
    /// Makes the second span a copy of the first, or else swaps them. No page is visited.
    pub fn move_spans(&mut self, spans: [UserAddress; 2], is_copy: bool) -> Result<(), Refused> {
        let spans @ [one, other] = spans.map(|it| it.0);
        if one == other || !spans.iter().all(|&it| it.is_multiple_of(SPAN) && it < LIBOS) {
            return Err(Refused);
        }
        Arc::make_mut(&mut self.regions).move_spans(spans, is_copy)?;
        if is_copy {
            self.tables.copy_span(one, other);
            self.copies = Some(0);
        } else {
            self.tables.swap_spans(one, other);
        }
        Ok(())
    }
}
