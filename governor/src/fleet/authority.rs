//! The sidecar's engine: the fleet's one ledger, and its proxies.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::answer::Rotation;
use super::books::Book;
use super::isolation::Isolation;
use super::rollouts::Rollouts;
use super::tickets::Tickets;
use super::versions::Versions;
use super::{CATCH_UP, Extent, Outcome, Reply, Report, SILENCE, Verdict};
use crate::admission::Reservation;
use crate::ledger::{Allowance, Context, Holder, Living, MemoryLedger, Record};
use crate::policy::{Key, Level, Scope};
use crate::{Overrides, Policy, PolicyError, Span, Time};

/// After a start, how long the proxies that were there before get to report before anything is handed out.
const WARM_UP: Span = Span::seconds(2);
/// After that, how long they get to take up their leases, and to report what they spent until then.
const HANDOVER: Span = Span::SECOND;
/// How long a change is pressed on every proxy, and a refusal keeps a scope from being leased.
const HOT: Span = Span::SECOND;

static NOBODY_LOST: Living = Living::NONE_LOST;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Proxy {
    pub heard_at: Time,
    pub silent: bool,
    #[serde(skip)]
    pub policy: u64,
    /// It has reported everything since this sidecar started, and since it was last silent.
    #[serde(skip)]
    pub joined: bool,
    /// The numbers of its last report that was taken in, and of the last that came at all.
    #[serde(skip)]
    sequence: u64,
    #[serde(skip)]
    pub seen: u64,
    /// When this sidecar first gave it leases. Until they arrived it went on spending its own part.
    #[serde(skip)]
    pub leased_at: Option<Time>,
    #[serde(skip)]
    pub rotation: Rotation,
    /// Grants that it has not named in time, perhaps because the worker that got them died. Their scopes are polled,
    /// and they stay held until the answer.
    #[serde(skip)]
    pub doubted: Vec<Reservation>,
    #[serde(skip)]
    pub polled: Vec<Reservation>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Heat {
    pub at: Time,
    pub refused_at: Time,
}

#[derive(Default)]
pub struct Authority {
    pub(super) ledger: MemoryLedger,
    pub(super) books: HashMap<Key, Book>,
    pub(super) proxies: BTreeMap<Holder, Proxy>,
    pub(super) versions: Versions,
    pub(super) tickets: Tickets,
    pub(super) rollouts: Rollouts,
    /// The scopes that every proxy's next report must look at.
    pub(super) hot: BTreeMap<Key, Heat>,
    /// The scopes and proxies that changed since they were last stored.
    pub(super) unstored: HashSet<Key>,
    pub(super) unstored_proxies: BTreeSet<Holder>,
    pub(super) swept_at: Time,
    pub(super) isolation: Option<Isolation>,
    started_at: Time,
    /// Some proxy has reported counts that the store did not know of, so others may yet do the same.
    expects_strangers: bool,
    warm_at: Option<Time>,
    is_handed_over: bool,
}

pub(super) fn context(now: Time) -> Context<'static> {
    Context { now, allowance: Allowance::Whole, holder: 0, living: &NOBODY_LOST, defers_charges: true, ceded: 0.0 }
}

impl Authority {
    pub fn new(now: Time) -> Authority {
        Authority { started_at: now, swept_at: now, tickets: Tickets::new(now), ..Authority::default() }
    }

    /// The circumstances in which it hands anything out.
    pub(super) fn granting(&self, now: Time) -> Context<'static> {
        Context { ceded: self.ceded(), ..context(now) }
    }

    /// Makes a version of the policy known.
    pub fn adopt(&mut self, policy: Policy, now: Time) {
        self.adopt_as(policy.source.digest, policy, now);
    }

    /// The same, under the digest that a proxy gave it.
    pub fn adopt_as(&mut self, digest: u64, policy: Policy, now: Time) {
        self.versions.adopt(digest, policy, now);
    }

    pub fn knows(&self, digest: u64) -> bool {
        self.versions.knows(digest)
    }

    /// The newest version in use, under the overrides.
    pub fn policy(&self) -> Option<Arc<Policy>> {
        self.versions.current().cloned()
    }

    pub fn set_overrides(&mut self, revision: u64, overrides: Overrides) -> Result<(), PolicyError> {
        let (old, new) = (&self.versions.overrides.limits, &overrides.limits);
        let changed = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
        let changed: Vec<Key> = changed.map(|key| key.as_str().into()).collect();
        self.versions.set_overrides(revision, overrides)?;
        let now = self.proxies.values().map(|proxy| proxy.heard_at).max().unwrap_or_default();
        changed.iter().for_each(|key| self.announce(key, now));
        self.tickets.policy_changed = true;
        Ok(())
    }

    /// Ends the cooldowns of an account and its models, or of one model. Says whether there were any.
    pub fn lift_cooldown(&mut self, key: &str, now: Time) -> bool {
        let models = key.strip_prefix("account/").map(|account| format!("{}/{account}/", Level::Model.name()));
        let is_meant = |known: &str| known == key || models.as_ref().is_some_and(|models| known.starts_with(models));
        self.change_health(now, |known, record| {
            let lifts = is_meant(known) && (record.health.cooldown.is_some() || !record.health.benched_keys.is_empty());
            if lifts {
                record.health.lift();
                record.health.benched_keys.clear();
            }
            lifts
        })
    }

    /// Says whether `change` changed any record.
    fn change_health(&mut self, now: Time, change: impl Fn(&str, &mut Record) -> bool) -> bool {
        let changed =
            self.ledger.records.iter_mut().filter_map(|(key, record)| change(key, record).then(|| key.clone()));
        let changed: Vec<Key> = changed.collect();
        changed.iter().for_each(|key| self.announce(key, now));
        !changed.is_empty()
    }

    /// Has every proxy hear of a scope with its next report.
    fn announce(&mut self, key: &Key, now: Time) {
        let book = self.books.entry(key.clone()).or_default();
        book.revision = book.revision.wrapping_add(1);
        self.hot.entry(key.clone()).or_default().at = now;
        self.touch(key, now);
    }

    pub(super) fn touch(&mut self, key: &Key, now: Time) {
        self.books.entry(key.clone()).or_default().changed_at = now;
        self.unstored.insert(key.clone());
    }

    /// Takes note of what admission wrote to the ledger.
    pub(super) fn note_changes(&mut self, now: Time) {
        for key in std::mem::take(&mut self.ledger.changed) {
            self.touch(&key, now);
            if self.ledger.records.get(&key).is_some_and(|record| !record.marks.is_empty()) {
                self.hot.entry(key).or_default().at = now;
            }
        }
    }

    pub(super) fn is_contended(&self, key: &str, now: Time) -> bool {
        self.hot.get(key).is_some_and(|heat| now - heat.refused_at < HOT)
            || self.ledger.records.get(key).is_some_and(|record| !record.marks.is_empty())
    }

    /// A scope's book and tidied record.
    pub(super) fn open(&mut self, scope: &Scope, now: Time) -> (&mut Book, &mut Record) {
        let record = self.ledger.records.entry(scope.key.clone()).or_default();
        record.tidy(scope, &context(now));
        (self.books.entry(scope.key.clone()).or_default(), record)
    }

    pub(super) fn is_ready(&mut self, now: Time) -> bool {
        let all_back = || !self.expects_strangers && self.proxies.values().all(|proxy| proxy.joined || proxy.silent);
        if self.warm_at.is_none() && (now - self.started_at >= WARM_UP || all_back()) {
            self.warm_at = Some(now);
        }
        self.warm_at.is_some()
    }

    /// Whether it knows all that the proxies spent without it. Before that it hands out nothing.
    pub(super) fn is_in_charge(&mut self, now: Time) -> bool {
        let live = || self.proxies.values().filter(|proxy| proxy.joined && !proxy.silent);
        let has_caught_up = |proxy: &Proxy| proxy.leased_at.is_some_and(|at| proxy.heard_at - at >= CATCH_UP);
        // A proxy turns down the grants that reach it before it has caught up itself.
        let is_over = |warm_at| now - warm_at >= HANDOVER || live().nth(1).is_none() || live().all(has_caught_up);
        self.is_handed_over = self.is_handed_over || self.warm_at.is_some_and(is_over);
        self.is_handed_over
    }

    pub fn sync(&mut self, report: Report, now: Time) -> Reply {
        self.look_for_rival(&report);
        let Some(policy) = self.versions.use_version(report.policy.digest, now) else { return Reply::UnknownPolicy };
        let known = self.proxies.get(&report.proxy);
        let in_step = match report.extent {
            Extent::Hello => false,
            Extent::Everything => true,
            Extent::Changes => known.is_some_and(|proxy| proxy.joined && proxy.policy == report.policy.digest),
        };
        if !in_step || known.is_some_and(|proxy| proxy.sequence >= report.sequence) {
            return Reply::Rejoin;
        }
        if known.is_none() {
            self.expects_strangers |= !report.scopes.is_empty();
            // A proxy that has just started may have been given new keys.
            self.change_health(now, |_, record| !std::mem::take(&mut record.health.benched_keys).is_empty());
        }
        let mut proxy = self.proxies.remove(&report.proxy).unwrap_or_default();
        (proxy.heard_at, proxy.sequence, proxy.policy) = (now, report.sequence, report.policy.digest);
        if report.extent == Extent::Everything {
            self.isolation.iter_mut().for_each(|isolation| _ = isolation.lost.remove(&report.proxy));
            proxy.seen = report.sequence;
            (proxy.joined, proxy.silent) = (true, false);
            self.unstored_proxies.insert(report.proxy);
            proxy.rotation = self.first_rotation(report.proxy, &policy);
        }
        proxy.polled.drain(..).for_each(|grant| grant.cancel(&mut self.ledger, &context(now)));
        self.proxies.insert(report.proxy, proxy);
        self.receive(&report, &policy, now);
        match self.is_ready(now) {
            true => Reply::Synced(self.answer(&report, &policy, now)),
            false => Reply::NotReady,
        }
    }

    fn receive(&mut self, report: &Report, policy: &Policy, now: Time) {
        let cx = context(now);
        let shift = |time: Time| time.shifted(report.now, now);
        for id in &report.redeemed {
            self.tickets.redeem(&mut self.ledger, *id, now);
        }
        for reported in &report.scopes {
            let Some(scope) = policy.scope(&reported.key).or_else(|| self.versions.scope(&reported.key)) else {
                continue;
            };
            let (book, record) = self.open(&scope, now);
            book.pages.entry(report.proxy).or_default().receive(record, &scope, report.proxy, reported, shift, now);
            self.touch(&scope.key, now);
        }
        for debit in &report.debits {
            if let Some(scope) = policy.scope(&debit.key) {
                self.open(&scope, now).1.debit(&scope, &debit.owners, debit.priority, &debit.amounts, &cx);
            }
        }
        for correction in &report.corrections {
            if let Some(scope) = policy.scope(&correction.key) {
                self.open(&scope, now).1.correct(&scope, correction, &cx);
            }
        }
        for news in &report.news {
            let Some(scope) = policy.scope(&news.key) else { continue };
            let record = self.open(&scope, now).1;
            let before = (record.health.cooldown, record.gauges.len());
            record.hear(&scope, &super::News { sent: shift(news.sent), ..news.clone() }, &cx);
            let is_urgent = before != (record.health.cooldown, record.gauges.len());
            if is_urgent || !matches!(news.outcome, Outcome::Answered(_)) {
                self.announce(&scope.key, now);
            }
            self.touch(&scope.key, now);
        }
        self.note_changes(now);
    }

    /// Moves time on, and returns the verdicts on the tickets that have stopped waiting.
    pub fn tick(&mut self, now: Time) -> Vec<(u64, Verdict)> {
        let is_gone = |proxy: &Proxy| !proxy.silent && now - proxy.heard_at > SILENCE;
        let gone: Vec<Holder> = self.proxies.iter().filter(|(_, proxy)| is_gone(proxy)).map(|(id, _)| *id).collect();
        gone.into_iter().for_each(|proxy| self.write_off(proxy, now));
        // A change stays hot until the slowest proxy that is not silent must have heard of it.
        self.hot.retain(|_, heat| now - heat.at <= SILENCE);
        self.sweep(now);
        self.advance_tickets(now)
    }

    fn write_off(&mut self, id: Holder, now: Time) {
        self.isolation.iter_mut().for_each(|isolation| _ = isolation.lost.insert(id));
        self.tickets.forget(id);
        let is_exposed = |record: &Record| record.gauges.iter().any(|gauge| gauge.held_by(id) > 0);
        let keys: Vec<Key> = self.ledger.records.iter().filter(|it| is_exposed(it.1)).map(|it| it.0.clone()).collect();
        for key in keys {
            let scope = self.versions.scope(&key).unwrap_or_else(|| Arc::new(Scope::blank(key.clone())));
            let (book, record) = self.open(&scope, now);
            book.pages.entry(id).or_default().write_off(record, &scope, id, now);
            self.touch(&key, now);
        }
        if let Some(proxy) = self.proxies.get_mut(&id) {
            *proxy = Proxy { heard_at: proxy.heard_at, silent: true, policy: proxy.policy, ..Proxy::default() };
            self.unstored_proxies.insert(id);
        }
    }

    /// Takes back every lease and forgets every proxy. Only for when all of them are known to have stopped.
    pub fn release_leases(&mut self, now: Time) {
        let proxies: Vec<Holder> = self.proxies.keys().copied().collect();
        proxies.into_iter().for_each(|proxy| self.forget_proxy(proxy, now));
    }

    pub(super) fn forget_proxy(&mut self, id: Holder, now: Time) {
        self.tickets.forget(id);
        self.proxies.remove(&id);
        self.unstored_proxies.insert(id);
        for (key, book) in &mut self.books {
            if let (Some(mut page), Some(record)) = (book.pages.remove(&id), self.ledger.records.get_mut(key)) {
                page.release(record, id);
                book.changed_at = now;
                self.unstored.insert(key.clone());
            }
        }
    }
}
