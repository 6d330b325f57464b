//! The order of requests that wait for one scope, across workers.
//!
//! A worker's best waiters leave a [`Mark`] on the record that they wait for, and every request of a worse [`Rank`]
//! yields to it. So a large request is not starved by small ones, and checking costs no further read. A mark
//! expires unless it is renewed, so a dead worker holds nobody up.
//!
//! Once a marked party has been served, another may head that line, and only its worker can tell. So the mark of a
//! line of several flows keeps the rank that it had, until that worker has looked again.

use serde::{Deserialize, Serialize};

use super::Holder;
use super::shares::{Credit, Shares, Stake};
use crate::policy::Party;
use crate::{Limiter, Span, Time};

const MARK_LIFE: Span = Span::SECOND;
const MARKS_PER_HOLDER: usize = 4;
/// Requests that arrived within one tick, or whose parties were served within this much, count as equal. Otherwise
/// workers would have to take turns request by request.
const TICK_MS: u64 = 10;
const SERVICE_STEP: f64 = 10.0;
/// The milliseconds of load that outdate a mark. It is over a tick's worth, so ticks do not slow a large quota.
const OUTDATED_LOAD: f64 = 20.0;

/// The least goes first: guaranteed traffic, then by priority, then the least served tenant and team, then by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    credit: Credit,
    priority: u8,
    served: [u64; 2],
    arrived: u64,
}

impl Rank {
    fn new(credit: Credit, priority: u8, served: [f64; 2], arrived: Time) -> Rank {
        let served = served.map(|served| (served / SERVICE_STEP) as u64);
        Rank { credit, priority, served, arrived: arrived.0 / TICK_MS }
    }

    pub(super) fn of(shares: &Shares, stake: &Stake, credit: Credit, arrived: Time) -> Rank {
        Rank::new(credit, stake.priority, shares.fairness.served(&stake.parties), arrived)
    }

    /// The rank over two scopes, either of which could serve the request.
    pub fn merge(self, other: Rank) -> Rank {
        let ([tenant, team], [more_tenant, more_team]) = (self.served, other.served);
        let served = [tenant.saturating_add(more_tenant), team.saturating_add(more_team)];
        Rank { credit: self.credit.min(other.credit), served, ..self }
    }
}

/// The waiter that goes next in one line of a queue.
#[derive(Clone, Copy)]
pub struct Head {
    pub line: u64,
    pub arrived: Time,
    /// Other flows wait in its line.
    pub has_rivals: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub holder: Holder,
    /// The line of its worker's queue that it heads.
    pub line: u64,
    pub credit: Credit,
    pub priority: u8,
    pub parties: [Party; 2],
    /// How much they had been served, if other flows wait in its line.
    pub served: Option<[f64; 2]>,
    pub arrived: Time,
    /// What it waits for, and the soonest that it can go.
    pub limiter: Limiter,
    pub ready: Time,
    pub renewed: Time,
}

impl Mark {
    fn rank(&self, shares: &Shares) -> Rank {
        let (served, [tenant, _]) = (shares.fairness.served(&self.parties), self.parties);
        let is_outdated = |[then, _]: &[f64; 2]| (served[0] - then) * tenant.weight > OUTDATED_LOAD;
        let served = self.served.filter(is_outdated).unwrap_or(served);
        Rank::new(self.credit, self.priority, served, self.arrived)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Marks(Vec<Mark>);

impl Marks {
    pub(super) fn tidy(&mut self, now: Time) {
        self.0.retain(|mark| now - mark.renewed < MARK_LIFE);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The waiter to which a request of this rank yields. The head of a line does not yield to that line.
    pub(super) fn ahead_of(&self, shares: &Shares, rank: Rank, own: Option<(Holder, u64)>) -> Option<&Mark> {
        let others = self.0.iter().filter(|mark| own != Some((mark.holder, mark.line)));
        others.filter(|mark| mark.rank(shares) < rank).max_by_key(|mark| mark.ready)
    }

    /// Says whether anything changed.
    pub(super) fn place(&mut self, shares: &Shares, mark: Mark) -> bool {
        let still_holds = |known: &Mark| {
            let is_recent = mark.renewed - known.renewed < MARK_LIFE.times(0.5);
            is_recent
                && known.ready <= mark.ready
                && Mark { ready: mark.ready, renewed: mark.renewed, ..*known } == mark
        };
        if self.0.iter().any(still_holds) {
            return false;
        }
        self.remove(mark.holder, mark.line);
        self.0.push(mark);
        let own = || self.0.iter().filter(|known| known.holder == mark.holder);
        let surplus = own().max_by_key(|known| known.rank(shares)).filter(|_| own().count() > MARKS_PER_HOLDER);
        match surplus.map(|worst| worst.line) {
            Some(line) => self.remove(mark.holder, line) && line != mark.line,
            None => true,
        }
    }

    /// Says whether it was there.
    pub fn remove(&mut self, holder: Holder, line: u64) -> bool {
        let before = self.0.len();
        self.0.retain(|mark| (mark.holder, mark.line) != (holder, line));
        self.0.len() < before
    }
}
