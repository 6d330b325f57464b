//! Whether a request fits a record now, and if not, when it will.

use super::window::Window;
use super::{Allowance, Context, Credit, Gauge, Rank, Record, Reserve, Want};
use crate::policy::{GaugeId, Period, Scope};
use crate::{Cause, Limiter, Meter, Span, Standing, Time};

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
    /// See [`super::Health::merit`].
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

/// What a request asks of one window.
struct Claim<'a> {
    id: GaugeId,
    window: Window<'a>,
    amount: u64,
    /// What waits in front of it. It matters only if the request must wait at all.
    ahead: u64,
    reserve: Reserve,
    /// A waiter of a better rank goes first.
    yields: bool,
}

impl Record {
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

    /// Whether the charges known here, whatever the rest of a fleet has spent, leave no room for a request.
    pub fn is_used_up(&self, scope: &Scope, want: &Want<'_>, now: Time) -> bool {
        let is_used_up = |gauge: &Gauge, limit: u64| {
            // The sidecar's slots begin at other moments, so it may have seen the oldest one here expire.
            let period = gauge.id.period;
            let slot = if scope.calendar.end_of(period, now).is_some() { Span::ZERO } else { period.slot() };
            let (used, (charge, hold)) = (gauge.charges.used(now + slot), want.cost.against(gauge.id.meter, limit));
            used > 0 && used.saturating_add(charge).saturating_add(hold) > limit
        };
        self.gauges.iter().any(|gauge| gauge.configured(scope).is_some_and(|limit| is_used_up(gauge, limit)))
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
        closed: Option<Obstacle>,
        cx: &Context<'_>,
    ) -> Result<f64, Obstacle> {
        let waiter = self.better_waiter(want, credit, cx);
        let join = |known: Option<Obstacle>, new: Option<Obstacle>| known.into_iter().chain(new).reduce(Obstacle::and);
        let (mut fill, mut obstacle) = (0.0_f64, join(closed, waiter));
        for gauge in &self.gauges {
            let id = gauge.id;
            if let Some(window) = gauge.window(scope, cx) {
                let reserve = self.shares.reserve(&want.stake, credit, window.length, cx.now);
                let claim = Claim { reserve, ..Claim::new(id, window, want, waiter.is_some()) };
                let wait = match id.period {
                    Period::InFlight => self.wait_for_slot(&claim, cx.now),
                    // Alone it would go on an empty window, but so would its like on every other proxy.
                    _ if cx.allowance.is_split() && claim.amount > claim.window.limit => Some(claim.too_narrow(cx.now)),
                    _ => claim.wait_for_room(cx.now),
                };
                (fill, obstacle) = (fill.max(claim.fill()), join(obstacle, wait));
            }
            if let Some(window) = gauge.ramp_window(scope, self.cooled_at, cx) {
                let claim = Claim::new(id, window, want, waiter.is_some());
                (fill, obstacle) = (fill.max(claim.fill()), join(obstacle, claim.wait_for_ramp(cx.now)));
            }
        }
        obstacle.map_or(Ok(fill.min(1.0)), Err)
    }

    fn better_waiter(&self, want: &Want<'_>, credit: Credit, cx: &Context<'_>) -> Option<Obstacle> {
        if self.marks.is_empty() {
            return None;
        }
        let rank = Rank::of(&self.shares, &want.stake, credit, want.arrived);
        let mark = self.marks.ahead_of(&self.shares, rank, want.line.map(|line| (cx.holder, line)))?;
        // A request that is already waiting stays: the one in front may yet be served elsewhere.
        let soonest = if want.line.is_some() { cx.now } else { mark.ready };
        Some(Obstacle { limiter: mark.limiter, soonest, surely: mark.ready })
    }

    /// Predicts from learned durations when a call in flight ends.
    fn wait_for_slot(&self, claim: &Claim<'_>, now: Time) -> Option<Obstacle> {
        let Window { limit, held, .. } = claim.window;
        let margin = if limit >= 4 { (limit as f64 * claim.reserve.margin).ceil() as u64 } else { 0 };
        if held.saturating_add(margin) < limit && !claim.yields {
            return None;
        }
        let limiter = claim.limiter(held < limit && !claim.yields);
        let Some(duration) = self.duration else {
            return Some(Obstacle { limiter, soonest: now, surely: now + Span::SECOND });
        };
        let turn = duration.times(1.0 / limit.max(1) as f64);
        let (first, rest) = ((self.started_at + turn) - now, turn.times(claim.ahead as f64));
        // Durations vary, so a request is given the benefit of the doubt.
        let soonest = now + first.times(0.5) + rest.times(0.8);
        Some(Obstacle { limiter, soonest, surely: now + first.max(turn) + rest })
    }
}

impl<'a> Claim<'a> {
    fn new(id: GaugeId, window: Window<'a>, want: &Want<'_>, yields: bool) -> Claim<'a> {
        let (charge, hold) = want.cost.against(id.meter, window.limit);
        let (amount, ahead) = (charge.saturating_add(hold), want.ahead.on(id.meter));
        // While much is held, small requests would take every gap, and hold far more than they use.
        let least_gap = if window.held > window.limit / 8 { hold.saturating_mul(5).min(window.limit / 16) } else { 0 };
        let amount = if id.meter == Meter::Tokens { amount.max(least_gap) } else { amount };
        Claim { id, window, amount, ahead, reserve: Reserve::default(), yields }
    }

    fn fill(&self) -> f64 {
        self.window.used().saturating_add(self.amount) as f64 / self.window.limit.max(1) as f64
    }

    fn limiter(&self, has_room: bool) -> Limiter {
        if has_room { Limiter::Reserved(self.id) } else { Limiter::Limit(self.id) }
    }

    /// This proxy's part of the limit cannot hold it, but the sidecar may be back at any moment.
    fn too_narrow(&self, now: Time) -> Obstacle {
        Obstacle { limiter: self.limiter(false), soonest: now, surely: self.window.horizon }
    }

    /// When it will fit, unless it fits now and need not yield to anybody.
    fn wait_for_room(&self, now: Time) -> Option<Obstacle> {
        let Claim { ref window, amount, ahead, reserve, .. } = *self;
        if window.limit == 0 {
            return Some(self.too_narrow(now));
        }
        let alone = window.ready(amount, window.held, reserve, now);
        let must_queue = ahead > 0 && (alone > now || self.yields);
        let behind = |held| window.ready_behind(ahead, amount, held, reserve, now);
        let surely = if must_queue { alone.max(behind(window.held)) } else { alone };
        let limiter = || self.limiter(alone > now && self.fill() <= 1.0);
        (surely > now).then(|| Obstacle { limiter: limiter(), soonest: behind(0), surely })
    }

    /// A ramp widens as time passes, so it may open sooner than it now seems.
    fn wait_for_ramp(&self, now: Time) -> Option<Obstacle> {
        let wait = self.wait_for_room(now)?;
        let soonest = wait.soonest.min(now + self.window.length.times(0.05));
        Some(Obstacle { limiter: Limiter::Ramp(self.id), soonest, ..wait })
    }
}
