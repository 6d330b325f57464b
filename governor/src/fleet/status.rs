//! The sidecar's view of the present, for operators.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Authority;
use super::authority::Proxy;
use crate::ledger::{BenchedKey, Cooldown, Gauge};
use crate::policy::{Key, Level, Scope};
use crate::{Meter, Span, Time};

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub proxies: Vec<ProxyStatus>,
    /// Every provider scope, and every other scope that has a limit or is paused. End users are left out.
    pub scopes: Vec<ScopeStatus>,
    pub queues: Vec<QueueStatus>,
    pub rollouts: Vec<RolloutStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProxyStatus {
    /// In hex, as is the digest of its policy.
    pub id: String,
    pub policy: String,
    pub heard_at: Time,
    /// It has fallen silent, and its leases count as spent.
    pub silent: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct ScopeStatus {
    pub key: Key,
    pub level: Level,
    /// An account's free labels.
    pub labels: BTreeMap<String, String>,
    pub paused: bool,
    /// Requests are waiting for it, or were just refused for it.
    pub contended: bool,
    /// Once `until` has passed, it is being probed.
    pub cooldown: Option<Cooldown>,
    pub benched_keys: Vec<BenchedKey>,
    pub limits: Vec<LimitStatus>,
}

#[derive(Clone, Debug, Serialize)]
pub struct LimitStatus {
    /// `tpm`, `rpd`, `concurrency` and so on.
    pub name: String,
    /// USD are in billionths.
    pub meter: Meter,
    pub window_ms: Span,
    pub configured: Option<u64>,
    /// What holds now, after learning and ramps.
    pub limit: u64,
    /// Charged in the current window.
    pub used: u64,
    /// Held for requests in flight.
    pub held: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct QueueStatus {
    pub tenant: Arc<str>,
    pub class: Arc<str>,
    pub profile: Arc<str>,
    pub waiting: u64,
    pub longest_wait_ms: Span,
}

#[derive(Clone, Debug, Serialize)]
pub struct RolloutStatus {
    pub profile: Arc<str>,
    pub to: String,
    pub state: RolloutState,
    /// The part of the traffic that it moves now, and in the end.
    pub part: f64,
    pub goal: f64,
    /// Why it is paused.
    pub reason: Option<String>,
    pub changed_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RolloutState {
    Running,
    /// It keeps the part that it has reached.
    Paused,
    RolledBack,
    Complete,
}

/// What an operator can do to a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Steer {
    Pause,
    /// Goes on from where it paused, or starts again after a rollback.
    Resume,
    Rollback,
}

impl Authority {
    pub fn status(&mut self, now: Time) -> Status {
        let proxy = |(id, proxy): (&u64, &Proxy)| ProxyStatus {
            id: format!("{id:016x}"),
            policy: format!("{:016x}", proxy.policy),
            heard_at: proxy.heard_at,
            silent: proxy.silent,
        };
        let mut status = Status {
            proxies: self.proxies.iter().map(proxy).collect(),
            scopes: Vec::new(),
            queues: self.queue_status(now),
            rollouts: Vec::new(),
        };
        let Some(policy) = self.policy() else { return status };
        let listed = policy.scopes.iter().filter(|scope| scope.paused || (scope.has_record() && !scope.is_template));
        let is_named_model = |key: &&Key| key.starts_with(Level::Model.name()) && key.contains('#');
        let named = self.ledger.records.keys().filter(is_named_model).filter_map(|key| policy.scope(key));
        let mut scopes: Vec<Arc<Scope>> = listed.cloned().chain(named).collect();
        scopes.sort_by(|a, b| a.key.cmp(&b.key));
        let labels: BTreeMap<&Key, _> = policy.accounts.iter().map(|it| (&it.scope.key, &it.labels)).collect();
        for scope in scopes {
            let labels = labels.get(&scope.key).copied().cloned().unwrap_or_default();
            status.scopes.push(self.scope_status(&scope, labels, now));
        }
        status.rollouts = self.rollouts.status(&policy, now);
        status
    }

    fn scope_status(&mut self, scope: &Scope, labels: BTreeMap<String, String>, now: Time) -> ScopeStatus {
        let cx = self.granting(now);
        let contended = self.is_contended(&scope.key, now);
        let (book, record) = self.open(scope, now);
        let limit = |gauge: &Gauge| {
            let windows = gauge.window(scope, &cx).into_iter().chain(gauge.ramp_window(scope, record.cooled_at, &cx));
            let entries = book.pages.values().flat_map(|page| &page.entries).filter(|entry| entry.id == gauge.id);
            Some(LimitStatus {
                name: gauge.id.name(),
                meter: gauge.id.meter,
                window_ms: gauge.id.period.length(),
                configured: gauge.configured(scope),
                limit: windows.map(|window| window.limit).min()?,
                used: gauge.charges.used(now),
                held: entries.fold(gauge.held(), |held, entry| held.saturating_sub(entry.unspent())),
            })
        };
        ScopeStatus {
            key: scope.key.clone(),
            level: scope.level,
            labels,
            paused: scope.paused,
            contended,
            cooldown: record.health.cooldown,
            benched_keys: record.health.benched_keys.iter().filter(|key| key.until > now).cloned().collect(),
            limits: record.gauges.iter().filter_map(limit).collect(),
        }
    }

    fn queue_status(&self, now: Time) -> Vec<QueueStatus> {
        let mut queues = BTreeMap::new();
        for request in self.tickets.queue.requests() {
            let names = (&request.caller.tenant.name, &request.class.name, &request.profile.label);
            let (waiting, longest): &mut (u64, Span) = queues.entry(names).or_default();
            (*waiting, *longest) = (*waiting + 1, (now - request.arrived).max(*longest));
        }
        let mut status = Vec::new();
        for ((tenant, class, profile), (waiting, longest_wait_ms)) in queues {
            let (tenant, class, profile) = (tenant.clone(), class.clone(), profile.clone());
            status.push(QueueStatus { tenant, class, profile, waiting, longest_wait_ms });
        }
        status
    }
}
