//! The count of one meter over one period in one scope.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::learning::Learned;
use super::ring::{Ring, Slot, newest};
use super::window::Window;
use super::{Allowance, Context, Holder};
use crate::policy::{GaugeId, Period, Ramp, Scope};
use crate::{Span, Time};

/// Limit headers describe the moment at which a call arrived. They are compared with our count for this long after.
pub(super) const HEADER_LIFE: Span = Span::seconds(30);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gauge {
    pub id: GaugeId,
    pub charges: Ring,
    pub holds: SmallVec<(Holder, u64), 4>,
    /// All charges less all refunds, ever.
    pub spent: i64,
    pub lease: Option<Lease>,
    pub learned: Option<Learned>,
    /// Kept from its first report to the sidecar on.
    pub unreported: Option<Changes>,
}

/// Charges and refunds, each in the slot that it bears on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    pub charges: Ring,
    pub refunds: Ring,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Changes::default()
    }
}

/// See [`crate::fleet::GaugeLease`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub limit: u64,
    pub spent: i64,
    pub ceiling: i64,
    pub horizon: i64,
    pub outlook: Ring,
}

impl Gauge {
    pub fn new(id: GaugeId) -> Gauge {
        let (charges, holds, spent, lease, learned, unreported) = Default::default();
        Gauge { id, charges, holds, spent, lease, learned, unreported }
    }

    pub fn held(&self) -> u64 {
        self.holds.iter().fold(0, |sum, (_, amount)| sum.saturating_add(*amount))
    }

    pub fn held_by(&self, holder: Holder) -> u64 {
        self.holds.iter().find(|(own, _)| *own == holder).map_or(0, |(_, amount)| *amount)
    }

    pub fn set_hold(&mut self, holder: Holder, amount: u64) {
        self.holds.retain(|(own, _)| *own != holder);
        if amount > 0 {
            self.holds.push((holder, amount));
        }
    }

    /// What a lease's ceiling bounds.
    pub fn position(&self) -> i64 {
        self.spent.saturating_add_unsigned(self.held())
    }

    /// 1 if nothing is left of it, or there is none.
    pub fn part_of_lease_used(&self) -> f64 {
        let Some(lease) = self.lease.as_ref().filter(|lease| self.position() < lease.ceiling) else { return 1.0 };
        self.position().saturating_sub(lease.spent) as f64 / lease.ceiling.saturating_sub(lease.spent).max(1) as f64
    }

    pub fn charge(&mut self, scope: &Scope, amount: u64, at: Time) {
        if amount > 0 && self.id.period != Period::InFlight {
            let expires = scope.expiry(self.id.period, at);
            self.charges.charge(expires, amount);
            self.unreported.iter_mut().for_each(|changes| changes.charges.charge(expires, amount));
            self.spent = self.spent.saturating_add_unsigned(amount);
        }
    }

    /// Takes back part of a charge made at `at`, if that still counts.
    pub fn refund(&mut self, scope: &Scope, amount: u64, at: Time) {
        let expires = scope.expiry(self.id.period, at);
        let refunded = self.charges.refund(expires, amount);
        self.spent = self.spent.saturating_sub_unsigned(refunded);
        self.unreported.iter_mut().for_each(|changes| changes.refunds.charge(expires, refunded));
        // A refund of an old charge must not hide a new one from `since`.
        self.lease.iter_mut().for_each(|lease| lease.spent = lease.spent.saturating_sub_unsigned(refunded));
    }

    /// What changed since the last call, or with `everything`, all the charges that still count.
    pub fn take_changes(&mut self, everything: bool, now: Time) -> Changes {
        match self.unreported.replace(Changes::default()) {
            Some(changes) if !everything => changes,
            changes => {
                let refunds = changes.unwrap_or_default().refunds;
                let charges = self.charges.live(now).iter().chain(refunds.live(now)).copied().collect();
                Changes { charges, refunds }
            }
        }
    }

    pub fn accept(&mut self, lease: Option<Lease>) {
        let refunded = self.unreported.as_ref().map_or(0, |changes| changes.refunds.used(Time::default()));
        self.lease = lease.map(|lease| Lease { spent: lease.spent.saturating_sub_unsigned(refunded), ..lease });
    }

    /// Frees a holder's slots and counts its tokens as spent. Says how much that was.
    pub fn write_off(&mut self, scope: &Scope, holder: Holder, now: Time) -> u64 {
        let (held, before) = (self.held_by(holder), self.spent);
        self.set_hold(holder, 0);
        self.charge(scope, held, now);
        self.spent.abs_diff(before)
    }

    pub(super) fn tidy(&mut self, scope: &Scope, cx: &Context<'_>) {
        while let Some((holder, _)) = self.holds.iter().find(|(holder, _)| cx.living.has_lost(*holder)) {
            self.write_off(scope, *holder, cx.now);
        }
        let for_ramp = if self.ramp(scope).is_some() { self.id.period.length() } else { Span::ZERO };
        let for_headers = if self.learned.is_some() { HEADER_LIFE } else { Span::ZERO };
        self.charges.forget(cx.now - for_ramp.max(for_headers));
        if let Some(changes) = &mut self.unreported {
            changes.charges.forget(cx.now);
            changes.refunds.forget(cx.now);
        }
    }

    pub fn configured(&self, scope: &Scope) -> Option<u64> {
        scope.limits.iter().find(|limit| limit.id == self.id)?.amount
    }

    fn ramp(&self, scope: &Scope) -> Option<Ramp> {
        scope.limits.iter().find(|limit| limit.id == self.id)?.ramp
    }

    /// The size that no request can exceed, however long it waits.
    pub fn size(&self, scope: &Scope, now: Time) -> Option<u64> {
        self.configured(scope).into_iter().chain(self.learned.as_ref().and_then(|it| it.stated(now))).min()
    }

    /// The whole limit as it is known here.
    pub fn limit(&self, scope: &Scope, now: Time) -> Option<u64> {
        let known = self.configured(scope).into_iter().chain(self.lease.as_ref().map(|lease| lease.limit)).min();
        self.learned.as_ref().map_or(known, |learned| learned.limit(known, self.id.period.length(), now))
    }

    fn window_of<'a>(&self, scope: &Scope, limit: u64, slots: Cow<'a, [Slot]>, cx: &Context<'_>) -> Window<'a> {
        let limit = match cx.allowance {
            // The parts of all ranks add up to the limit exactly.
            Allowance::Part { rank, of } => limit.saturating_add(rank) / of.max(1),
            _ => limit.saturating_sub((limit as f64 * cx.ceded).ceil() as u64),
        };
        let (length, horizon) = (self.id.period.length(), scope.expiry(self.id.period, cx.now));
        Window { limit, length, horizon, slots, held: self.held() }
    }

    /// The limit that may be spent here, and what counts against it.
    pub(crate) fn window(&self, scope: &Scope, cx: &Context<'_>) -> Option<Window<'_>> {
        let slots = match (cx.allowance, &self.lease) {
            // A part of what the whole fleet had spent, and all that this proxy has spent since.
            (Allowance::Part { of, .. }, Some(lease)) => {
                let part = |slot: &Slot| Slot { amount: slot.amount.div_ceil(of.max(1)), ..*slot };
                let ring: Ring = lease.outlook.live(cx.now).iter().map(part).chain(self.since(lease, cx.now)).collect();
                Cow::Owned(ring.live(cx.now).to_vec())
            }
            _ => Cow::Borrowed(self.charges.live(cx.now)),
        };
        Some(self.window_of(scope, self.limit(scope, cx.now)?, slots, cx))
    }

    /// The cap on growth. What was sent before `cooled_at` is no measure for it.
    pub(crate) fn ramp_window(&self, scope: &Scope, cooled_at: Time, cx: &Context<'_>) -> Option<Window<'_>> {
        let ramp = self.ramp(scope)?;
        let fresh_from = scope.expiry(self.id.period, cooled_at);
        let previous = self.charges.expired_between((cx.now - self.id.period.length()).max(fresh_from), cx.now);
        let slots = Cow::Borrowed(self.charges.live(cx.now.max(fresh_from)));
        let mut window = self.window_of(scope, ramp.start, slots, cx);
        window.limit = window.limit.max((previous as f64 * (1.0 + ramp.growth)).ceil() as u64);
        Some(window)
    }

    /// The charges that a lease has not taken into account.
    fn since(&self, lease: &Lease, now: Time) -> impl Iterator<Item = Slot> {
        newest(self.charges.live(now), u64::try_from(self.spent.saturating_sub(lease.spent)).unwrap_or(0))
    }
}
