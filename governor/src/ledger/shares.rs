//! Who has used how much of a scope that several parties share.
//!
//! A request's *load* is the time that the scope needs to earn it back, on whichever limit it weighs most. A party
//! with a share has a bucket that refills at that share; it is kept as the moment at which it will be full again,
//! so an idle party takes no space. All that a party sends is debited, borrowed or not. While it is in credit its
//! requests are guaranteed; otherwise they borrow, and must leave a [`Reserve`] to the others.
//! An owner whose bucket is more than half empty leaves a small margin too, so that an owner with a fuller one gets in.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Reserve;
use super::fairness::Fairness;
use crate::policy::{Caller, Class, Level, Party, Scope};
use crate::{Span, Standing, Time};

/// Windows up to this long guard a rate; longer ones guard a budget.
pub(super) const LONGEST_RATE_WINDOW: Span = Span::minutes(10);
/// The part of a limit that borrowers leave free, so that an owner's burst need not wait.
const MARGIN: f64 = 0.06;
/// The share that traffic of a higher priority is given while it is about.
const PRIORITY_SHARE: f64 = 0.25;
const PRIORITY_MEMORY: Span = Span::minutes(5);
const MOST_FOR_RIVALS: f64 = 0.25;
/// Beyond its bucket, a party can owe one window of its share, or this part of a window of the whole limit.
const MOST_DEBT: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Credit {
    /// Within a share of its own.
    Own,
    /// Within its tenant's share, part of which is promised to other teams.
    Tenant,
    None,
}

/// One request's place among those who share a scope.
#[derive(Clone, Copy, Debug)]
pub struct Stake {
    pub priority: u8,
    /// Tenant and team, each with its share of this scope.
    pub parties: [Party; 2],
    class: Party,
    /// What is promised to the other teams of its tenant, and to everybody else.
    siblings: f64,
    strangers: f64,
    minds_priority: bool,
}

impl Stake {
    pub fn new(scope: &Scope, caller: &Caller, class: &Class) -> Stake {
        let mut tenant = caller.tenant.party;
        let mut team = caller.team.as_ref().map_or(Party { id: !tenant.id, share: 0.0, weight: 1.0 }, |team| team.1);
        let mut party = class.party;
        let (tenants_part, strangers) = match scope.level {
            Level::Model | Level::Account => {
                (tenant.share, (scope.promised - tenant.share).max(0.0) + (scope.promised_to_classes - party.share))
            }
            level => {
                (tenant.share, party.share) = (0.0, 0.0);
                (if level == Level::Tenant { 1.0 } else { 0.0 }, 0.0)
            }
        };
        let siblings = tenants_part * (caller.tenant.promised - team.share);
        team.share *= tenants_part;
        let minds_priority = scope.level.is_provider();
        Stake { priority: class.priority, parties: [tenant, team], class: party, siblings, strangers, minds_priority }
    }

    /// The parties on whose shares it draws.
    pub fn owners(&self) -> SmallVec<(u32, f64), 3> {
        let all = self.parties.iter().chain([&self.class]);
        all.filter(|party| party.share > 0.0).map(|party| (party.id, party.share)).collect()
    }

    pub fn credit(&self, in_credit: impl Fn(u32) -> bool) -> Credit {
        let [tenant, team] = &self.parties;
        let owns = |party: &Party| party.share > 0.0 && in_credit(party.id);
        match owns(tenant) {
            _ if owns(team) || owns(&self.class) => Credit::Own,
            true if is_something(self.siblings) => Credit::Tenant,
            true => Credit::Own,
            false => Credit::None,
        }
    }

    pub fn standing(&self, credit: Credit) -> Standing {
        match credit {
            Credit::Own | Credit::Tenant => Standing::Guaranteed,
            Credit::None if is_something(self.siblings + self.strangers) || !self.owners().is_empty() => {
                Standing::Borrowed
            }
            Credit::None => Standing::Unshared,
        }
    }
}

/// A bucket's depth, as a part of the window. The larger a share, the shorter its burst: a burst comes out of what
/// the others may need at once.
fn rate_depth(share: f64) -> f64 {
    (1.0 - 1.25 * share).clamp(0.1, 0.6)
}

fn is_something(share: f64) -> bool {
    share > 1e-9
}

/// Milliseconds of a scope's capacity, each with the window of the limit that it was measured on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub rate: (f64, Span),
    pub budget: (f64, Span),
}

impl Load {
    /// What counts towards weighted fairness.
    pub fn millis(self) -> f64 {
        if self.rate.0 > 0.0 { self.rate.0 } else { self.budget.0 }
    }

    pub fn minus(self, other: Load) -> Load {
        let minus = |(own, window): (f64, Span), (other, or): (f64, Span)| (own - other, window.max(or));
        Load { rate: minus(self.rate, other.rate), budget: minus(self.budget, other.budget) }
    }
}

/// Times are in milliseconds, with fractions: on a large quota a request's load is far less than one.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Bucket {
    party: u32,
    /// When the buckets for rates and for budgets are full again.
    full_at: [f64; 2],
    /// The party is out of credit until then.
    overdrawn_until: Time,
}

impl Bucket {
    /// Takes `load` out, or puts it back if it is negative. Says until when that leaves it overdrawn.
    fn draw(&mut self, mut load: Load, share: f64, scope: &Scope, now: Time) -> Time {
        // Not all of a rate can be served, so shares that add up to nearly all of it are scaled down alike.
        load.rate.0 *= ((scope.promised + scope.promised_to_classes) / (1.0 - MARGIN)).max(1.0);
        let draw = |(full_at, ((load, window), depth)): (&mut f64, ((f64, Span), f64))| {
            let (now, window) = (now.0 as f64, window.0 as f64);
            let emptiest = now + (depth + (MOST_DEBT / share).max(1.0)) * window;
            *full_at = (full_at.max(now) + load / share).min(emptiest).max(now);
            Time((*full_at - depth * window) as u64)
        };
        let loads = [(load.rate, rate_depth(share)), (load.budget, 1.0)];
        self.full_at.iter_mut().zip(loads).map(draw).fold(now, Time::max)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Shares {
    /// Ordered by party.
    buckets: Vec<Bucket>,
    pub(super) fairness: Fairness,
    /// The best priority that was seen lately.
    urgent: Option<(u8, Time)>,
    /// The last tenant that was held back while it borrowed.
    displaced: Option<(u32, Time)>,
}

impl Shares {
    pub(super) fn tidy(&mut self, now: Time) {
        self.buckets.retain(|bucket| bucket.full_at.iter().any(|full_at| *full_at > now.0 as f64));
        self.fairness.tidy(now);
    }

    fn bucket(&self, party: u32) -> Option<&Bucket> {
        self.buckets.get(self.buckets.binary_search_by_key(&party, |bucket| bucket.party).ok()?)
    }

    pub fn in_credit(&self, party: u32, now: Time) -> bool {
        self.bucket(party).is_none_or(|bucket| bucket.overdrawn_until <= now)
    }

    pub fn debtors(&self, now: Time) -> Vec<u32> {
        self.buckets.iter().filter(|bucket| bucket.overdrawn_until > now).map(|bucket| bucket.party).collect()
    }

    fn is_outranked(&self, priority: u8, now: Time) -> bool {
        self.urgent.is_some_and(|(best, at)| best < priority && now - at < PRIORITY_MEMORY)
    }

    /// What a request must leave of a limit with this window.
    pub(super) fn reserve(&self, stake: &Stake, credit: Credit, window: Span, now: Time) -> Reserve {
        let reserve = self.reserve_for_owners(stake, credit, window, now);
        if window == Span::ZERO || window > LONGEST_RATE_WINDOW {
            return reserve;
        }
        let for_rivals = match credit {
            Credit::None => self.fairness.owed(&stake.parties, stake.priority, now) / window.0 as f64,
            _ if is_something(stake.siblings + stake.strangers) => MARGIN * (self.emptiness(stake, window, now) - 0.5),
            _ => 0.0,
        };
        Reserve { margin: reserve.margin + for_rivals.clamp(0.0, MOST_FOR_RIVALS), ..reserve }
    }

    /// How empty, from 0 to 1, the bucket is that a guaranteed request draws on: its team's, class's or tenant's.
    fn emptiness(&self, stake: &Stake, window: Span, now: Time) -> f64 {
        let [tenant, team] = &stake.parties;
        let owner = [team, &stake.class, tenant].into_iter().find(|it| it.share > 0.0 && self.in_credit(it.id, now));
        let emptiness = |owner: &Party| {
            let [full_at, _] = self.bucket(owner.id)?.full_at;
            Some((full_at - now.0 as f64) / (rate_depth(owner.share) * window.0 as f64))
        };
        owner.and_then(emptiness).unwrap_or(0.0)
    }

    fn reserve_for_owners(&self, stake: &Stake, credit: Credit, window: Span, now: Time) -> Reserve {
        let promised = match credit {
            Credit::Own => return Reserve::default(),
            Credit::Tenant => return Reserve::leaving(stake.siblings, MARGIN / 2.0, window),
            Credit::None => stake.siblings + stake.strangers,
        };
        match stake.minds_priority && window <= LONGEST_RATE_WINDOW && self.is_outranked(stake.priority, now) {
            // A little more than other borrowers leave, so that those of a higher priority get in first.
            true => Reserve::leaving(promised.max(PRIORITY_SHARE), MARGIN + MARGIN / 6.0, window),
            false => Reserve::leaving(promised, MARGIN, window),
        }
    }

    /// What the least entitled request would have to leave, so that a lease can go to anybody.
    pub fn widest_reserve(scope: &Scope, window: Span) -> Reserve {
        let promised = scope.promised + scope.promised_to_classes;
        let for_priority =
            if scope.level.is_provider() && window <= LONGEST_RATE_WINDOW { PRIORITY_SHARE } else { 0.0 };
        Reserve::leaving(promised.max(for_priority), MARGIN, window)
    }

    fn bucket_mut(&mut self, party: u32, now: Time) -> Option<&mut Bucket> {
        let place = self.buckets.binary_search_by_key(&party, |bucket| bucket.party).unwrap_or_else(|place| {
            self.buckets.insert(place, Bucket { party, full_at: [0.0; 2], overdrawn_until: now });
            place
        });
        self.buckets.get_mut(place)
    }

    pub(super) fn debit(&mut self, owners: &[(u32, f64)], priority: u8, load: Load, scope: &Scope, now: Time) {
        if !self.is_outranked(priority, now) {
            self.urgent = Some((priority, now));
        }
        for &(party, share) in owners {
            if let Some(bucket) = self.bucket_mut(party, now) {
                bucket.overdrawn_until = bucket.overdrawn_until.max(bucket.draw(load, share, scope, now));
            }
        }
    }

    pub(super) fn correct(&mut self, owners: &[(u32, f64)], excess: Load, scope: &Scope, now: Time) {
        for &(party, share) in owners {
            if let Some(bucket) = self.bucket_mut(party, now) {
                bucket.overdrawn_until = bucket.draw(excess, share, scope, now);
            }
        }
    }

    /// Notes that a borrower was held back. Says whether that is news.
    pub(super) fn displace(&mut self, stake: &Stake, now: Time) -> bool {
        let [_, team] = &stake.parties;
        let is_news = self.displaced.is_none_or(|(_, at)| now - at >= Span::SECOND);
        if is_news {
            self.displaced = Some((team.id, now));
        }
        is_news
    }

    /// Whether a guaranteed request takes what a borrower wanted just now.
    pub(super) fn is_reclaiming(&self, stake: &Stake, now: Time) -> bool {
        let [_, team] = &stake.parties;
        self.displaced.is_some_and(|(party, at)| party != team.id && now - at < Span::seconds(3))
    }
}

impl Reserve {
    fn leaving(share: f64, margin: f64, window: Span) -> Reserve {
        match is_something(share) {
            // A budget comes back too slowly for a margin to be worth what it strands.
            true if window > LONGEST_RATE_WINDOW => Reserve { margin: 0.0, share: share.min(1.0) },
            true => Reserve { margin: margin.min(share), share: share.min(1.0) },
            false => Reserve::default(),
        }
    }
}
