//! How large a lease is, and when a proxy gets a new one.
//!
//! Of what is free beyond a tenth of the limit and whatever is kept for shares, each of `n` proxies gets
//! `1 / min(4n, n + 24)`, or three seconds of its own demand if that is more, but never above a quarter. A lease that
//! a dead proxy takes with it counts as spent, so the even part is also no more than a minute's worth of a long limit.

use super::books::{Book, Entry};
use super::{GaugeLease, ScopeLease};
use crate::ledger::{Context, Gauge, Holder, Record, Reserve, Ring, Shares, Slot};
use crate::policy::{Period, Scope};
use crate::{Span, Time};

const UNLEASED_PART: f64 = 0.1;
const DEMAND_SECONDS: f64 = 3.0;
/// A proxy's picture of a busy scope is renewed this often, to go by if the sidecar falls silent. For a window below a
/// minute it is a sixtieth of the window, so that what the picture misses stays as small a part of the limit.
const OUTLOOK_LIFE: Span = Span::SECOND;

/// On what terms one scope is leased to one proxy.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub proxy: Holder,
    pub proxies: u64,
    /// Requests wait for the scope, or the proxy has no use for it.
    pub withheld: bool,
}

/// The part of a limit that an ordinary lease stays within.
fn modest_part(period: Period) -> f64 {
    match period {
        Period::InFlight => 1.0,
        period => Span::MINUTE.per(period.length()).min(1.0 / 12.0),
    }
}

/// The limit that holds now, and the slice of it that a proxy should have.
fn slice(
    gauge: &Gauge,
    entry: &Entry,
    cooled_at: Time,
    scope: &Scope,
    terms: Terms,
    cx: &Context<'_>,
) -> Option<(u64, u64)> {
    let windows = gauge.window(scope, cx).into_iter().chain(gauge.ramp_window(scope, cooled_at, cx));
    let rooms = windows.map(|mut window| {
        window.held = window.held.saturating_sub(entry.unspent());
        let kept = match gauge.id.period {
            Period::InFlight => Reserve::default(),
            _ => Shares::widest_reserve(scope, window.length),
        };
        (window.limit, window.room(Reserve { margin: UNLEASED_PART, ..kept }, cx.now))
    });
    let (limit, free) = rooms.reduce(|a, b| (a.0.min(b.0), a.1.min(b.1)))?;
    let quarter = if terms.withheld { 0.0 } else { free as f64 / 4.0 };
    let parts = (4 * terms.proxies).min(terms.proxies + 24).max(4);
    let even = (free as f64 / parts as f64).min(limit as f64 * modest_part(gauge.id.period));
    Some((limit, even.max(entry.demand * DEMAND_SECONDS).min(quarter) as u64))
}

/// The fleet's charges, with a guess at what the other proxies may take before they notice an outage.
fn outlook(gauge: &Gauge, limit: u64, scope: &Scope, terms: Terms, now: Time) -> Vec<Slot> {
    let period = gauge.id.period;
    if period == Period::InFlight {
        return Vec::new();
    }
    let unseen = if terms.proxies > 1 { (limit as f64 * modest_part(period)) as u64 } else { 0 };
    let others = gauge.held().saturating_sub(gauge.held_by(terms.proxy));
    let mut ring: Ring = gauge.charges.coarse(now, period.length().times(1.0 / 12.0)).into_iter().collect();
    ring.charge(scope.expiry(period, now), others.saturating_add(unseen));
    ring.live(now).to_vec()
}

/// A new lease for the proxy, unless the one that it has is good enough.
pub(super) fn review(
    book: &mut Book,
    record: &mut Record,
    scope: &Scope,
    terms: Terms,
    cx: &Context<'_>,
) -> Option<ScopeLease> {
    let page = book.pages.entry(terms.proxy).or_default();
    let windows = record.gauges.iter().map(|gauge| gauge.id.period).filter(|period| *period != Period::InFlight);
    let life = windows.map(Period::slot).fold(OUTLOOK_LIFE, Span::min);
    let is_outdated =
        |(at, revision): (Time, u64)| revision != book.revision || (book.changed_at >= at && cx.now - at >= life);
    let mut is_due = page.told.is_none_or(is_outdated);
    let mut slices = Vec::with_capacity(record.gauges.len());
    for gauge in &record.gauges {
        let entry = page.entry(gauge.id)?;
        let found = slice(gauge, entry, record.cooled_at, scope, terms, cx);
        let (wanted, left) = (found.map_or(0, |(_, slice)| slice), entry.leased.saturating_sub(entry.position()));
        is_due |= match wanted {
            0 => entry.leased != 0,
            _ => left.max(0).unsigned_abs() <= wanted - wanted.div_ceil(4) || left.unsigned_abs() / 2 > wanted,
        };
        slices.push(found);
    }
    if !is_due {
        return None;
    }
    page.told = Some((cx.now, book.revision));

    let mut gauges = Vec::with_capacity(slices.len());
    for (gauge, found) in record.gauges.iter_mut().zip(slices) {
        let entry = page.entry(gauge.id)?;
        // A ceiling of nothing, not of the present position: calls that end must not free room either.
        let ceiling =
            found.filter(|(_, slice)| *slice > 0).map_or(0, |(_, it)| entry.position().saturating_add_unsigned(it));
        entry.change(gauge, terms.proxy, |entry| entry.leased = ceiling);
        let Some((limit, _)) = found else { continue };
        // Other proxies' leases are not spent yet, and most of them will not be.
        let free = limit.saturating_sub(gauge.charges.used(cx.now));
        let (id, spent, outlook) = (gauge.id, entry.spent, outlook(gauge, limit, scope, terms, cx.now));
        gauges.push(GaugeLease { id, limit, spent, ceiling, horizon: spent.saturating_add_unsigned(free), outlook });
    }
    let debtors = record.shares.debtors(cx.now);
    Some(ScopeLease { key: scope.key.clone(), born: page.born, health: record.health.clone(), debtors, gauges })
}
