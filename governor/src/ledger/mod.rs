//! The counts that decisions read and change: one [`Record`] for each scope.

mod fairness;
mod fit;
mod gauge;
mod health;
mod hearing;
mod learning;
mod order;
mod record;
mod ring;
mod shares;
mod window;

use foldhash::HashMap;

pub use fit::{Fit, Obstacle, Room};
pub use gauge::{Changes, Gauge, Lease};
pub use health::{BenchedKey, Cooldown, Health};
pub use order::{Head, Mark, Rank};
pub use record::{Record, Taken, Want};
pub use ring::{Ring, Slot, newest, total};
pub use shares::{Credit, Shares, Stake};
pub use window::Reserve;

use crate::Time;
use crate::policy::Key;

/// Who answers for an amount in flight: a worker within a proxy, or a proxy within the fleet.
pub type Holder = u64;

/// How much of each limit may be spent here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// All of it: this is the sidecar, or a proxy that has none.
    Whole,
    /// What the sidecar has leased.
    Leased,
    /// One of `of` equal parts, while the sidecar is down.
    Part {
        rank: u64,
        of: u64,
    },
    Nothing,
}

impl Allowance {
    /// Whether other proxies spend the rest of each limit, unseen.
    pub fn is_split(self) -> bool {
        matches!(self, Allowance::Part { of: 2.., .. })
    }
}

/// Which holders have stopped. They are numbered in the order in which they started.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Living {
    pub holders: Vec<Holder>,
    /// A holder from here on started after this list was made.
    pub next: Holder,
}

impl Living {
    pub const NONE_LOST: Living = Living { holders: Vec::new(), next: 0 };

    pub fn has_lost(&self, holder: Holder) -> bool {
        holder < self.next && !self.holders.contains(&holder)
    }
}

/// The circumstances of one decision.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub now: Time,
    pub allowance: Allowance,
    pub holder: Holder,
    pub living: &'a Living,
    /// Hold what would be charged. The sidecar does, until the proxy reports the charge itself.
    pub defers_charges: bool,
    /// The part of every limit that another sidecar may be handing out.
    pub ceded: f64,
}

/// Whether a change to a record must be stored. Tidying alone need not be.
pub enum Step<R> {
    Keep(R),
    Write(R),
}

impl<R> Step<R> {
    pub fn of(changed: bool, result: R) -> Step<R> {
        if changed { Step::Write(result) } else { Step::Keep(result) }
    }
}

pub trait Ledger {
    /// Applies `change` to one record, atomically. It may be run again on a fresher record.
    fn apply<R>(&mut self, key: &Key, change: impl FnMut(&mut Record) -> Step<R>) -> R;

    /// Starts a decision: what was read before this may be out of date.
    fn refresh(&mut self) {}
}

/// A ledger with one owner, which remembers what changed.
#[derive(Debug, Default)]
pub struct MemoryLedger {
    pub records: HashMap<Key, Record>,
    pub changed: Vec<Key>,
}

impl Ledger for MemoryLedger {
    fn apply<R>(&mut self, key: &Key, mut change: impl FnMut(&mut Record) -> Step<R>) -> R {
        match change(self.records.entry(key.clone()).or_default()) {
            Step::Keep(result) => result,
            Step::Write(result) => {
                self.changed.push(key.clone());
                result
            }
        }
    }
}
