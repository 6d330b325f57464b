//! What the sidecar knows of each proxy's part in one scope.
//!
//! In the scope's record, a proxy holds its *exposure*: all that it may have taken without the sidecar knowing yet.
//! That is what it has in flight, what its lease still allows, and the grants that are on their way to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{GaugeReport, ScopeReport};
use crate::ledger::{Gauge, Holder, Record, Slot, newest, total};
use crate::policy::{GaugeId, Period, Scope};
use crate::{Span, Time};

/// How fast a proxy's past demand fades.
const DEMAND_MEMORY: Span = Span::seconds(10);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Book {
    pub pages: BTreeMap<Holder, Page>,
    pub changed_at: Time,
    /// Rises with each change that every proxy must hear of at once.
    #[serde(skip)]
    pub revision: u64,
}

/// One proxy's part.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Page {
    pub born: u64,
    pub entries: Vec<Entry>,
    pub reported_at: Time,
    /// When it last took anything.
    #[serde(skip)]
    pub active_at: Time,
    /// When it last got a lease, and the book's revision then.
    #[serde(skip)]
    pub told: Option<(Time, u64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub id: GaugeId,
    /// As last reported.
    pub spent: i64,
    pub held: u64,
    pub ceiling: i64,
    /// The ceiling of the last lease sent. The proxy may be using either.
    pub leased: i64,
    /// What was counted as spent when the proxy fell silent.
    pub written_off: Option<Slot>,
    /// Its recent demand, per second.
    #[serde(skip)]
    pub demand: f64,
}

impl Entry {
    pub fn position(&self) -> i64 {
        self.spent.saturating_add_unsigned(self.held)
    }

    /// What its lease still allows.
    pub fn unspent(&self) -> u64 {
        self.ceiling.max(self.leased).saturating_sub(self.position()).max(0).unsigned_abs()
    }

    fn exposure(&self) -> u64 {
        self.held.saturating_add(self.unspent())
    }

    /// Changes the entry, and the proxy's hold on the gauge with it.
    pub fn change(&mut self, gauge: &mut Gauge, proxy: Holder, change: impl FnOnce(&mut Entry)) {
        let granted = gauge.held_by(proxy).saturating_sub(self.exposure());
        change(self);
        gauge.set_hold(proxy, granted.saturating_add(self.exposure()));
    }

    /// Charges what the proxy has spent since its last report. `shift` moves its times to this clock.
    fn charge(
        &mut self,
        gauge: &mut Gauge,
        scope: &Scope,
        report: &GaugeReport,
        shift: impl Fn(Time) -> Time,
        now: Time,
    ) {
        if let Some(slot) = self.written_off.take() {
            gauge.charges.refund(slot.expires, slot.amount);
        }
        let period = self.id.period;
        let moments = |slot: &Slot| moments_of(scope, period, shift(slot.expires), now);
        let charged = report.spent.saturating_sub(self.spent).saturating_add_unsigned(total(&report.refunds));
        // What `recent` does not cover has already stopped counting.
        for slot in newest(&report.recent, charged.max(0).unsigned_abs()) {
            gauge.charge(scope, slot.amount, moments(&slot)[1]);
        }
        for slot in &report.refunds {
            let refund = |left: u64, at| left - gauge.charges.refund(scope.expiry(period, at), left);
            moments(slot).into_iter().fold(slot.amount, refund);
        }
        // These refunds were named in a report that was lost.
        gauge.charges.refund_newest(charged.min(0).unsigned_abs());
    }
}

/// The first and the last moment at which the charges of a proxy's slot can have been made. Its slots and the
/// sidecar's begin at different moments, so these can lie in two.
fn moments_of(scope: &Scope, period: Period, expires: Time, now: Time) -> [Time; 2] {
    if scope.calendar.end_of(period, now).is_some() {
        return [now; 2];
    }
    let closed = expires - (period.length() + scope.grace(period));
    [closed - period.slot(), closed - Span(1)].map(|moment| moment.min(now))
}

impl Book {
    /// Leaves each proxy holding only what its page accounts for. The rest was held for grants, which nobody could
    /// redeem after a restart; a proxy reports those that reached it along with everything else.
    pub fn drop_grants(&self, record: &mut Record) {
        for gauge in &mut record.gauges {
            for (proxy, held) in gauge.holds.clone() {
                let entry = self.pages.get(&proxy).and_then(|page| page.entries.iter().find(|it| it.id == gauge.id));
                gauge.set_hold(proxy, held.min(entry.map_or(0, Entry::exposure)));
            }
        }
    }
}

impl Page {
    pub fn entry(&mut self, id: GaugeId) -> Option<&mut Entry> {
        if self.entries.iter().all(|entry| entry.id != id) {
            self.entries.push(Entry { id, spent: 0, held: 0, ceiling: 0, leased: 0, written_off: None, demand: 0.0 });
        }
        self.entries.iter_mut().find(|entry| entry.id == id)
    }

    pub fn receive(
        &mut self,
        record: &mut Record,
        scope: &Scope,
        proxy: Holder,
        report: &ScopeReport,
        shift: impl Fn(Time) -> Time,
        now: Time,
    ) {
        if self.born != report.born {
            self.release(record, proxy);
            *self = Page { born: report.born, ..Page::default() };
        }
        let elapsed = now - self.reported_at;
        let mut active = false;
        for reported in &report.gauges {
            let (Some(entry), Some(gauge)) = (self.entry(reported.id), record.gauge_mut(reported.id)) else { continue };
            let growth = reported.spent.abs_diff(entry.spent).saturating_add(reported.held.saturating_sub(entry.held));
            let lately = growth as f64 / elapsed.clamp(Span(250), DEMAND_MEMORY).per(Span::SECOND);
            entry.demand = lately.max(entry.demand * (-elapsed.per(DEMAND_MEMORY)).exp());
            active |= growth > 0;
            entry.charge(gauge, scope, reported, &shift, now);
            entry.change(gauge, proxy, |entry| {
                (entry.spent, entry.held, entry.ceiling) = (reported.spent, reported.held, reported.ceiling);
            });
        }
        self.reported_at = now;
        if active {
            self.active_at = now;
        }
    }

    /// Gives back the proxy's whole exposure.
    pub fn release(&mut self, record: &mut Record, proxy: Holder) {
        record.gauges.iter_mut().for_each(|gauge| gauge.set_hold(proxy, 0));
        self.entries.iter_mut().for_each(|entry| (entry.held, entry.ceiling, entry.leased) = (0, 0, 0));
        self.told = None;
    }

    /// Counts a silent proxy's exposure as spent. If the proxy comes back, its own figures replace that.
    pub fn write_off(&mut self, record: &mut Record, scope: &Scope, proxy: Holder, now: Time) {
        for gauge in &mut record.gauges {
            let slot = Slot { amount: gauge.write_off(scope, proxy, now), expires: scope.expiry(gauge.id.period, now) };
            if let Some(entry) = self.entry(gauge.id).filter(|_| slot.amount > 0) {
                entry.written_off = Some(slot);
            }
        }
        self.release(record, proxy);
    }
}
