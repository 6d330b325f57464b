//! When an amount fits a window.
//!
//! A plain request fits when `used + held + amount ≤ limit`. A borrower must also leave a [`Reserve`]: at every
//! moment `t` ahead, what still counts then must leave `margin + rate × (t − now)` free. So the owners of shares
//! can start at any time and go on at their full rate, while a borrower loses only the margin in the long run:
//! whatever expires, it may spend again.

use std::borrow::Cow;

use super::ring::{Slot, total};
use crate::{Span, Time};

/// What must be left to others.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reserve {
    /// Free at once, as a part of the limit.
    pub margin: f64,
    /// Free over the length of the window, as a part of the limit.
    pub share: f64,
}

/// A limit and what counts against it now.
#[derive(Clone, Debug)]
pub struct Window<'a> {
    pub limit: u64,
    pub length: Span,
    /// When a charge made now would stop counting.
    pub horizon: Time,
    pub slots: Cow<'a, [Slot]>,
    pub held: u64,
}

impl Window<'_> {
    pub fn used(&self) -> u64 {
        total(&self.slots).saturating_add(self.held)
    }

    /// The reserve in units: at once, and per millisecond. It shrinks so that `amount` fits an empty window.
    fn reserve(&self, reserve: Reserve, amount: u64, now: Time) -> (f64, f64) {
        let (limit, spare) = (self.limit as f64, self.limit.saturating_sub(amount) as f64);
        let margin = (limit * reserve.margin).floor().min(spare);
        let rate = limit * reserve.share / self.length.0.max(1) as f64;
        (margin, rate.min((spare - margin) / (self.horizon - now).0.max(1) as f64))
    }

    /// The first moment at which `amount` fits, if `held` stays in flight and nothing else is charged.
    pub fn ready(&self, amount: u64, held: u64, reserve: Reserve, now: Time) -> Time {
        let amount = amount.min(self.limit);
        let (margin, rate) = self.reserve(reserve, amount, now);
        let mut slack = (self.limit - amount) as f64 - margin - held as f64;
        if slack < 0.0 {
            return self.horizon;
        }
        let is_due = |slack: f64, expires: Time| slack < rate * (expires - now).0 as f64;
        let due = |slack: f64, expires: Time| expires - Span((slack / rate) as u64);
        // What is held counts like a charge made now.
        let mut ready = if held > 0 && is_due(slack, self.horizon) { due(slack, self.horizon) } else { now };
        for slot in self.slots.iter().rev() {
            slack -= slot.amount as f64;
            if slack < 0.0 {
                return ready.max(slot.expires);
            }
            if is_due(slack, slot.expires) {
                ready = ready.max(due(slack, slot.expires));
            }
        }
        ready
    }

    /// Like [`Window::ready`], behind `ahead` more that waits for the same window.
    pub fn ready_behind(&self, ahead: u64, amount: u64, held: u64, reserve: Reserve, now: Time) -> Time {
        let all = ahead.saturating_add(amount.min(self.limit));
        let whole_windows = all.saturating_sub(1) / self.limit.max(1);
        let rest = all - whole_windows * self.limit;
        let reserve = if ahead == 0 { reserve } else { Reserve::default() };
        self.ready(rest, held, reserve, now) + self.length.times(whole_windows as f64)
    }

    /// The most that fits now.
    pub fn room(&self, reserve: Reserve, now: Time) -> u64 {
        let (margin, rate) = self.reserve(reserve, 0, now);
        let mut slack = self.limit as f64 - margin - self.held as f64;
        let mut room = slack - rate * (self.horizon - now).0 as f64;
        for slot in self.slots.iter().rev() {
            slack -= slot.amount as f64;
            room = room.min(slack - rate * (slot.expires - now).0 as f64);
        }
        room as u64
    }
}
