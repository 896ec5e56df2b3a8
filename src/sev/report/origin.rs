//! Which key a report says that it is signed with: enough to find that key's certificate.

use super::key::Holder;
use super::{ClaimedKey, KeyKind, Product, Report, ReportError, Tcb};

impl Report {
    /// Whether a chip's key or a provider's signed it.
    pub fn key_kind(&self) -> Result<KeyKind, ReportError> {
        match self.0.key_info >> 2 & 0b111 {
            0 => Ok(KeyKind::Vcek),
            1 => Ok(KeyKind::Vlek),
            other => Err(ReportError::UnknownKey(other)),
        }
    }

    /// The known generations that its chip may be of. Only from version 3 on does a report say.
    pub fn products(&self) -> &'static [Product] {
        let [family, model, ..] = self.0.processor;
        match (family, model) {
            (0x19, 0x00..=0x0f) => &[Product::Milan],
            (0x19, 0x10..=0x1f | 0xa0..=0xaf) => &[Product::Genoa],
            (0x1a, 0x00..=0x1f) => &[Product::Turin],
            // Venice shares Turin's family, and lays its TCB out otherwise.
            (1.., _) => &[],
            _ if self.0.chip_id[Product::Turin.chip_id_size()..] == [0; 56] => &[Product::Turin],
            _ => &[Product::Milan, Product::Genoa],
        }
    }

    /// Its chip's ID, if that is a `product`. A host can have it left as zeros.
    pub fn chip_id(&self, product: Product) -> &[u8] {
        &self.0.chip_id[..product.chip_id_size()]
    }

    /// The firmware that its key is for, if its chip is a `product`.
    pub fn tcb(&self, product: Product) -> Tcb {
        Tcb::decode(self.0.reported_tcb, product)
    }

    /// Checks that `key` is of the kind, the chip and the firmware that the report names.
    ///
    /// A report whose chip ID is hidden names no chip. Its signature still shows which one made it.
    pub fn check_names(&self, key: &ClaimedKey) -> Result<(), ReportError> {
        let (kind, tcb) = (self.key_kind()?, self.tcb(key.product));
        if kind != key.kind() {
            Err(ReportError::OtherKind { report: kind, certificate: key.kind() })
        } else if matches!(key.holder, Holder::Chip(id) if ![id, [0; 64]].contains(&self.0.chip_id))
        {
            Err(ReportError::OtherChip)
        } else if tcb != key.tcb {
            Err(ReportError::OtherTcb { report: tcb, certificate: key.tcb })
        } else {
            Ok(())
        }
    }
}
