//! All that is known of one scope, and the three things done to it: assess a request, take for it, settle it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::order::Marks;
use super::shares::{LONGEST_RATE_WINDOW, Load, Shares};
use super::window::Window;
use super::{Allowance, Context, Credit, Gauge, Health, Holder, Mark, Rank, Reserve, Stake};
use crate::admission::{Amounts, Cost};
use crate::policy::{GaugeId, Period, Scope};
use crate::{Cause, Limiter, Meter, Remaining, Span, Standing, Time};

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

#[derive(Clone, Copy, Debug)]
pub enum Fit {
    Now(Room),
    Later(Obstacle),
    /// Only the sidecar can tell.
    Short,
    Never(Limiter),
}

#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// How full its fullest limit would be with this request, from 0 to 1.
    pub fill: f64,
    /// See [`Health::merit`].
    pub merit: f64,
    pub needs_probe: bool,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug)]
pub struct Obstacle {
    pub limiter: Limiter,
    /// If the calls in flight turn out to use nothing more. A request waits if this is within its deadline.
    pub soonest: Time,
    /// If they use all that is held for them. A caller is told this.
    pub surely: Time,
}

impl Obstacle {
    pub fn until(limiter: Limiter, until: Time) -> Obstacle {
        Obstacle { limiter, soonest: until, surely: until }
    }

    /// Both must be overcome, and the later one is named.
    pub fn and(self, other: Obstacle) -> Obstacle {
        let later = if other.surely > self.surely { other } else { self };
        Obstacle { soonest: self.soonest.max(other.soonest), ..later }
    }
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
    fn against(&self, meter: Meter, limit: u64) -> (u64, u64) {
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

    fn credit(&self, stake: &Stake, cx: &Context<'_>) -> Credit {
        stake.credit(|party| match cx.allowance {
            Allowance::Leased => !self.debtors.contains(&party),
            _ => self.shares.in_credit(party, cx.now),
        })
    }

    pub fn rank(&self, stake: &Stake, arrived: Time, cx: &Context<'_>) -> Rank {
        Rank::of(&self.shares, stake, self.credit(stake, cx), arrived)
    }

    pub fn assess(&self, scope: &Scope, want: &Want<'_>, cx: &Context<'_>) -> Fit {
        let is_too_large = |gauge: &&Gauge| {
            gauge.size(scope, cx.now).is_some_and(|size| size == 0 || want.cost.certain.on(gauge.id.meter) > size)
        };
        if let Some(gauge) = self.gauges.iter().find(is_too_large) {
            return Fit::Never(Limiter::Limit(gauge.id));
        }
        let credit = self.credit(&want.stake, cx);
        let benched = || Some((Cause::BadKey, self.health.without_keys(want.keys, cx.now)?));
        let closed = self.health.closed(cx.now).or_else(benched);
        let closed = closed.map(|(cause, until)| Obstacle::until(Limiter::Cooldown(cause), until));
        let fill = match (cx.allowance, closed) {
            (Allowance::Nothing, _) => {
                Err(Obstacle { limiter: Limiter::Sidecar, soonest: cx.now, surely: cx.now + Span::SECOND })
            }
            (Allowance::Leased, Some(closed)) => Err(closed),
            (Allowance::Leased, None) => match self.fill_under_lease(scope, want, cx) {
                Some(fill) => Ok(fill),
                None => return Fit::Short,
            },
            (_, closed) => self.fill(scope, want, credit, closed, cx),
        };
        let standing = match want.stake.standing(credit) {
            Standing::Guaranteed if self.shares.is_reclaiming(&want.stake, cx.now) => Standing::Reclaimed,
            standing => standing,
        };
        let (merit, needs_probe) = (self.health.merit(cx.now), self.health.cooldown.is_some());
        fill.map_or_else(Fit::Later, |fill| Fit::Now(Room { fill, merit, needs_probe, standing }))
    }

    fn fill_under_lease(&self, scope: &Scope, want: &Want<'_>, cx: &Context<'_>) -> Option<f64> {
        let applies = |gauge: &&Gauge| gauge.lease.is_some() || scope.limits.iter().any(|limit| limit.id == gauge.id);
        self.gauges.iter().filter(applies).try_fold(0.0, |fill: f64, gauge| {
            let lease = gauge.lease.as_ref()?;
            let (charge, hold) = want.cost.against(gauge.id.meter, gauge.limit(scope, cx.now)?);
            let position = gauge.position().saturating_add_unsigned(charge.saturating_add(hold));
            let free = lease.horizon.saturating_sub(position) as f64 / lease.limit.max(1) as f64;
            (position <= lease.ceiling).then_some(fill.max(1.0 - free))
        })
    }

    fn fill(
        &self,
        scope: &Scope,
        want: &Want<'_>,
        credit: Credit,
        mut obstacle: Option<Obstacle>,
        cx: &Context<'_>,
    ) -> Result<f64, Obstacle> {
        let own = want.line.map(|line| (cx.holder, line));
        let yields = |record: &Record| {
            let rank = Rank::of(&record.shares, &want.stake, credit, want.arrived);
            record.marks.ahead_of(&record.shares, rank, own).copied()
        };
        let yielding = if self.marks.is_empty() { None } else { yields(self) };
        let mut add = |new: Obstacle| obstacle = Some(obstacle.map_or(new, |known| known.and(new)));
        if let Some(mark) = yielding {
            // A request that is already waiting stays: the one in front may yet be served elsewhere.
            let soonest = if own.is_some() { cx.now } else { mark.ready };
            add(Obstacle { limiter: mark.limiter, soonest, surely: mark.ready });
        }

        let mut fill: f64 = 0.0;
        for gauge in &self.gauges {
            let limit = gauge.window(scope, cx).map(|window| (window, false));
            let ramp = gauge.ramp_window(scope, self.cooled_at, cx).map(|window| (window, true));
            for (window, is_ramp) in limit.into_iter().chain(ramp) {
                let (charge, hold) = want.cost.against(gauge.id.meter, window.limit);
                let amount = charge.saturating_add(hold);
                fill = fill.max(window.used().saturating_add(amount) as f64 / window.limit.max(1) as f64);
                let reserve = match is_ramp {
                    true => Reserve::default(),
                    false => self.shares.reserve(&want.stake, credit, window.length, cx.now),
                };
                let ahead = want.ahead.on(gauge.id.meter);
                let found = match gauge.id.period {
                    Period::InFlight => {
                        self.wait_for_slot(gauge.id, &window, ahead, reserve, yielding.is_some(), cx.now)
                    }
                    _ => wait_for_room(gauge.id, &window, amount, ahead, reserve, yielding.is_some(), cx.now),
                };
                match found {
                    // A ramp widens as time passes, so it may open sooner than it now seems.
                    Some(found) if is_ramp => {
                        let soonest = found.soonest.min(cx.now + window.length.times(0.05));
                        add(Obstacle { limiter: Limiter::Ramp(gauge.id), soonest, ..found });
                    }
                    Some(found) => add(found),
                    None => {}
                }
            }
        }
        obstacle.map_or(Ok(fill.min(1.0)), Err)
    }

    /// Predicts from learned durations when a call in flight ends.
    fn wait_for_slot(
        &self,
        id: GaugeId,
        window: &Window<'_>,
        ahead: u64,
        reserve: Reserve,
        yields: bool,
        now: Time,
    ) -> Option<Obstacle> {
        let margin = if window.limit >= 4 { (window.limit as f64 * reserve.margin).ceil() as u64 } else { 0 };
        if window.held.saturating_add(margin) < window.limit && !yields {
            return None;
        }
        let limiter = if window.held < window.limit && !yields { Limiter::Reserved(id) } else { Limiter::Limit(id) };
        let Some(duration) = self.duration else {
            return Some(Obstacle { limiter, soonest: now, surely: now + Span::SECOND });
        };
        let turn = duration.times(1.0 / window.limit.max(1) as f64);
        let (first, rest) = ((self.started_at + turn) - now, turn.times(ahead as f64));
        // Durations vary, so a request is given the benefit of the doubt.
        Some(Obstacle {
            limiter,
            soonest: now + first.times(0.5) + rest.times(0.8),
            surely: now + first.max(turn) + rest,
        })
    }

    /// Takes for a request, whether or not it fits.
    pub fn take(&mut self, scope: &Scope, want: &Want<'_>, holder: Holder, cx: &Context<'_>) -> SmallVec<[Taken; 3]> {
        if cx.allowance != Allowance::Leased && !self.gauges.is_empty() {
            let load = self.debit(scope, &want.stake.owners(), want.stake.priority, &want.cost.expected, cx);
            if !self.marks.is_empty() {
                self.shares.serve(&want.stake.parties, load, cx.now);
            }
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
        self.shares.debit(owners, priority, load, cx.now);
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
                let at = now - (now - sent).times((parts - part) as f64 / parts as f64);
                gauge.charge(scope, (excess + part - 1) / parts, at);
            }
        }
    }

    /// Leaves the mark of a waiter. Says whether the record changed.
    pub fn mark(&mut self, stake: &Stake, arrived: Time, line: u64, obstacle: Obstacle, cx: &Context<'_>) -> bool {
        let mark = Mark {
            holder: cx.holder,
            line,
            credit: self.credit(stake, cx),
            priority: stake.priority,
            parties: stake.parties,
            arrived,
            limiter: obstacle.limiter,
            ready: obstacle.soonest,
            renewed: cx.now,
        };
        let placed = self.marks.place(&self.shares, mark);
        if placed {
            self.shares.serve(&stake.parties, Load::default(), cx.now);
        }
        self.hold_back(stake, cx) || placed
    }

    /// Notes that a request was held back, in case it was a borrower. Says whether the record changed.
    pub fn hold_back(&mut self, stake: &Stake, cx: &Context<'_>) -> bool {
        stake.standing(self.credit(stake, cx)) == Standing::Borrowed && self.shares.displace(stake, cx.now)
    }

    /// The tightest limit on one meter.
    pub fn remaining(&self, scope: &Scope, meter: Meter, cx: &Context<'_>) -> Option<Remaining> {
        let left = |gauge: &Gauge| {
            let limit = gauge.configured(scope)?;
            let remaining = match (cx.allowance, &gauge.lease) {
                (Allowance::Leased, Some(lease)) => {
                    lease.horizon.saturating_sub(gauge.position()).max(0).unsigned_abs()
                }
                _ => gauge.window(scope, cx).map(|window| window.limit.saturating_sub(window.used()))?,
            };
            Some(Remaining { limit, remaining, reset: scope.expiry(gauge.id.period, cx.now) - cx.now })
        };
        self.gauges.iter().filter(|gauge| gauge.id.meter == meter).filter_map(left).min_by_key(|left| left.remaining)
    }
}

/// When `amount` will fit a window, unless it fits now and need not yield to anybody.
fn wait_for_room(
    id: GaugeId,
    window: &Window<'_>,
    amount: u64,
    ahead: u64,
    reserve: Reserve,
    yields: bool,
    now: Time,
) -> Option<Obstacle> {
    if window.limit == 0 {
        // This proxy's part of a small limit; the sidecar may be back at any moment.
        return Some(Obstacle { limiter: Limiter::Limit(id), soonest: now, surely: window.horizon });
    }
    let alone = window.ready(amount, window.held, reserve, now);
    let surely = alone.max(window.ready_behind(ahead, amount, window.held, reserve, now));
    if surely <= now || (alone <= now && !yields) {
        return None;
    }
    let has_room = alone > now && window.used().saturating_add(amount) <= window.limit;
    let limiter = if has_room { Limiter::Reserved(id) } else { Limiter::Limit(id) };
    Some(Obstacle { limiter, soonest: window.ready_behind(ahead, amount, 0, reserve, now), surely })
}
