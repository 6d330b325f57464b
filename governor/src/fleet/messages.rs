//! What a proxy and the sidecar say to each other about quota. `sluice-proto` puts these on the wire.
//!
//! Amounts are cumulative for one start of a proxy, so a report can be lost or repeated. Every [`Time`] is on its
//! sender's clock, which the message states, so skew does no harm.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::admission::{Amounts, Demand};
use crate::ledger::{Health, Slot};
use crate::policy::{GaugeId, Key};
use crate::{Cause, Grant, LimitReport, Refusal, Span, Time};

/// The version of the policy that a message is to be read under.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyRef {
    pub digest: u64,
    /// Sent after the sidecar said that it does not know the digest.
    pub json: Option<Arc<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    /// Nothing: the proxy only asks whether the sidecar is there.
    Hello,
    /// Every scope that the proxy has a count or a lease for.
    Everything,
    /// What changed since the last report.
    Changes,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// Random, for one start of one Envoy.
    pub proxy: u64,
    /// Rises with every report, so that one that was overtaken can be ignored.
    pub sequence: u64,
    pub now: Time,
    pub policy: PolicyRef,
    pub extent: Extent,
    /// The revision of the overrides that the proxy has.
    pub revision: u64,
    pub scopes: Vec<ScopeReport>,
    /// The grants that `scopes` already includes, or that were not used.
    pub redeemed: Vec<u64>,
    pub debits: Vec<Debit>,
    pub corrections: Vec<Correction>,
    pub news: Vec<News>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScopeReport {
    pub key: Key,
    /// Changes when the proxy starts this scope's counts again from nothing.
    pub born: u64,
    pub gauges: Vec<GaugeReport>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GaugeReport {
    pub id: GaugeId,
    /// All charges less all refunds.
    pub spent: i64,
    /// Held for requests in flight.
    pub held: u64,
    /// How far `spent + held` may go under the lease that the proxy has.
    pub ceiling: i64,
    /// When the part of `spent` that the sidecar may not have seen stops counting.
    pub recent: Vec<Slot>,
    /// The refunds since the last report, each in the slot of its charge.
    pub refunds: Vec<Slot>,
}

/// What was admitted under a lease, for the sidecar's account of shares and priorities.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Debit {
    pub key: Key,
    pub priority: u8,
    /// The parties that have a share of this scope, each with its share.
    pub owners: Vec<(u32, f64)>,
    pub amounts: Amounts,
}

/// What requests that had waited used, against the guess on which their parties were debited.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Correction {
    pub key: Key,
    pub tenant: u32,
    pub team: u32,
    pub owners: Vec<(u32, f64)>,
    pub guessed: Amounts,
    pub used: Amounts,
}

/// What a provider did with a call.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct News {
    /// The scope that it bears on.
    pub key: Key,
    pub sent: Time,
    pub outcome: Outcome,
    pub limits: Vec<LimitReport>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// With the time to the first byte.
    Answered(Span),
    Failed {
        cause: Cause,
        wait: Option<Span>,
    },
    /// The name of the variable that holds the refused key.
    KeyRefused(Arc<str>),
    /// For an account: one of its models was rate limited, so its ramp starts again.
    Throttled,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// Send the policy's text.
    UnknownPolicy,
    /// Send [`Extent::Everything`].
    Rejoin,
    /// The sidecar has just started and is still collecting reports. Go on as without it.
    NotReady,
    Synced(Synced),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Synced {
    pub now: Time,
    /// This proxy's place among `proxies`, from 0, for dividing limits while the sidecar is down.
    pub rank: u32,
    pub proxies: u32,
    pub next_report_in: Span,
    pub leases: Vec<ScopeLease>,
    /// Scopes to report next time even if nothing changed.
    pub polls: Vec<Key>,
    /// The revision and JSON of [`crate::Overrides`], if the proxy's differ.
    pub overrides: Option<(u64, Arc<str>)>,
    /// The part of its traffic that each rollout moves now.
    pub rollouts: Vec<(Arc<str>, f64)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ScopeLease {
    pub key: Key,
    pub born: u64,
    pub health: Health,
    /// The parties that have used up their share for now.
    pub debtors: Vec<u32>,
    pub gauges: Vec<GaugeLease>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GaugeLease {
    pub id: GaugeId,
    /// The whole fleet's limit, after what was learned.
    pub limit: u64,
    /// The proxy's `spent` that this lease has taken into account.
    pub spent: i64,
    /// The proxy may admit while its `spent + held` stays at or below this.
    pub ceiling: i64,
    /// Its `spent + held` at which the whole limit would be reached.
    pub horizon: i64,
    /// The whole fleet's charges, coarsely, to go by if the sidecar falls silent.
    pub outlook: Vec<Slot>,
}

/// A request that its proxy's leases do not cover. It waits at the sidecar, in one queue with the whole fleet's.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    pub proxy: u64,
    /// Unique within its proxy.
    pub id: u64,
    pub policy: PolicyRef,
    /// The key of a tenant, team or API key.
    pub caller: Key,
    /// A hash of the end user's name.
    pub user: u64,
    pub class: Arc<str>,
    pub profile: Arc<str>,
    pub demand: Demand,
    pub waited: Span,
    /// How much longer it may wait.
    pub patience: Span,
}

/// A ticket whose request no longer waits for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Withdrawal {
    pub proxy: u64,
    pub ticket: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The proxy names `id` in [`Report::redeemed`].
    Granted {
        id: u64,
        grant: Grant,
    },
    Refused(Refusal),
    /// Ask again with the policy's text.
    UnknownPolicy,
    /// The sidecar cannot decide for this proxy yet. Ask again shortly.
    NotReady,
}
