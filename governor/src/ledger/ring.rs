//! Charges, grouped by the moment at which they stop counting.
//!
//! The same list serves a sliding window (60 slots), a rolling day and a calendar day (one slot).

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Span, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    pub expires: Time,
    pub amount: u64,
}

/// Slots in the order of their expiry.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ring(Vec<Slot>);

/// In shared data a ring is one run of bytes. It is most of a record, which is written twice for every request.
impl Serialize for Ring {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            return self.0.serialize(serializer);
        }
        let words: Vec<_> =
            self.0.iter().map(|slot| [slot.expires.0.to_le_bytes(), slot.amount.to_le_bytes()]).collect();
        serializer.serialize_bytes(words.as_flattened().as_flattened())
    }
}

impl<'de> Deserialize<'de> for Ring {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Ring, D::Error> {
        if deserializer.is_human_readable() {
            return Vec::deserialize(deserializer).map(Ring);
        }
        let words = <&[u8]>::deserialize(deserializer)?.as_chunks().0.as_chunks().0.iter();
        let slot = |&[expires, amount]: &[[u8; 8]; 2]| Slot {
            expires: Time(u64::from_le_bytes(expires)),
            amount: u64::from_le_bytes(amount),
        };
        Ok(Ring(words.map(slot).collect()))
    }
}

impl FromIterator<Slot> for Ring {
    fn from_iter<I: IntoIterator<Item = Slot>>(slots: I) -> Ring {
        let mut ring = Ring::default();
        slots.into_iter().for_each(|slot| ring.charge(slot.expires, slot.amount));
        ring
    }
}

pub fn total(slots: &[Slot]) -> u64 {
    slots.iter().fold(0, |sum, slot| sum.saturating_add(slot.amount))
}

/// The newest slots that add up to `amount`, newest first.
pub fn newest(slots: &[Slot], mut amount: u64) -> impl Iterator<Item = Slot> {
    slots.iter().rev().map_while(move |slot| {
        let taken = (amount > 0).then_some(slot.amount.min(amount))?;
        amount -= taken;
        Some(Slot { amount: taken, ..*slot })
    })
}

impl Ring {
    /// The slots that still count at `at`.
    pub fn live(&self, at: Time) -> &[Slot] {
        self.0.get(self.0.partition_point(|slot| slot.expires <= at)..).unwrap_or_default()
    }

    pub fn used(&self, at: Time) -> u64 {
        total(self.live(at))
    }

    /// What stopped counting after `from` and up to `to`.
    pub fn expired_between(&self, from: Time, to: Time) -> u64 {
        self.used(from).saturating_sub(self.used(to))
    }

    pub fn charge(&mut self, expires: Time, amount: u64) {
        let place = self.0.partition_point(|slot| slot.expires < expires);
        match self.0.get_mut(place) {
            Some(slot) if slot.expires == expires => slot.amount = slot.amount.saturating_add(amount),
            _ if amount > 0 => self.0.insert(place, Slot { expires, amount }),
            _ => {}
        }
    }

    /// Takes back up to `amount` from the slot that expires at `expires`, and says how much that was.
    pub fn refund(&mut self, expires: Time, amount: u64) -> u64 {
        let slot = self.0.iter_mut().rfind(|slot| slot.expires == expires);
        slot.map_or(0, |slot| {
            let refund = amount.min(slot.amount);
            slot.amount -= refund;
            refund
        })
    }

    /// Takes back `amount` from the newest charges.
    pub fn refund_newest(&mut self, mut amount: u64) {
        for slot in self.0.iter_mut().rev() {
            let refund = amount.min(slot.amount);
            slot.amount -= refund;
            amount -= refund;
        }
    }

    pub fn forget(&mut self, before: Time) {
        self.0.drain(..self.0.partition_point(|slot| slot.expires <= before));
    }

    /// The live slots, each merged into the last one of its `step`: fewer, and none expires sooner.
    pub fn coarse(&self, at: Time, step: Span) -> Vec<Slot> {
        let same_step = |a: &Slot, b: &Slot| a.expires.0 / step.0.max(1) == b.expires.0 / step.0.max(1);
        let merge = |slots: &[Slot]| Some(Slot { expires: slots.last()?.expires, amount: total(slots) });
        self.live(at).chunk_by(same_step).filter_map(merge).collect()
    }
}
