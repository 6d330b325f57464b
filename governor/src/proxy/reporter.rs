//! The one worker of an Envoy that reports to the sidecar and files the leases that come back.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::deferred::Deferred;
use super::link::{LINK, Link, OVERRIDES, Reporting};
use super::post::Post;
use super::{SharedData, SharedLedger};
use crate::fleet::{
    CATCH_UP, Extent, GaugeReport, LEASE_LIFE, PolicyRef, Reply, Report, ScopeLease, ScopeReport, Synced,
};
use crate::ledger::{Changes, Context, Gauge, Lease, Ledger, Record, Slot, Step};
use crate::policy::Key;
use crate::{Policy, Span, Time};

/// Another worker takes over from a reporter that has been silent this long.
const TAKEOVER: Span = Span(1200);
const RETRY: Span = Span(200);
/// A failure here that is this much older than a report has reached the sidecar with it.
const POSTING_TIME: Span = Span(100);

pub(super) struct Reporter {
    extent: Extent,
    sends_policy: bool,
    /// When the report that is on its way was sent.
    sent_at: Option<Time>,
    due: Time,
    failures: u32,
    /// Scopes to report next time, beside those that workers have posted.
    owed: BTreeSet<Key>,
    deferred: Deferred,
}

impl Reporter {
    pub fn new() -> Reporter {
        let (due, owed, deferred) = (Time::default(), BTreeSet::new(), Deferred::new());
        Reporter { extent: Extent::Hello, sends_policy: false, sent_at: None, due, failures: 0, owed, deferred }
    }

    /// Whether this worker should take the job: nobody has it, its holder is silent, or this one's policy is newer.
    fn may_report(link: &Link, policy: &Policy, cx: &Context<'_>) -> bool {
        link.reporter.is_none_or(|it| {
            let is_newer = it.policy != policy.source.digest && cx.holder > it.holder;
            it.holder == cx.holder || is_newer || cx.now - it.renewed > TAKEOVER || it.renewed > cx.now + TAKEOVER
        })
    }

    /// The next report, if this worker is the reporter and one is due.
    pub fn poll(
        &mut self,
        shared: &mut SharedLedger<impl SharedData>,
        link: &Link,
        policy: &Policy,
        cx: &Context<'_>,
    ) -> Option<Report> {
        if self.sent_at.is_some() || !Reporter::may_report(link, policy, cx) {
            return None;
        }
        let is_early = (self.due - LEASE_LIFE..self.due).contains(&cx.now);
        if is_early && !(self.extent == Extent::Changes && Post::is_any_urgent(shared)) {
            return None;
        }
        let (had_job, link) = shared.update(LINK, |link: &mut Link| {
            if !Reporter::may_report(link, policy, cx) {
                return Step::Keep(None);
            }
            let before =
                link.reporter.replace(Reporting { holder: cx.holder, policy: policy.source.digest, renewed: cx.now });
            link.sequence = link.sequence.saturating_add(1);
            Step::Write(Some((before.is_some_and(|it| it.holder == cx.holder), link.clone())))
        })?;
        if !had_job {
            self.extent = Extent::Hello;
        }
        // The post is taken before the records are read, so they include every grant that it names.
        let mut post = Post::collect(shared);
        let mut changed = self.deferred.due(std::mem::take(&mut post.changed), cx.now);
        changed.append(&mut self.owed);
        match self.extent {
            Extent::Hello => (post, changed) = Default::default(),
            Extent::Everything => changed = every_key(shared, policy),
            Extent::Changes => {}
        }
        let scopes = changed.iter().filter_map(|key| report_scope(shared, key, policy, self.extent, cx)).collect();
        // These writes are the report's own, and call for no further one.
        shared.written.clear();
        self.sent_at = Some(cx.now);
        Some(Report {
            proxy: link.proxy,
            sequence: link.sequence,
            now: cx.now,
            policy: PolicyRef {
                digest: policy.source.digest,
                json: self.sends_policy.then(|| policy.source.json.clone()),
            },
            extent: self.extent,
            revision: link.revision,
            scopes,
            redeemed: post.redeemed,
            debits: post.debits,
            corrections: post.corrections,
            news: post.news,
        })
    }

    /// Takes the answer to the last report; `None` if the call failed.
    pub fn answered(&mut self, shared: &mut SharedLedger<impl SharedData>, reply: Option<Reply>, now: Time) {
        let Some(sent_at) = self.sent_at.take() else { return };
        self.sends_policy = reply == Some(Reply::UnknownPolicy);
        self.failures = if reply.is_some() { 0 } else { self.failures.saturating_add(1) };
        (self.extent, self.due) = match reply {
            Some(Reply::Synced(synced)) => (Extent::Changes, self.file(shared, synced, sent_at, now)),
            Some(Reply::NotReady) => (Extent::Changes, now + RETRY.times(0.5)),
            Some(Reply::Rejoin) => (Extent::Everything, now),
            Some(Reply::UnknownPolicy) => (Extent::Hello, now),
            None if self.failures == 1 => (Extent::Hello, now),
            None => {
                // There is no use in letting the leases run out: nothing beyond them could be admitted.
                shared.update(LINK, |link: &mut Link| {
                    link.leased_until = Time::default();
                    Step::Write(())
                });
                (Extent::Hello, now + RETRY)
            }
        };
    }

    /// Returns when the next report is due.
    fn file(&mut self, shared: &mut SharedLedger<impl SharedData>, synced: Synced, sent_at: Time, now: Time) -> Time {
        let mut due = now + synced.next_report_in.min(LEASE_LIFE.times(0.5));
        shared.refresh();
        for lease in &synced.leases {
            let lowered = file_lease(shared, lease, |time| time.shifted(synced.now, now), sent_at);
            if lowered {
                // The sidecar counts the old lease as taken until it hears that this one has arrived.
                self.owed.insert(lease.key.clone());
                due = if lease.gauges.iter().all(|gauge| gauge.ceiling == 0) { now } else { due };
            }
        }
        self.owed.extend(synced.polls);
        if let Some((_, json)) = &synced.overrides {
            shared.update(OVERRIDES, |stored: &mut String| {
                *stored = json.to_string();
                Step::Write(())
            });
        }
        let is_catching_up = shared.update(LINK, |link: &mut Link| {
            (link.is_catching_up, link.leased_until) = (now >= link.leased_until, sent_at + LEASE_LIFE);
            link.place = Some((synced.rank, synced.proxies));
            link.revision = synced.overrides.as_ref().map_or(link.revision, |(revision, _)| *revision);
            link.rollouts.clone_from(&synced.rollouts);
            Step::Write(link.is_catching_up)
        });
        if is_catching_up { due.min(now + CATCH_UP) } else { due }
    }
}

fn every_key(shared: &mut SharedLedger<impl SharedData>, policy: &Policy) -> BTreeSet<Key> {
    let named = if policy.scopes.iter().any(|scope| scope.is_template) { shared.named_keys() } else { Vec::new() };
    let listed = policy.scopes.iter().filter(|scope| scope.has_record() && !scope.is_template);
    listed.map(|scope| scope.key.clone()).chain(named).collect()
}

fn report_scope(
    shared: &mut SharedLedger<impl SharedData>,
    key: &Key,
    policy: &Policy,
    extent: Extent,
    cx: &Context<'_>,
) -> Option<ScopeReport> {
    let scope = policy.scope(key);
    shared.refresh();
    let report = shared.apply(key, |record| {
        let state = |record: &Record| -> SmallVec<_, 4> {
            let is_told = |gauge: &Gauge| gauge.unreported.as_ref().is_some_and(Changes::is_empty);
            record.gauges.iter().map(|gauge| (gauge.holds.len(), is_told(gauge))).collect()
        };
        let before = state(record);
        // Tidying frees what dead workers held.
        scope.iter().filter(|_| !before.is_empty()).for_each(|scope| record.tidy(scope, cx));
        let gauges = record.gauges.iter_mut().map(|gauge| report_gauge(gauge, extent, cx.now)).collect();
        let report = ScopeReport { key: key.clone(), born: record.born, gauges };
        Step::of(state(record) != before, report)
    });
    Some(report).filter(|report| extent == Extent::Changes || !report.gauges.is_empty())
}

fn report_gauge(gauge: &mut Gauge, extent: Extent, now: Time) -> GaugeReport {
    let Changes { charges, refunds } = gauge.take_changes(extent == Extent::Everything, now);
    GaugeReport {
        id: gauge.id,
        spent: gauge.spent,
        held: gauge.held(),
        ceiling: gauge.lease.as_ref().map_or(0, |lease| lease.ceiling),
        recent: charges.live(now).to_vec(),
        refunds: refunds.live(now).to_vec(),
    }
}

/// Says whether it lowered a ceiling.
fn file_lease(
    shared: &mut SharedLedger<impl SharedData>,
    lease: &ScopeLease,
    shift: impl Fn(Time) -> Time,
    reported_at: Time,
) -> bool {
    shared.apply(&lease.key, |record| {
        if record.cooled_at + POSTING_TIME < reported_at {
            record.health = lease.health.clone().shifted(&shift);
        }
        record.debtors.clone_from(&lease.debtors);
        for gauge in &lease.gauges {
            record.gauge_mut(gauge.id);
        }
        // Ceilings that were set for an earlier record of this name would mean something else now.
        let is_meant = record.born == lease.born;
        let mut lowered = !is_meant;
        for gauge in &mut record.gauges {
            let new = lease.gauges.iter().find(|new| new.id == gauge.id).map(|new| Lease {
                limit: new.limit,
                spent: if is_meant { new.spent } else { 0 },
                ceiling: if is_meant { new.ceiling } else { 0 },
                horizon: new.horizon,
                outlook: new.outlook.iter().map(|slot| Slot { expires: shift(slot.expires), ..*slot }).collect(),
            });
            let ceiling = |lease: &Option<Lease>| lease.as_ref().map_or(0, |lease| lease.ceiling);
            lowered |= ceiling(&new) < ceiling(&gauge.lease);
            gauge.accept(new);
        }
        Step::Write(lowered)
    })
}
