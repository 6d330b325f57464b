//! Which target a request goes to, or what it waits for.
//!
//! Tiers are tried in order. Within one, a target that is due for a probe gets the request; then the home of its
//! conversation, while that has headroom; then the best `headroom × health × latency`. When even the best is nearly
//! full, or a proxy has only its part of each limit, the fullest that fits is taken instead, which keeps the gaps in
//! one place for a large request.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Amounts, Request};
use crate::ledger::{Allowance, Context, Fit, Ledger, Obstacle, Room, Step};
use crate::policy::{Scope, Stage, Target};
use crate::{Decision, Limiter, Refusal, Standing, Time};

/// A tier up to this size is scored whole. Of a larger one, two targets with room are compared.
const WHOLE_TIER: usize = 8;
/// The most targets of a tier whose records are read for one request.
const MOST_READ: usize = 64;
/// The most scopes that one waiter holds up.
const MOST_GATES: usize = 8;
const TIGHT: f64 = 0.8;
/// A conversation leaves its home when that is this full.
const HOME_FULL: f64 = 0.95;

pub(super) enum Choice {
    Take(u32),
    /// Only the sidecar can tell.
    Short,
    Later(Blocked),
    Never(Refusal),
}

/// The targets that could serve a request later.
#[derive(Default)]
pub(super) struct Blocked(Vec<Delay>);

#[derive(Clone)]
pub(super) struct Delay {
    pub target: u32,
    /// The first scope on its way that is in the way. It waits there.
    pub gate: Arc<Scope>,
    /// The scope that stays in the way longest.
    pub scope: Arc<Scope>,
    pub obstacle: Obstacle,
}

impl Blocked {
    pub fn soonest(&self) -> Time {
        self.0.iter().map(|delay| delay.obstacle.soonest).min().unwrap_or(Time::NEVER)
    }

    pub fn nearest(&self) -> Option<&Delay> {
        self.0.iter().min_by_key(|delay| delay.obstacle.surely)
    }

    /// Where it waits: at each target that can be ready by `deadline`.
    pub fn gates(&self, deadline: Time) -> SmallVec<&Delay, 4> {
        let mut gates: SmallVec<&Delay, 4> = SmallVec::new();
        for delay in self.0.iter().filter(|delay| delay.obstacle.soonest <= deadline) {
            if gates.iter().all(|known| known.gate.key != delay.gate.key) {
                gates.push(delay);
            }
        }
        gates.sort_by_key(|delay| delay.obstacle.soonest);
        gates.truncate(MOST_GATES);
        gates
    }

    pub fn refusal(&self, request: &Request, decision: Decision, now: Time) -> Refusal {
        let nearest = self.nearest();
        Refusal {
            decision,
            limiter: nearest.map_or(Limiter::Tried, |delay| delay.obstacle.limiter),
            scope: nearest.map(|delay| delay.scope.key.clone()),
            target: nearest.map(|delay| delay.target),
            retry_after: nearest.map(|delay| delay.obstacle.surely - now),
            fallback_allowed: request.may_fall_back(),
        }
    }
}

/// One search for a target.
pub(super) struct Search<'a, L> {
    pub ledger: &'a mut L,
    pub cx: &'a Context<'a>,
    pub request: &'a Request,
    pub line: Option<u64>,
    pub ahead: Amounts,
}

/// What the search has found so far, short of a target.
#[derive(Default)]
struct Findings {
    blocked: Blocked,
    never: Option<Refusal>,
    short: bool,
}

enum Prospect {
    Now(Room),
    Later(Delay),
    Short,
    Never(Limiter, Option<Arc<Scope>>),
}

impl<L: Ledger> Search<'_, L> {
    pub fn run(&mut self) -> Choice {
        let request = self.request;
        if let Some(scope) = request.own_scopes().find(|scope| scope.paused) {
            let refusal = Refusal::new(Decision::Paused, Limiter::Paused);
            return Choice::Never(Refusal { scope: Some(scope.key.clone()), ..refusal });
        }
        let mut findings = Findings::default();
        for tier in &request.profile.tiers {
            let is_fallback = request.profile.targets.get(tier.start).is_some_and(|it| it.stage == Stage::Fallback);
            if is_fallback && self.cx.now < request.deadline && findings.blocked.soonest() <= request.deadline {
                break;
            }
            if let Some(index) = self.tier(tier, &mut findings) {
                return Choice::Take(index);
            }
            // A lease cannot tell whether a better tier is full, or only this proxy's slice of it.
            if self.cx.allowance == Allowance::Leased && (findings.short || !findings.blocked.0.is_empty()) {
                return Choice::Short;
            }
        }
        match findings.never {
            _ if !findings.blocked.0.is_empty() => Choice::Later(findings.blocked),
            never => Choice::Never(never.unwrap_or(Refusal::new(Decision::RejectedLocally, Limiter::Capability))),
        }
    }

    fn tier(&mut self, tier: &Range<usize>, findings: &mut Findings) -> Option<u32> {
        let request = self.request;
        let targets = request.profile.targets.get(tier.clone())?;
        let home = request.demand.conversation.filter(|_| targets.len() > 1).map(|key| home_of(targets, key));
        let first = home.unwrap_or((request.demand.seed >> 16) as usize % targets.len().max(1));
        let enough = if targets.len() <= WHOLE_TIER { WHOLE_TIER } else { 2 };
        let ahead = self.ahead.divided_by(targets.len() as u64);
        let mut fitting = SmallVec::<(u32, &Target, Room), WHOLE_TIER>::new();
        let (mut read, mut found) = (0, 0);
        for place in (first..targets.len()).chain(0..first) {
            let index = (tier.start + place) as u32;
            let Some(target) = targets.get(place).filter(|target| request.accepts(target)) else { continue };
            let prospect = match request.unfit(index, target) {
                Some(limiter) => Prospect::Never(limiter, (limiter == Limiter::Paused).then(|| target.scope.clone())),
                None => {
                    read += 1;
                    self.prospect(index, target, ahead)
                }
            };
            let is_home = home == Some(place);
            match prospect {
                // The sidecar picks the probe, and knows whether a home without a lease is full.
                Prospect::Now(room) if room.needs_probe && self.cx.allowance == Allowance::Leased => {
                    findings.short = true;
                    return None;
                }
                Prospect::Short if is_home => {
                    findings.short = true;
                    return None;
                }
                Prospect::Now(room) if room.needs_probe || (is_home && room.fill < HOME_FULL) => return Some(index),
                Prospect::Now(room) => {
                    found += 1;
                    fitting.push((index, target, room));
                }
                Prospect::Later(delay) => {
                    // The caller's own limit stands before every other target too.
                    found += usize::from(!delay.gate.level.is_provider());
                    findings.blocked.0.push(delay);
                }
                Prospect::Short => findings.short = true,
                Prospect::Never(limiter, scope) => findings.rule_out(index, limiter, scope),
            }
            if found >= enough || read >= MOST_READ {
                break;
            }
        }
        pick(&fitting, self.cx.allowance.is_split(), request.demand.seed)
    }

    fn prospect(&mut self, index: u32, target: &Target, ahead_at_provider: Amounts) -> Prospect {
        let (request, cx) = (self.request, self.cx);
        let costs = request.costs(target);
        let mut room = Room { fill: 0.0, merit: 1.0, needs_probe: false, standing: Standing::Unshared };
        let (mut delay, mut short) = (None::<Delay>, false);
        for scope in request.scopes(target) {
            let mut want = request.want(scope, target, &costs, self.line);
            want.ahead = if scope.level.is_provider() { ahead_at_provider } else { self.ahead };
            let fit = self.ledger.apply(&scope.key, |record| {
                record.tidy(scope, cx);
                Step::Keep(record.assess(scope, &want, cx))
            });
            match (fit, &mut delay) {
                (Fit::Never(limiter), _) => return Prospect::Never(limiter, Some(scope.clone())),
                (Fit::Short, _) => short = true,
                (Fit::Now(here), _) if scope.level.is_provider() => {
                    room.fill = room.fill.max(here.fill);
                    room.merit *= here.merit;
                    room.needs_probe |= here.needs_probe;
                    room.standing = room.standing.max(here.standing);
                }
                (Fit::Now(_), _) => {}
                (Fit::Later(obstacle), None) => {
                    delay = Some(Delay { target: index, gate: scope.clone(), scope: scope.clone(), obstacle });
                }
                (Fit::Later(obstacle), Some(known)) => {
                    if obstacle.surely > known.obstacle.surely {
                        known.scope = scope.clone();
                    }
                    known.obstacle = known.obstacle.and(obstacle);
                }
            }
        }
        delay.map_or(if short { Prospect::Short } else { Prospect::Now(room) }, Prospect::Later)
    }
}

impl Findings {
    /// Keeps the reason that got furthest: a target that is only too small says more than one of another API.
    fn rule_out(&mut self, index: u32, limiter: Limiter, scope: Option<Arc<Scope>>) {
        let order = [Limiter::Api, Limiter::Region, Limiter::StoredState, Limiter::Capability, Limiter::Price];
        let progress = |limiter: Limiter| order.iter().position(|it| *it == limiter).unwrap_or(order.len());
        if self.never.as_ref().is_none_or(|known| progress(known.limiter) < progress(limiter)) {
            let decision = match limiter {
                Limiter::Limit(_) | Limiter::Context => Decision::TooLarge,
                Limiter::Paused => Decision::Paused,
                _ => Decision::RejectedLocally,
            };
            let scope = scope.map(|scope| scope.key.clone());
            self.never = Some(Refusal { scope, target: Some(index), ..Refusal::new(decision, limiter) });
        }
    }
}

/// Spreads conversations over a tier by capacity. Every proxy comes to the same answer, with nothing to remember.
fn home_of(targets: &[Target], conversation: u64) -> usize {
    let point = unit(conversation) * targets.last().map_or(0.0, |last| last.capacity_so_far);
    targets.partition_point(|target| target.capacity_so_far < point).min(targets.len().saturating_sub(1))
}

/// A number from 0 to 1 that looks random.
fn unit(seed: u64) -> f64 {
    fastrand::Rng::with_seed(seed).f64()
}

fn pick(fitting: &[(u32, &Target, Room)], is_cramped: bool, seed: u64) -> Option<u32> {
    let score = |room: &Room| (1.0 - room.fill) * room.merit;
    let best = |value: &dyn Fn(&Room) -> f64| {
        // The first of equals wins, and the search began at a random one.
        fitting.iter().rev().max_by(|a, b| value(&a.2).total_cmp(&value(&b.2))).map(|(index, ..)| *index)
    };
    if is_cramped || fitting.iter().all(|(.., room)| room.fill > TIGHT) {
        return best(&|room| room.fill);
    }
    let weights = || fitting.iter().filter_map(|(index, target, room)| Some((*index, target.weight? * score(room))));
    let mut point = unit(seed) * weights().map(|(_, weight)| weight).sum::<f64>();
    let drawn = weights().find(|(_, weight)| {
        point -= weight;
        point <= 0.0
    });
    // Scores within a hundredth count as equal, so that targets with no limits share the load.
    drawn.map(|(index, _)| index).or_else(|| best(&|room| (score(room) * 100.0).round()))
}
