//! All that is known of one scope, and how a request takes from it and settles.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::order::Marks;
use super::shares::{LONGEST_RATE_WINDOW, Load, Shares};
use super::{Allowance, Context, Credit, Gauge, Head, Health, Holder, Mark, Obstacle, Rank, Stake};
use crate::admission::{Amounts, Cost};
use crate::fleet::Correction;
use crate::policy::{GaugeId, Period, Scope};
use crate::{Meter, Remaining, Span, Standing, Time};

/// Assumed of a call until its like has been timed.
const UNTIMED_CALL: Span = Span::seconds(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// See [`crate::fleet::ScopeReport::born`].
    pub born: u64,
    pub gauges: Vec<Gauge>,
    pub health: Health,
    /// When a provider last failed a call, as seen from here.
    pub cooled_at: Time,
    pub shares: Shares,
    pub marks: Marks,
    /// Under a lease, the parties that are out of credit.
    pub debtors: Vec<u32>,
    /// When a request was last admitted, and how long such requests take.
    pub started_at: Time,
    pub duration: Option<Span>,
}

/// One request, as one scope sees it.
pub struct Want<'a> {
    pub cost: &'a Cost,
    pub stake: Stake,
    pub arrived: Time,
    pub duration: Option<Span>,
    /// The line that it heads, if it is waiting.
    pub line: Option<u64>,
    /// What already waits in front of it.
    pub ahead: Amounts,
    /// For an account: its keys.
    pub keys: &'a [Arc<str>],
}

/// What one request took from one gauge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Taken {
    pub id: GaugeId,
    pub charged: u64,
    pub held: u64,
}

impl Cost {
    /// What to charge and to hold against a limit. A guess is cut down so that it never shuts a request out.
    pub(super) fn against(&self, meter: Meter, limit: u64) -> (u64, u64) {
        let (charge, hold) = (self.charge.on(meter), self.hold.on(meter));
        let left = limit.saturating_sub(charge);
        match meter {
            Meter::Concurrency => (charge, hold),
            _ if self.blind || hold > left => (charge, hold.min(left / 2)),
            _ => (charge, hold),
        }
    }
}

impl Record {
    /// Drops what has expired, and starts a gauge for each limit. Every other method expects this first.
    pub fn tidy(&mut self, scope: &Scope, cx: &Context<'_>) {
        for limit in &scope.limits {
            self.gauge_mut(limit.id);
        }
        self.gauges.iter_mut().for_each(|gauge| gauge.tidy(scope, cx));
        self.shares.tidy(cx.now);
        self.marks.tidy(cx.now);
    }

    pub fn gauge_mut(&mut self, id: GaugeId) -> Option<&mut Gauge> {
        if self.gauges.iter().all(|gauge| gauge.id != id) {
            self.gauges.push(Gauge::new(id));
        }
        self.gauges.iter_mut().find(|gauge| gauge.id == id)
    }

    /// Whether it holds nothing that a new record would not.
    pub fn is_idle(&self, now: Time) -> bool {
        let is_idle = |gauge: &Gauge| gauge.holds.is_empty() && gauge.charges.used(now) == 0;
        self.gauges.iter().all(is_idle) && self.health.closed(now).is_none()
    }

    pub(super) fn credit(&self, stake: &Stake, cx: &Context<'_>) -> Credit {
        stake.credit(|party| match cx.allowance {
            Allowance::Leased => !self.debtors.contains(&party),
            _ => self.shares.in_credit(party, cx.now),
        })
    }

    pub fn rank(&self, stake: &Stake, arrived: Time, cx: &Context<'_>) -> Rank {
        Rank::of(&self.shares, stake, self.credit(stake, cx), arrived)
    }

    /// Takes for a request, whether or not it fits.
    pub fn take(&mut self, scope: &Scope, want: &Want<'_>, holder: Holder, cx: &Context<'_>) -> SmallVec<Taken, 3> {
        if cx.allowance != Allowance::Leased && !self.gauges.is_empty() {
            let load = self.debit(scope, &want.stake.owners(), want.stake.priority, &want.cost.expected, cx);
            self.shares.fairness.serve(&want.stake.parties, load.millis(), cx.now);
        }
        self.started_at = cx.now;
        if let Some(duration) = want.duration {
            self.duration = Some(self.duration.map_or(duration, |known| known.times(0.8) + duration.times(0.2)));
        }
        let take = |gauge: &mut Gauge| {
            let limit = gauge.limit(scope, cx.now).unwrap_or(u64::MAX);
            let (charged, held) = match want.cost.against(gauge.id.meter, limit) {
                (charge, hold) if cx.defers_charges => (0, charge.saturating_add(hold)),
                amounts => amounts,
            };
            gauge.charge(scope, charged, cx.now);
            gauge.set_hold(holder, gauge.held_by(holder).saturating_add(held));
            Taken { id: gauge.id, charged, held }
        };
        self.gauges.iter_mut().map(take).collect()
    }

    /// Debits the shares on which `amounts` drew.
    pub(crate) fn debit(
        &mut self,
        scope: &Scope,
        owners: &[(u32, f64)],
        priority: u8,
        amounts: &Amounts,
        cx: &Context<'_>,
    ) -> Load {
        let load = self.load(scope, amounts, cx);
        self.shares.debit(owners, priority, load, scope, cx.now);
        load
    }

    /// Replaces a guess that was debited by what was used.
    pub(crate) fn correct(&mut self, scope: &Scope, correction: &Correction, cx: &Context<'_>) {
        let [guessed, used] = [&correction.guessed, &correction.used].map(|amounts| self.load(scope, amounts, cx));
        self.shares.correct(&correction.owners, used.minus(guessed), scope, cx.now);
        self.shares.fairness.correct([correction.tenant, correction.team], used.millis() - guessed.millis());
    }

    fn load(&self, scope: &Scope, amounts: &Amounts, cx: &Context<'_>) -> Load {
        let mut load = Load::default();
        for gauge in &self.gauges {
            let Some(window) = gauge.window(scope, cx) else { continue };
            let (length, per_limit) = match gauge.id.period {
                Period::InFlight => (Span::MINUTE, self.duration.unwrap_or(UNTIMED_CALL)),
                _ => (window.length, window.length),
            };
            let millis = amounts.on(gauge.id.meter) as f64 / window.limit.max(1) as f64 * per_limit.0 as f64;
            let known = if length <= LONGEST_RATE_WINDOW { &mut load.rate } else { &mut load.budget };
            if millis > known.0 {
                *known = (millis, length);
            }
        }
        load
    }

    /// Frees what was held, and corrects what was charged at `sent` to `used`. Any excess is charged now or, if it
    /// was `gradual`, over the length of the call.
    pub fn settle(
        &mut self,
        scope: &Scope,
        taken: &[Taken],
        holder: Holder,
        used: &Amounts,
        (sent, gradual): (Time, bool),
        now: Time,
    ) {
        for taken in taken {
            let Some(gauge) = self.gauges.iter_mut().find(|gauge| gauge.id == taken.id) else { continue };
            gauge.set_hold(holder, gauge.held_by(holder).saturating_sub(taken.held));
            let used = used.on(taken.id.meter);
            if used < taken.charged {
                gauge.refund(scope, taken.charged - used, sent);
                continue;
            }
            let (excess, parts) = (used - taken.charged, if gradual { 8 } else { 1 });
            for part in 1..=parts {
                let at = now - (now - sent).times(if gradual { (part as f64 - 0.5) / parts as f64 } else { 0.0 });
                gauge.charge(scope, (excess + part - 1) / parts, at);
            }
        }
    }

    /// Leaves the mark of a line's head. Says whether the record changed.
    pub fn mark(&mut self, stake: &Stake, head: Head, obstacle: Obstacle, cx: &Context<'_>) -> bool {
        let mark = Mark {
            holder: cx.holder,
            line: head.line,
            credit: self.credit(stake, cx),
            priority: stake.priority,
            parties: stake.parties,
            served: head.has_rivals.then(|| self.shares.fairness.served(&stake.parties)),
            arrived: head.arrived,
            limiter: obstacle.limiter,
            ready: obstacle.soonest,
            renewed: cx.now,
        };
        self.hold_back(stake, cx) | self.marks.place(&self.shares, mark)
    }

    /// Notes that a request was held back. Says whether the record changed.
    pub fn hold_back(&mut self, stake: &Stake, cx: &Context<'_>) -> bool {
        let borrows = stake.standing(self.credit(stake, cx)) == Standing::Borrowed;
        let displaced = borrows && self.shares.displace(stake, cx.now);
        self.shares.fairness.hold_back(&stake.parties, stake.priority, cx.now) || displaced
    }

    /// The tightest limit on one meter.
    pub fn remaining(&self, scope: &Scope, meter: Meter, cx: &Context<'_>) -> Option<Remaining> {
        let left = |gauge: &Gauge| {
            let limit = gauge.configured(scope)?;
            let remaining = match (cx.allowance, &gauge.lease) {
                (Allowance::Leased, Some(lease)) => {
                    lease.horizon.saturating_sub(gauge.position()).max(0).unsigned_abs()
                }
                (Allowance::Leased, None) => return None,
                _ => gauge.window(scope, cx).map(|window| window.limit.saturating_sub(window.used()))?,
            };
            Some(Remaining { limit, remaining, reset: scope.expiry(gauge.id.period, cx.now) - cx.now })
        };
        self.gauges.iter().filter(|gauge| gauge.id.meter == meter).filter_map(left).min_by_key(|left| left.remaining)
    }
}
